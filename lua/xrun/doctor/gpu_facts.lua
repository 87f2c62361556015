-- In a child of the doctor: what the driver advertises, and what it does when asked.
local bit = require "bit"
local ffi = require "ffi"
local errors = require "xrun.errors"
local native = require "xrun.native"
local report = require("xrun.doctor.child").report
local struct = require "xrun.struct"

---@class xrun.Trial
---@field works boolean
---@field why string?

---@class xrun.GpuInfo
---@field name string
---@field bus_id string
---@field compute_capability integer
---@field memory_bytes integer
---@field virtual_memory boolean
---@field fd_handles boolean
---@field fabric_handles boolean
---@field multicast boolean
---@field rdma boolean
---@field dma_buf boolean
---@field peers boolean[] whether it can address each visible GPU

---@class xrun.GpuFacts: xrun.ChildFacts
---@field failure { kind: string, why: string }? why CUDA does not start
---@field pci_gpus integer? in that case, the NVIDIA GPUs on the PCI bus
---@field driver { version: string?, cuda_version: integer, built_version: integer }?
---@field gpus xrun.GpuInfo[]
---@field fabric xrun.Trial? if every GPU advertises fabric handles
---@field multicast xrun.Trial? if there are several GPUs and all advertise multicast

local FLAGS = { "virtual_memory", "fd_handles", "fabric_handles", "multicast", "rdma", "dma_buf" }

---CUDA has no call for the driver's release, but its library is named after it.
---@return string?
local function driver_release()
  for line in io.lines "/proc/self/maps" do
    local release = line:match "/libcuda%.so%.(%d+%.[%d.]+)$"
    if release then
      return release
    end
  end
  return nil
end

---@param index integer
---@param count integer
---@return xrun.GpuInfo
local function read_gpu(index, count)
  local found = struct.new "xrun_gpu_info"
  errors.check(native.xrun_gpu_get_info(index, found))
  local gpu = {
    name = ffi.string(found.name),
    bus_id = ffi.string(found.bus_id),
    compute_capability = found.compute_capability,
    memory_bytes = struct.integer(found.memory_bytes),
    peers = {},
  }
  for _, flag in ipairs(FLAGS) do
    gpu[flag] = found[flag]
  end
  for peer = 1, count do
    gpu.peers[peer] = bit.band(bit.rshift(found.peers, peer - 1), 1) ~= 0
  end
  return gpu
end

---@param gpus xrun.GpuInfo[]
---@param flag string
---@return boolean
local function all_advertise(gpus, flag)
  for _, gpu in ipairs(gpus) do
    if not gpu[flag] then
      return false
    end
  end
  return true
end

---@param status integer
---@return xrun.Trial
local function outcome(status)
  return { works = status == 0, why = status ~= 0 and errors.last().message or nil }
end

---@param count integer
---@return xrun.Trial
local function try_fabric(count)
  for index = 0, count - 1 do
    local trial = outcome(native.xrun_gpu_try_fabric(index))
    if not trial.works then
      return { works = false, why = ("GPU %d: %s"):format(index, trial.why) }
    end
  end
  return { works = true }
end

---@param driver any an xrun_gpu_driver
local function examine(driver)
  local runs, built = driver.cuda_version, driver.built_version
  report("driver", { version = driver_release(), cuda_version = runs, built_version = built })
  report("step", "reading the GPUs")
  local gpus = {}
  for index = 1, driver.gpu_count do
    gpus[index] = read_gpu(index - 1, driver.gpu_count)
  end
  report("gpus", gpus)
  if all_advertise(gpus, "fabric_handles") then
    report("step", "trying fabric handles")
    report("fabric", try_fabric(#gpus))
  end
  if #gpus > 1 and all_advertise(gpus, "multicast") then
    report("step", "trying multicast")
    report("multicast", outcome(native.xrun_gpu_try_multicast()))
  end
end

return function()
  report("step", "starting CUDA")
  local driver = struct.new "xrun_gpu_driver"
  if native.xrun_gpu_get_driver(driver) == 0 then
    examine(driver)
  else
    local failure = errors.last()
    report("failure", { kind = failure.kind, why = failure.message })
    local found, topology = pcall(require "xrun.topology", { cuda = false })
    report("pci_gpus", found and topology.machine_gpu_count or 0)
  end
  report("step", "done")
end
