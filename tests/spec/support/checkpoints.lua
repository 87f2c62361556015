-- Writes the safetensors format, for the specs of its readers.
local ffi = require "ffi"

local checkpoints = {}

function checkpoints.packed(ctype, value)
  return ffi.string(ffi.new(ctype .. "[1]", value), ffi.sizeof(ctype))
end

-- `tensors` lists { name, dtype, shape, bytes }.
function checkpoints.serialize(tensors)
  local entries, data = { '"__metadata__":{"format":"pt"}' }, ""
  for i, tensor in ipairs(tensors) do
    local entry = '"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]}'
    local name, dtype, shape, bytes = unpack(tensor)
    entries[i + 1] = entry:format(name, dtype, table.concat(shape, ","), #data, #data + #bytes)
    data = data .. bytes
  end
  local header = "{" .. table.concat(entries, ",") .. "}"
  return checkpoints.packed("uint64_t", #header) .. header .. data
end

return checkpoints
