-- xr.bind: narrows the CPU mask to a GPU's or a node's CPUs, and says what came of it.
local ffi = require "ffi"
local check = require "xrun.check"
local errors = require "xrun.errors"
local handle = require "xrun.topology.handle"
local native = require "xrun.native"
local struct = require "xrun.struct"

local OPTIONS = check.keys { "gpu", "numa", "thread", "topology" }

---@class xrun.BindOptions
---@field gpu integer|string? a visible GPU's index from 0, PCI address or UUID; this rank's by default
---@field numa integer? a NUMA node, in place of a GPU
---@field thread boolean? bind the calling thread alone
---@field topology xrun.Topology? this machine's by default

---@class xrun.Binding
---@field bound boolean
---@field why string? why not `bound`
---@field memory_bound boolean
---@field memory_why string? why not `memory_bound`
---@field numa integer?
---@field cpus string the mask, read back from the kernel
---@field cpu_count integer

---@param options xrun.BindOptions
---@return string? name as xrun_bind_to_gpu takes it
local function gpu_name(options)
  local gpu = options.gpu
  if gpu == nil then
    return require("xrun.runtime").info().bus_id
  elseif type(gpu) == "string" then
    return check.string(gpu, "gpu")
  end
  local index = check.integer(gpu, "gpu")
  local gpus = (options.topology or require "xrun.topology"()).gpus
  if index >= #gpus then
    errors.raise("argument", "there is no GPU %d: %d are visible, counted from 0", index, #gpus)
  end
  return gpus[index + 1].bus_id
end

---@param options xrun.BindOptions
---@param topology ffi.cdata*?
---@return xrun.Binding
local function bind(options, topology)
  local thread_only = check.boolean(options.thread, "thread")
  local scope = thread_only and native.XRUN_BIND_THREAD or native.XRUN_BIND_PROCESS
  local binding = struct.new "xrun_binding"
  if options.numa == nil then
    errors.check(native.xrun_bind_to_gpu(topology, gpu_name(options), scope, binding))
  elseif options.gpu == nil then
    local numa = check.integer(options.numa, "numa", 0, check.MAX_INT32)
    errors.check(native.xrun_bind_to_numa(topology, numa, scope, binding))
  else
    errors.raise("argument", "xr.bind takes gpu or numa, not both")
  end
  return {
    bound = binding.bound,
    why = struct.text(binding.why),
    memory_bound = binding.memory_bound,
    memory_why = struct.text(binding.memory_why),
    numa = handle.known(binding.numa),
    cpus = ffi.string(binding.cpus),
    cpu_count = binding.cpu_count,
  }
end

---@param options xrun.BindOptions?
---@return xrun.Binding
return function(options)
  options = check.options(options, OPTIONS, "xr.bind")
  if options.topology == nil then
    return bind(options, nil)
  end
  local settings = handle.settings_of[options.topology]
  if not settings then
    check.refuse(options.topology, "topology", "a result of xr.topology")
  end
  return handle.with(settings, function(topology)
    return bind(options, topology)
  end)
end
