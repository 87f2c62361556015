-- comm:share: every rank's Lua value, on every rank.
local buffer = require "string.buffer"
local ffi = require "ffi"
local check = require "xrun.check"
local context = require "xrun.context"
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"

local share = {}

local MAX_DEPTH = 64
local MAX_VALUES = 2 ^ 24
local PLAIN = check.keys { "nil", "boolean", "number", "string" }

---Refuses what would mean nothing in another process, and what has no end.
---@param value any
---@param depth integer
---@param budget integer how many more values there may be
---@return integer budget
local function check_shareable(value, depth, budget)
  if budget == 0 then
    errors.raise("argument", "cannot share more than 2^24 values; a collective suits bulk data")
  elseif PLAIN[type(value)] or ffi.istype("int64_t", value) or ffi.istype("uint64_t", value) then
    return budget - 1
  elseif type(value) ~= "table" or value._noun then
    local allowed = "nil, booleans, numbers, strings and tables of them"
    errors.raise("argument", "cannot share %s: only %s can go to other ranks", check.describe(value), allowed)
  elseif depth > MAX_DEPTH then
    errors.raise("argument", "cannot share a table that holds itself, or is nested over %d deep", MAX_DEPTH)
  end
  budget = budget - 1
  for key, item in next, value do
    budget = check_shareable(item, depth + 1, check_shareable(key, depth + 1, budget) + 1)
  end
  return budget
end

---@param comm xrun.Communicator
---@param value any
---@return any[] values rank r's is at r + 1
function share.exchange(comm, value)
  check_shareable(value, 1, MAX_VALUES)
  local mine = buffer.encode(value)
  local all, sizes = struct.out "const void *", struct.out "const uint64_t *"
  errors.check(native.xrun_share(context.at_call_site(), comm._handle, mine, #mine, all, sizes))
  local values, at = {}, ffi.cast("const char *", all[0])
  for rank = 0, comm.size - 1 do
    local bytes = struct.integer(sizes[0][rank])
    values[rank + 1] = buffer.decode(ffi.string(at, bytes))
    at = at + bytes
  end
  return values
end

return share
