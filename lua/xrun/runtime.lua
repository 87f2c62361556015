-- Calls that concern the whole rank: time, waiting, faults, and what it runs on.
local ffi = require "ffi"
local check = require "xrun.check"
local context = require "xrun.context"
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"

local runtime = {}

---@class xrun.Info
---@field backend "cuda"|"host"
---@field rank integer
---@field size integer
---@field timeout number 0 for no limit
---@field device_name string
---@field memory_bytes integer
---@field allocated_bytes integer held by this rank, in tensors, windows and workspaces
---@field ranks_per_device integer this and what follows is 0 or "" on the host backend
---@field mps boolean
---@field device integer
---@field bus_id string
---@field compute_capability integer
---@field multiprocessors integer
---@field l2_bytes integer
---@field cuda_version integer
---@field nccl_version integer
---@field nccl_path string
---@field nccl_mode string

local TEXT_FIELDS = { "backend", "device_name", "bus_id", "nccl_path", "nccl_mode" }
local NUMBER_FIELDS = {
  "rank",
  "size",
  "timeout",
  "memory_bytes",
  "allocated_bytes",
  "ranks_per_device",
  "device",
  "compute_capability",
  "multiprocessors",
  "l2_bytes",
  "cuda_version",
  "nccl_version",
}

---@return xrun.Info
function runtime.info()
  local found = struct.new "xrun_info"
  errors.check(native.xrun_get_info(context.get(), found))
  local info = { mps = found.mps }
  for _, field in ipairs(TEXT_FIELDS) do
    info[field] = struct.string(found[field]) or ""
  end
  for _, field in ipairs(NUMBER_FIELDS) do
    info[field] = tonumber(found[field])
  end
  return info
end

---@return "cuda"|"host"
function runtime.backend()
  return runtime.info().backend
end

---@return string
function runtime.version()
  return ffi.string(native.xrun_version())
end

---@return number seconds on a monotonic clock that the ranks of a node share
function runtime.now()
  return native.xrun_now()
end

---Sleeps, but raises at once if the job fails or is interrupted.
---@param seconds number
function runtime.sleep(seconds)
  errors.check(native.xrun_sleep(context.get(), check.number(seconds, "the time to sleep", 0)))
end

---Waits for all streams, and raises the errors that queued work ran into.
function runtime.sync()
  errors.check(native.xrun_sync(context.at_local_site()))
end

---@param seconds number the longest that this rank waits for another; 0 for no limit
---@return number previous
function runtime.set_timeout(seconds)
  local previous = runtime.info().timeout
  errors.check(native.xrun_set_timeout(context.get(), check.number(seconds, "the timeout", 0)))
  return previous
end

---Arms faults, as --inject does, counting steps from now on.
---@param faults string comma-separated POINT:rank=R[:nth=N]
function runtime.inject(faults)
  errors.check(native.xrun_inject(context.get(), check.string(faults, "the fault")))
end

---@return string? path how the latest collective or GEMM ran: "nccl", "oneshot", "host" and so on
function runtime.last_path()
  return struct.text(native.xrun_last_path(context.get()))
end

---@param size xrun.Size
---@return integer bytes
function runtime.size(size)
  return check.size(size, "the size")
end

---@param spelling string
---@return string name xrun's own
---@return integer bytes of one element
function runtime.dtype(spelling)
  local dtype = check.dtype(spelling)
  return dtype.name, dtype.size
end

return runtime
