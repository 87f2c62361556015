-- The C side of xr.topology, xr.bind and xr.pinned.
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"

local handle = {}

---The settings that each result of xr.topology was loaded with.
---@type table<xrun.Topology, table>
handle.settings_of = setmetatable({}, { __mode = "k" })

---Loads a topology for as long as `use` runs, so that no C memory waits on the garbage collector.
---@generic T
---@param settings table<string, any> fields of xrun_topology_config
---@param use fun(pointer: ffi.cdata*): T
---@return T
function handle.with(settings, use)
  local config, out = struct.new "xrun_topology_config", struct.out "xrun_topology *"
  for name, value in pairs(settings) do
    config[name] = value
  end
  errors.check(native.xrun_topology_load(config, out))
  local succeeded, result = pcall(use, out[0])
  native.xrun_topology_destroy(out[0])
  if not succeeded then
    error(result, 0)
  end
  return result
end

---@param numa integer
---@return integer? numa nil if it is unknown
function handle.known(numa)
  return numa ~= native.XRUN_NUMA_UNKNOWN and numa or nil
end

return handle
