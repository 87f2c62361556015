-- The limits that containers and batch systems most often set too low, and the programs that they leave out.
local ffi = require "ffi"

---@class xrun.Limits
---@field memlock_bytes integer? nil for no limit
---@field shm_bytes integer? of /dev/shm; nil if it cannot be written
---@field shm_free_bytes integer?
---@field mps_program boolean

-- Under names of our own, since a script may declare these with other types. On 64-bit Linux both structs are
-- made of longs.
ffi.cdef [[
int xr_doctor_getrlimit(int resource, unsigned long *limits) __asm__("getrlimit");
int xr_doctor_statvfs(const char *path, unsigned long *fields) __asm__("statvfs");
int xr_doctor_access(const char *path, int mode) __asm__("access");
]]

local RLIMIT_MEMLOCK = 8
local X_OK, W_OK = 1, 2
local FRAGMENT_BYTES, BLOCKS, AVAILABLE_BLOCKS = 1, 2, 4

local limits = {}

---@param name string
---@return boolean
local function is_on_path(name)
  for folder in (os.getenv "PATH" or ""):gmatch "[^:]+" do
    if ffi.C.xr_doctor_access(folder .. "/" .. name, X_OK) == 0 then
      return true
    end
  end
  return false
end

---@return xrun.Limits
function limits.read()
  local found, fields = { mps_program = is_on_path "nvidia-cuda-mps-control" }, ffi.new "unsigned long[32]"
  if ffi.C.xr_doctor_getrlimit(RLIMIT_MEMLOCK, fields) == 0 and tonumber(fields[0]) < 2 ^ 63 then
    found.memlock_bytes = tonumber(fields[0])
  end
  if ffi.C.xr_doctor_access("/dev/shm", W_OK) == 0 and ffi.C.xr_doctor_statvfs("/dev/shm", fields) == 0 then
    found.shm_bytes = tonumber(fields[FRAGMENT_BYTES] * fields[BLOCKS])
    found.shm_free_bytes = tonumber(fields[FRAGMENT_BYTES] * fields[AVAILABLE_BLOCKS])
  end
  return found
end

return limits
