-- The operations on local tensors: each one's time, and the bytes that it moves as a share of a copy's rate.
--   xrun -n 1 benchmarks/tensors.lua [ROWS]      rows of 4096; 4096 of them on the host and 131072 on a GPU
local xr = require "xrun"

local COLUMNS = 4096
local rows = tonumber(arg[1]) or (xr.backend() == "host" and 4096 or 131072)

---@param dtype string
---@return xrun.Tensor
local function matrix(dtype)
  return xr.tensor(dtype, { rows, COLUMNS }):random(1)
end

local f32, other, i32, i64 = matrix "f32", matrix "f32", matrix "i32", matrix "i64"
local bf16, up, out, e4m3 = matrix "bf16", matrix "bf16", matrix "bf16", matrix "e4m3"
local weight, short_weight = xr.tensor("bf16", COLUMNS):fill(1), xr.tensor("bf16", 512):fill(1)
local short_rows = bf16:view(0, { bf16.count / 512, 512 })
local packed = xr.nvfp4.quantize(bf16)
local same_scale = { out = packed, global_scale = packed.global_scale }
local world = xr.world()
local epilogue = { residual = up, norm = { weight = weight, out = matrix "bf16" } }

---@param make fun(...): xrun.Tensor
---@return fun(...)
local function discarding(make)
  return function(...)
    make(...):close()
  end
end

---@return xrun.Tensor
local function filled()
  return xr.tensor("f32", { rows, COLUMNS }):fill(1)
end

-- A name, the bytes read and written for each element, then the call.
---@type any[][]
local cases = {
  { "copy f32", 8, f32.copy, other, f32 },
  { "f32 to bf16", 6, out.copy, out, f32 },
  { "bf16 to e4m3", 3, e4m3.copy, e4m3, bf16 },
  { "f32 to i32", 8, i32.copy, i32, f32 },
  { "i32 to i64", 12, i64.copy, i64, i32 },
  { "add bf16", 6, out.add, out, up },
  { "add f32", 12, other.add, other, f32 },
  { "add i32", 8, i32.add, i32, 1 },
  { "mul bf16 by a number", 4, out.mul, out, -1 },
  { "silu_mul bf16", 6, xr.silu_mul, bf16, up, { out = out } },
  { "rmsnorm bf16", 4, xr.rmsnorm, bf16, weight, { out = out } },
  { "rmsnorm bf16, rows of 512", 4, xr.rmsnorm, short_rows, short_weight, { out = out } },
  { "fused residual and norm", 8, world.all_reduce, world, bf16, out, epilogue },
  { "sum bf16", 2, bf16.sum, bf16 },
  { "sum f32", 4, f32.sum, f32 },
  { "max bf16", 2, bf16.max, bf16 },
  { "compare f32", 8, f32.compare, f32, other },
  { "quantize bf16", 2.5625, xr.nvfp4.quantize, bf16, same_scale },
  { "dequantize to bf16", 2.5625, packed.dequantize, packed, "bf16", { out = out } },
  { "shard f32 in 2", 4, discarding(f32.shard), f32, 1, 2 },
  { "allocate and fill f32", 4, discarding(filled) },
}

local copy_rate
for _, case in ipairs(cases) do
  local seconds = xr.time(function()
    case[3](unpack(case, 4))
  end, { eager = true, iterations = 2, repeats = 5 }).median
  local rate = case[2] * f32.count / seconds
  copy_rate = copy_rate or rate
  local share = 100 * rate / copy_rate
  print(("%-26s %9.3f ms %8.1f GB/s %4.0f%%"):format(case[1], seconds * 1e3, rate / 1e9, share))
end
