-- Where a rank's part of each matrix comes from: a checkpoint, or a random generator.
local refuse = require "llama.refuse"
local xr = require "xrun"

---Gives one shard, dense or NVFP4, of the weight of a layer such as "model.layers.0.mlp.up_proj".
---@alias llama.Source fun(layer: string, shape: integer[], shard: xrun.Shard?): any

local weights = {}

local DENSE = { f16 = true, bf16 = true, f32 = true }

---@param folder string
---@return llama.Source
---@return boolean has_head whether it stores an output layer
function weights.from_checkpoint(folder)
  local file, has = xr.safetensors(folder), {}
  for _, name in ipairs(file:names()) do
    has[name] = true
  end
  return function(layer, shape, shard)
    local is_nvfp4 = has[layer .. ".weight_scale"]
    local stored = is_nvfp4 and file:nvfp4_info(layer) or file:info(layer .. ".weight") --[[@as any]]
    local found, wanted = table.concat(stored.shape, " x "), table.concat(shape, " x ")
    if found ~= wanted then
      refuse("%s is %s, but config.json makes it %s", layer, found, wanted)
    elseif has[layer .. ".bias"] or not (is_nvfp4 or DENSE[stored.dtype]) then
      local what = has[layer .. ".bias"] and "a bias" or stored.stored_dtype .. " weights"
      refuse("%s has %s, which this example does not implement", layer, what)
    end
    local options = { shard = shard }
    return is_nvfp4 and file:nvfp4(layer, options) or file:tensor(layer .. ".weight", options)
  end, has["lm_head.weight"] == true
end

---The same model at any rank count, with NVFP4 projections.
---@return llama.Source
function weights.random()
  local seed = 0
  return function(layer, shape, shard)
    seed = seed + 1
    local whole = xr.tensor("bf16", shape):random(seed)
    if not shard then
      return whole:mul(0.25):add(1)
    end
    local largest = 2 / math.sqrt(shape[2])
    local part = whole:shard(shard.rank, shard.size, { dim = shard.dim, pad = shard.pad }):mul(largest)
    whole:close()
    return layer:find "_proj$" and xr.nvfp4.quantize(part, { global_scale = largest / 2688 }) or part
  end
end

---@param matrix any dense or NVFP4
---@param dtype string
---@return xrun.Tensor
function weights.dense(matrix, dtype)
  return matrix.codes and matrix:dequantize(dtype) or matrix:to(dtype)
end

---@param tensors xrun.Tensor[] matrices of one width
---@return xrun.Tensor
local function join(tensors)
  local rows, offset = 0, 0
  for _, tensor in ipairs(tensors) do
    rows = rows + tensor.shape[1]
  end
  local joined = xr.tensor(tensors[1].dtype, { rows, tensors[1].shape[2] })
  for _, tensor in ipairs(tensors) do
    joined:view(offset, tensor.count):copy(tensor)
    offset = offset + tensor.count
  end
  return joined
end

---Puts matrices on top of each other, so that one GEMM serves them all. An NVFP4 matrix has one global scale,
---so the stack takes the first one's, and the other parts' results still have to be multiplied by a factor.
---@param parts any[]
---@param dtype string of the activations. Dense weights take it, and with f32 all weights become dense
---@return any stack
---@return number[] factors
function weights.stack(parts, dtype)
  local codes, scales, factors = {}, {}, {}
  for _, part in ipairs(parts) do
    codes[#codes + 1], scales[#scales + 1] = part.codes, part.scales
  end
  local is_nvfp4, dense = #codes == #parts and dtype ~= "f32", {}
  for i, part in ipairs(parts) do
    factors[i] = is_nvfp4 and part.global_scale / parts[1].global_scale or 1
    dense[i] = not is_nvfp4 and weights.dense(part, dtype) or nil
  end
  if not is_nvfp4 then
    return join(dense), factors
  end
  local stack = { codes = join(codes), scales = join(scales), global_scale = parts[1].global_scale }
  return xr.nvfp4.wrap(stack), factors
end

return weights
