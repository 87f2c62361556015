-- What tensors, streams, communicators and the rest share: a class, and a life that ends with a parent's.
local check = require "xrun.check"
local errors = require "xrun.errors"

---@class xrun.Object
---@field _noun string for messages: "a tensor"
---@field _closed boolean
---@field _parent xrun.Object? closing it closes this object too
---@field _guard ffi.cdata*? only on what the collector may close: rank-local things
---@field close fun(self: any)

local object = {}

---@param noun string with its article
---@return any class the metatable of its objects
function object.class(noun)
  local class = { _noun = noun }
  class.__index = class
  return class
end

---@param item xrun.Object
---@return boolean
function object.is_closed(item)
  -- A loop, because LuaJIT gives up on a hot recursion and drops its callers into the interpreter.
  while not item._closed and item._parent do
    item = item._parent --[[@as xrun.Object]]
  end
  return item._closed
end

---@param value any
---@param class table
---@param name string? nil for the object whose method was called
function object.check_class(value, class, name)
  if getmetatable(value) ~= class then
    if name then
      check.refuse(value, name, class._noun)
    end
    local given = check.describe(value)
    errors.raise("argument", "this method belongs to %s, not %s: call it with a colon", class._noun, given)
  end
end

---@param item xrun.Object
---@param name string?
local function refuse_closed(item, name)
  errors.raise("closed", "%s is closed", name or (item._noun:gsub("^an? ", "the ")))
end

---Checks an argument that is about to go to C, which notices a closed parent by itself.
---@generic T
---@param value T
---@param class table
---@param name string? nil for the object whose method was called
---@return T
function object.use(value, class, name)
  object.check_class(value, class, name)
  local item = value --[[@as xrun.Object]]
  if item._closed then
    refuse_closed(item, name)
  end
  return value
end

---`use` for a method that does not reach C.
---@param value any
---@param class table
function object.use_in_lua(value, class)
  object.check_class(value, class)
  if object.is_closed(value) then
    refuse_closed(value)
  end
end

---Whether a `close` method has anything to do.
---@param value any
---@param class table
---@return boolean
function object.needs_closing(value, class)
  object.check_class(value, class)
  return not object.is_closed(value)
end

return object
