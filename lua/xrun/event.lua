-- Events: points in a stream that other streams, or the host, can wait for and time.
local collector = require "xrun.collector"
local context = require "xrun.context"
local errors = require "xrun.errors"
local native = require "xrun.native"
local object = require "xrun.object"
local scope = require "xrun.scope"
local stream = require "xrun.stream"
local struct = require "xrun.struct"

---@class xrun.Event: xrun.Object
---@field _handle integer
local Event = object.class "an event"

local event = { Event = Event }

local make_guard = collector.guards "xrun_event_close"
local handle_out = struct.out "xrun_event"
local seconds_out = struct.out "double"

---@return xrun.Event
function event.new()
  errors.check(native.xrun_event_create(context.get(), handle_out))
  local handle = struct.integer(handle_out[0])
  return scope.track(setmetatable({ _handle = handle, _closed = false, _guard = make_guard(handle) }, Event))
end

---Marks the end of the work that a stream holds now.
---@param options xrun.StreamOptions?
---@return xrun.Event self
function Event:record(options)
  object.use(self, Event)
  errors.check(native.xrun_event_record(context.get(), self._handle, stream.from_options(options, "record")))
  return self
end

---@return xrun.Event self
function Event:sync()
  errors.check(native.xrun_event_sync(context.get(), object.use(self, Event)._handle))
  return self
end

---Waits for both events.
---@param stop xrun.Event
---@return number seconds of device time from this event to `stop`
function Event:elapsed(stop)
  object.use(self, Event)
  object.use(stop, Event, "the later event")
  errors.check(native.xrun_event_elapsed(context.get(), self._handle, stop._handle, seconds_out))
  return seconds_out[0]
end

function Event:close()
  if object.needs_closing(self, Event) then
    errors.check(native.xrun_event_close(context.get(), self._handle))
    collector.forget(self, 0)
    self._closed = true
  end
end

---@return string
function Event:__tostring()
  return self._closed and "event (closed)" or "event"
end

return event
