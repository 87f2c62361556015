-- What a figure was measured on.
local xr = require "xrun"

local machine = {}

---@param path string
---@param pattern string with one capture
---@return string? captured from the first line that matches
local function find_line(path, pattern)
  local file = io.open(path)
  if not file then
    return nil
  end
  local found
  for line in file:lines() do
    found = line:match(pattern)
    if found then
      break
    end
  end
  file:close()
  return found
end

---@return string
function machine.hostname()
  return find_line("/proc/sys/kernel/hostname", "%S+") or "localhost"
end

---@return integer
function machine.pid()
  return tonumber(find_line("/proc/self/stat", "^%d+")) or 0
end

---@return string name of the GPU, or on the host backend of the CPU
function machine.device_name()
  local info = xr.info()
  return info.backend == "host" and find_line("/proc/cpuinfo", "^model name%s*:%s*(.-)%s*$")
    or info.device_name
end

---@return string? label "CPU" or "shared GPU"; nil when each rank has a GPU of its own
function machine.label()
  local info = xr.info()
  return info.backend == "host" and "CPU" or info.ranks_per_device > 1 and "shared GPU" or nil
end

---@return integer ranks how many share this rank's memory, at most
function machine.sharers()
  local info = xr.info()
  return info.backend == "host" and info.size or info.ranks_per_device
end

---@return string text one line for the head of a report
function machine.describe()
  local info = xr.info()
  local text = ("%d rank%s on %s"):format(info.size, info.size == 1 and "" or "s", machine.device_name())
  if info.backend == "host" then
    return text .. ", host backend: CPU figures"
  end
  local version = info.nccl_version
  text = ("%s, NCCL %d.%d.%d"):format(text, version / 10000, version / 100 % 100, version % 100)
  if info.ranks_per_device > 1 then
    local how = ("%s, %s mode"):format(info.mps and "MPS" or "time-sliced", info.nccl_mode)
    return ("%s: shared-GPU figures (%s), not NVLink figures"):format(text, how)
  end
  return text
end

return machine
