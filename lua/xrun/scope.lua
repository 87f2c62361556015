-- xr.scope: closes what a function opened, newest first, however it ends.
local check = require "xrun.check"
local errors = require "xrun.errors"
local object = require "xrun.object"

---@class xrun.Scope
---@field items table<integer, xrun.Object> weak, so that the collector may still take dropped local tensors
---@field pinned table<integer, xrun.Object?> the items that no collector may close
---@field kept table<xrun.Object, true>? what `xr.keep` has handed on
---@field count integer
---@field compact_at integer
---@field number integer in the order of opening
---@field outer xrun.Scope? in the same coroutine

local scope = {}

local MIN_COMPACT_AT = 256
local WEAK_KEYS, WEAK_VALUES = { __mode = "k" }, { __mode = "v" }

local MAIN = "main"

---By coroutine. Only its stack keeps a scope alive, so the two are collected together if it is abandoned.
---@type table<any, xrun.Scope?>
local innermost = setmetatable({}, { __mode = "kv" })
local opened = 0
-- While it is 0, the hot path avoids coroutine.running, which the JIT cannot compile.
local open_in_coroutines = 0

---Forgets what has been closed, so that a long loop in a scope does not grow it.
---@param owner xrun.Scope
local function compact(owner)
  local items, pinned, kept = owner.items, owner.pinned, 0
  for i = 1, owner.count do
    local item, pin = items[i], pinned[i]
    items[i], pinned[i] = nil, nil
    if item and not object.is_closed(item) then
      kept = kept + 1
      items[kept], pinned[kept] = item, pin
    end
  end
  owner.count, owner.compact_at = kept, math.max(MIN_COMPACT_AT, 2 * kept)
end

---@return thread|string
local function this_thread()
  local thread, is_main = coroutine.running()
  return not is_main and thread or MAIN
end

---A scope in a coroutine that has yielded does not own what others open meanwhile.
---@return xrun.Scope?
local function running()
  local thread = open_in_coroutines > 0 and this_thread() or MAIN
  local owner = innermost[thread]
  if owner or thread == MAIN then
    return owner
  end
  for other, candidate in pairs(innermost) do -- those that have resumed this coroutine
    local is_newer = not owner or candidate.number > owner.number
    if is_newer and (other == MAIN or coroutine.status(other) == "normal") then
      owner = candidate
    end
  end
  return owner
end

---Hands a new object to the current scope, if there is one.
---@generic T
---@param item T needs a `close` method
---@return T item
function scope.track(item)
  object.note_use(item --[[@as xrun.Object]])
  local owner = running()
  if owner then
    if owner.count >= owner.compact_at then
      compact(owner)
    end
    local tracked, count = item --[[@as xrun.Object]], owner.count + 1
    owner.count, owner.items[count] = count, tracked
    if not tracked._guard then
      owner.pinned[count] = tracked
    end
  end
  return item
end

---@param kept table<xrun.Object, true>
---@param item xrun.Object?
local function keep_with_owners(kept, item)
  while item and not kept[item] do
    kept[item] = true
    for _, part in pairs(item._parts or {}) do
      keep_with_owners(kept, part)
    end
    item = item._parent
  end
end

---Hands objects to the enclosing scope, each with what it cannot outlive, such as the owner of a view.
---@param ... any nil is passed over
---@return any ... the same
function scope.keep(...)
  local owner = running()
  for position = 1, select("#", ...) do
    local item = select(position, ...)
    if item ~= nil and not (type(item) == "table" and item._noun) then
      check.refuse(item, "what xr.keep keeps", "one of xrun's objects")
    elseif owner then
      owner.kept = owner.kept or setmetatable({}, WEAK_KEYS)
      keep_with_owners(owner.kept, item)
    end
  end
  return ...
end

---@param ended xrun.Scope
local function hand_on_kept(ended)
  for i = 1, ended.count do
    if ended.kept[ended.items[i]] then
      scope.track(ended.items[i])
      ended.items[i] = nil
    end
  end
end

---Closes everything, then raises the function's error, or else the first that closing gave.
---@param thread thread|string
---@param ended xrun.Scope
---@param succeeded boolean
---@param ... any the function's results, or its error
---@return any ...
local function finish(thread, ended, succeeded, ...)
  innermost[thread] = ended.outer
  open_in_coroutines = open_in_coroutines - (thread == MAIN and 0 or 1)
  if ended.kept then
    hand_on_kept(ended)
  end
  local failure = ...
  for i = ended.count, 1, -1 do
    local item = ended.items[i]
    if item then
      local closed, close_failure = pcall(item.close, item)
      if succeeded and not closed then
        succeeded, failure = false, close_failure
      end
    end
  end
  if not succeeded then
    error(failure, 0)
  end
  return ...
end

---@param fn function
---@param ... any its arguments
---@return any ... its results
function scope.run(fn, ...)
  check.callable(fn, "the argument of xr.scope")
  local thread = this_thread()
  opened, open_in_coroutines = opened + 1, open_in_coroutines + (thread == MAIN and 0 or 1)
  local begun = {
    items = setmetatable({}, WEAK_VALUES),
    pinned = {},
    count = 0,
    compact_at = MIN_COMPACT_AT,
    number = opened,
    outer = innermost[thread],
  }
  innermost[thread] = begun
  return finish(thread, begun, xpcall(fn, errors.keep_traceback, ...))
end

return scope
