-- Pool windows for the results that a call was given no tensor for.
local errors = require "xrun.errors"
local graph = require "xrun.graph"
local pool = require "xrun.pool"

local results = {}

---Closes the windows that a failed call had taken, and raises its error.
---@param failure any
---@param first xrun.Tensor?
---@param second xrun.Tensor?
function results.abandon(failure, first, second)
  if second then
    second:close()
  end
  if first then
    first:close()
  end
  error(failure, 0)
end

---@param option string the one that would have named the tensor
function results.refuse_in_capture(option)
  if graph.is_capturing() then
    errors.raise("argument", "a graph needs to know where the result goes: pass `%s`", option)
  end
end

---Check the call first: the peers count a new window as a collective call.
---@param comm xrun.Communicator
---@param call string its name, for a mismatch
---@param rows integer? of its input
---@param dtype string
---@param extents integer[]
---@param earlier xrun.Tensor? a window taken for the same call, to close if this one cannot be had
---@return xrun.Tensor
function results.take(comm, call, rows, dtype, extents, earlier)
  local taken, window = pcall(pool.acquire, comm, dtype, extents, nil, call, rows)
  if not taken then
    results.abandon(window, earlier)
  end
  return window
end

return results
