-- Random operands for the GEMM benchmark, each with a bf16 twin that holds the very same values.
local machine = require "xrun.bench.machine"
local xr = require "xrun"

local operands = {}

-- A power of two, so that decoded values are exact in bf16. It covers the random range, -1 to 1.
local GLOBAL_SCALE = 2 ^ -11
local NVFP4_BYTES_PER_VALUE = 0.5 + 1 / 16
local L2_MULTIPLE, MAX_COPIES = 3, 256

---@param format string
---@param count number
---@return number bytes
function operands.bytes(format, count)
  return count * (format == "nvfp4" and NVFP4_BYTES_PER_VALUE or select(2, xr.dtype(format)))
end

---@param values xrun.Tensor
---@param format string
---@return xrun.Matrix
local function encode(values, format)
  if format == "nvfp4" then
    return xr.nvfp4.quantize(values, { global_scale = GLOBAL_SCALE })
  end
  return values:to(format)
end

---@param format string
---@param shape integer[]
---@param seed integer
---@return xrun.Matrix operand
---@return xrun.Tensor twin
function operands.random(format, shape, seed)
  local values = xr.tensor("bf16", shape):random(seed)
  local operand = encode(values, format) --[[@as any]]
  values:close()
  return operand, format == "nvfp4" and operand:dequantize "bf16" or operand:to "bf16"
end

---Enough copies of the weights that, used in turn, each has left the L2 before its next use.
---@param first xrun.Matrix
---@param twin xrun.Tensor
---@param format string
---@return xrun.Matrix[]
function operands.rotation(first, twin, format)
  local bytes = operands.bytes(format, twin.count) * machine.sharers()
  local copies = { first }
  for i = 2, math.min(math.ceil(L2_MULTIPLE * xr.info().l2_bytes / bytes), MAX_COPIES) do
    copies[i] = encode(twin, format)
  end
  return copies
end

return operands
