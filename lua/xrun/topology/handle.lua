-- The xrun_topology behind xr.topology, xr.bind and xr.pinned.
local ffi = require "ffi"
local check = require "xrun.check"
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"

local handle = {}

---@type table<xrun.Topology, ffi.cdata*>
local handles = setmetatable({}, { __mode = "k" })

---@param settings table<string, string|boolean> fields of xrun_topology_config
---@return ffi.cdata* topology freed when it is collected
function handle.load(settings)
  local config, out = struct.new "xrun_topology_config", struct.out "xrun_topology *"
  for name, value in pairs(settings) do
    config[name] = value
  end
  errors.check(native.xrun_topology_load(config, out))
  return ffi.gc(out[0], native.xrun_topology_destroy)
end

---@param topology xrun.Topology
---@param pointer ffi.cdata*
function handle.attach(topology, pointer)
  handles[topology] = pointer
end

---@param value any an option that may be nil
---@return ffi.cdata*? topology
function handle.of(value)
  if value ~= nil and not handles[value] then
    check.refuse(value, "topology", "a result of xr.topology")
  end
  return handles[value]
end

---@param numa integer
---@return integer? numa nil if it is unknown
function handle.known(numa)
  return numa ~= native.XRUN_NUMA_UNKNOWN and numa or nil
end

---@param text any a C string
---@return string? text nil if it is empty
function handle.text(text)
  return text[0] ~= 0 and ffi.string(text) or nil
end

return handle
