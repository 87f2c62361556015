-- The public Lua API. docs/lua.md is its reference.
local event = require "xrun.event"
local scope = require "xrun.scope"
local stream = require "xrun.stream"
local tensor = require "xrun.tensor"

---@class xrun
local xr = {
  scope = scope.run,
  tensor = tensor.new,
  wrap = tensor.wrap,
  stream = stream.new,
  event = event.new,
}

-- These load when a script first names them.
local LAZY = { bench = true, bind = true, net = true, nvfp4 = true, safetensors = true, time = true, topology = true, trace = true }

return setmetatable(xr, {
  __index = function(_, name)
    if LAZY[name] then
      xr[name] = require("xrun." .. name)
      return xr[name]
    end
  end,
})
