-- The public Lua API. docs/lua.md is its reference.
require "xrun.luajit_faults"

local arithmetic = require "xrun.arithmetic"
local arity = require "xrun.arity"
local communicator = require "xrun.communicator"
local errors = require "xrun.errors"
local event = require "xrun.event"
local graph = require "xrun.graph"
local group = require "xrun.group"
local matrix = require "xrun.matrix"
local runtime = require "xrun.runtime"
local scope = require "xrun.scope"
local stream = require "xrun.stream"
local tensor = require "xrun.tensor"

---@class xrun
---@field bench any
---@field bind any
---@field doctor any
---@field kernel fun(source: string, options: xrun.KernelOptions?): xrun.Kernel
---@field net any
---@field nvfp4 any
---@field pinned any
---@field safetensors any
---@field save any
---@field time any
---@field topology any
---@field trace any
local xr = {
  backend = runtime.backend,
  dtype = runtime.dtype,
  info = runtime.info,
  inject = runtime.inject,
  is_error = errors.is_error,
  keep = scope.keep,
  last_path = runtime.last_path,
  now = runtime.now,
  scope = scope.run,
  set_timeout = runtime.set_timeout,
  size = runtime.size,
  sleep = runtime.sleep,
  sync = runtime.sync,
  version = runtime.version,

  tensor = tensor.new,
  wrap = tensor.wrap,
  matmul = matrix.multiply,
  silu_mul = arithmetic.silu_mul,
  rmsnorm = arithmetic.rmsnorm,

  world = communicator.world,
  reset = communicator.reset,
  wrap_comm = communicator.wrap,
  group = group.run,

  stream = stream.new,
  default_stream = stream.default,
  wrap_stream = stream.wrap,
  event = event.new,
  graph = graph.capture,
}

-- Each is the module `xrun.NAME`, loaded when a script first names it.
local SIDE_MODULES = {
  bench = true,
  bind = true,
  doctor = true,
  kernel = true,
  net = true,
  nvfp4 = true,
  pinned = true,
  safetensors = true,
  save = true,
  time = true,
  topology = true,
  trace = true,
}

setmetatable(arity.enforce_all(xr, "xr"), {
  __index = function(_, name)
    if SIDE_MODULES[name] then
      xr[name] = arity.enforce_all(require("xrun." .. name), "xr." .. name)
      return xr[name]
    end
  end,
})

return xr
