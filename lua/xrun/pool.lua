-- A communicator's pool of symmetric windows.
local check = require "xrun.check"
local context = require "xrun.context"
local errors = require "xrun.errors"
local native = require "xrun.native"
local object = require "xrun.object"
local scope = require "xrun.scope"
local shape = require "xrun.shape"
local size = require "xrun.size"
local struct = require "xrun.struct"
local tensor = require "xrun.tensor"

---@class xrun.Pool: xrun.Object
---@field _parent xrun.Communicator
---@field _open table<integer, xrun.Tensor> the windows in use, by id
local Pool = object.class "a pool"

local pool = {}

local WINDOW_OPTIONS = check.keys { "require" }
local COUNTERS = { "buffers", "in_use", "reserved_bytes", "in_use_bytes", "hits", "misses", "evictions" }

local window_out = struct.new "xrun_window"

---@param comm xrun.Communicator
---@return xrun.Pool
function pool.new(comm)
  return setmetatable({ _parent = comm, _open = {}, _closed = false }, Pool)
end

---@param comm xrun.Communicator
---@param dtype_name string
---@param dimensions xrun.Shape
---@param options { require: boolean? }?
---@param call string? the one whose result it is for
---@param rows integer? of that call's input
---@return xrun.Tensor
function pool.acquire(comm, dtype_name, dimensions, options, call, rows)
  local dtype = check.dtype(dtype_name)
  local extents, count = shape.check(dimensions, dtype)
  local required = options ~= nil
    and check.boolean(check.options(options, WINDOW_OPTIONS, "window").require, "require")
  local bytes = count * dtype.size
  local caller, handle = context.at_call_site(), comm._handle
  if call then
    errors.check(native.xrun_window_acquire_for(caller, handle, bytes, call, rows or 0, window_out))
  else
    errors.check(native.xrun_window_acquire(caller, handle, bytes, required, window_out))
  end

  local id = struct.integer(window_out.id)
  local window = tensor.over(window_out.buffer, 0, dtype, extents, count, comm, id)
  if not window_out.registered then
    window._why = struct.string(window_out.why) or "not registered"
  end
  window._owns = true
  comm._pool._open[id] = window
  return scope.track(window)
end

---@param self xrun.Pool
---@return integer
local function comm_handle(self)
  return object.use(self, Pool)._parent._handle
end

---Collective: caps the pool, evicting idle windows to get under the cap.
---@param bytes xrun.Size 0 removes the cap
---@return xrun.Pool self
function Pool:limit(bytes)
  local comm = comm_handle(self)
  errors.check(native.xrun_pool_limit(context.at_call_site(), comm, check.size(bytes, "the limit")))
  return self
end

---Collective: adds one idle window, for a graph capture or a frozen pool to take later.
---@param bytes xrun.Size
---@return xrun.Pool self
function Pool:reserve(bytes)
  local comm = comm_handle(self)
  errors.check(native.xrun_pool_reserve(context.at_call_site(), comm, check.size(bytes, "the size")))
  return self
end

---Collective: from now on, whatever would grow the pool is a `memory` error.
---@param frozen boolean? false lets it grow again
---@return xrun.Pool self
function Pool:freeze(frozen)
  local comm = comm_handle(self)
  frozen = frozen == nil or check.boolean(frozen, "the argument of freeze")
  errors.check(native.xrun_pool_freeze(context.at_call_site(), comm, frozen))
  return self
end

---Collective: frees every idle window.
---@return xrun.Pool self
function Pool:trim()
  errors.check(native.xrun_pool_trim(context.at_call_site(), comm_handle(self)))
  return self
end

---@param self xrun.Pool
---@param pointer xrun.Pointer
---@return any window an xrun_window, valid until the next call
local function look_up(self, pointer)
  local comm = comm_handle(self)
  errors.check(native.xrun_pool_find(context.get(), comm, check.pointer(pointer, "the pointer"), window_out))
  return window_out
end

---@param pointer xrun.Pointer
---@return xrun.Tensor? window the open window that holds this address
function Pool:find(pointer)
  local id = struct.integer(look_up(self, pointer).id)
  return self._open[id]
end

---@param pointer ffi.cdata*
---@return ffi.cdata*?
function Pool:_native_window(pointer)
  return struct.pointer(look_up(self, pointer).native)
end

---@class xrun.PoolStats
---@field buffers integer
---@field in_use integer open, or closed but held by a graph
---@field reserved_bytes integer
---@field in_use_bytes integer
---@field hits integer
---@field misses integer
---@field evictions integer
---@field limit integer? nil if there is none
---@field frozen boolean

---@return xrun.PoolStats
function Pool:stats()
  local found = struct.new "xrun_pool_stats"
  errors.check(native.xrun_pool_get_stats(context.get(), comm_handle(self), found))
  local stats = { frozen = found.frozen, limit = found.limit > 0 and struct.integer(found.limit) or nil }
  for _, counter in ipairs(COUNTERS) do
    stats[counter] = struct.integer(found[counter])
  end
  return stats
end

---@return string
function Pool:__tostring()
  local name = "pool of " .. self._parent.name
  local readable, stats = pcall(Pool.stats, self)
  if not readable then
    return name .. (object.is_closed(self) and " (closed)" or " (unavailable)")
  end
  return ("%s: %d of %d windows in use (%s of %s), %d hits, %d misses%s%s"):format(
    name,
    stats.in_use,
    stats.buffers,
    size.format(stats.in_use_bytes),
    size.format(stats.reserved_bytes),
    stats.hits,
    stats.misses,
    stats.limit and ", limit " .. size.format(stats.limit) or "",
    stats.frozen and ", frozen" or ""
  )
end

return pool
