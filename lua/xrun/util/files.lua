-- Whole-file reads with a size limit, and writes that never leave half a file.

local ffi = require "ffi"

-- Private names, so that these cannot clash with a script's own declarations of the same functions.
ffi.cdef [[
  typedef struct { uint8_t before[28]; uint16_t mode; uint8_t after[226]; } xr_files_statx_t;
  int xr_files_statx(int directory, const char *path, int flags, unsigned mask, xr_files_statx_t *status)
    __asm__("statx");
  char *xr_files_realpath(const char *path, char *resolved) __asm__("realpath");
  int xr_files_chmod(const char *path, unsigned mode) __asm__("chmod");
  int xr_files_fileno(void *file) __asm__("fileno");
  int xr_files_fsync(int descriptor) __asm__("fsync");
  int xr_files_getpid(void) __asm__("getpid");
  int xr_files_isatty(int descriptor) __asm__("isatty");
]]
local libc = ffi.C

local AT_FDCWD, STATX_TYPE_AND_MODE, PATH_MAX = -100, 3, 4096
local MODE_TYPE_UNIT, TYPE_DIRECTORY, TYPE_REGULAR = 4096, 4, 8
local CHUNK_BYTES = 65536

local files = {}

---@param verb string
---@param path string
---@param problem? string an error of the io library, which may start with a file name
---@return nil
---@return string
local function failure(verb, path, problem)
  return nil, ("cannot %s %s: %s"):format(verb, path, (tostring(problem):gsub("^.*: ", "")))
end

---@param path string
---@param limit number the most bytes to accept
---@return string? contents
---@return string? problem names the file and the cause
function files.read(path, limit)
  local file, problem = io.open(path, "rb")
  if not file then
    return failure("read", path, problem)
  end
  local chunks, bytes = {}, 0
  repeat
    local chunk
    chunk, problem = file:read(CHUNK_BYTES)
    chunks[#chunks + 1], bytes = chunk, bytes + #(chunk or "")
  until not chunk or bytes > limit
  file:close()
  if problem then
    return failure("read", path, problem)
  elseif bytes > limit then
    return failure("read", path, ("it is larger than the limit of %.0f bytes"):format(limit))
  end
  return table.concat(chunks)
end

---@param path string
---@return integer? type nil if there is no such file
---@return integer? permissions
local function inspect(path)
  local status = ffi.new("xr_files_statx_t") --[[@as { mode: integer }]]
  if libc.xr_files_statx(AT_FDCWD, path, 0, STATX_TYPE_AND_MODE, status) ~= 0 then
    return nil
  end
  return math.floor(status.mode / MODE_TYPE_UNIT), status.mode % MODE_TYPE_UNIT
end

---@param path string
---@return string target the file that `path` names, behind any symbolic links
---@return string temporary a name in the same folder
local function replacement_paths(path)
  local resolved = ffi.new("char[?]", PATH_MAX)
  local target = libc.xr_files_realpath(path, resolved) ~= nil and ffi.string(resolved) or path
  return target, ("%s.%d.tmp"):format(target, libc.xr_files_getpid())
end

---@param path string
---@param contents string
---@return boolean? ok
---@return string? problem
local function write_through(path, contents)
  local file, problem = io.open(path, "wb")
  if not file then
    return nil, problem
  end
  local written, write_problem = file:write(contents)
  if written then
    written, write_problem = file:flush()
    libc.xr_files_fsync(libc.xr_files_fileno(file))
  end
  local closed, close_problem = file:close()
  return written and closed, write_problem or close_problem
end

---Replaces a file atomically. A device or a pipe, such as /dev/stdout, is written in place.
---@param path string
---@param contents string
---@return boolean? ok
---@return string? problem names the file and the cause
function files.write(path, contents)
  local kind, permissions = inspect(path)
  local ok, problem
  if kind and kind ~= TYPE_REGULAR then
    ok, problem = write_through(path, contents)
  else
    local target, temporary = replacement_paths(path)
    ok, problem = write_through(temporary, contents)
    if ok and permissions then
      libc.xr_files_chmod(temporary, permissions)
    end
    if ok then
      ok, problem = os.rename(temporary, target)
    end
    os.remove(temporary)
  end
  if not ok then
    return failure("write", path, problem)
  end
  return true
end

---Tells before a long run whether `files.write` is going to work. An existing file is not touched.
---@param path string
---@return boolean? ok
---@return string? problem
function files.can_write(path)
  local kind = inspect(path)
  if kind == TYPE_DIRECTORY then
    return failure("write", path, "Is a directory")
  elseif kind and kind ~= TYPE_REGULAR then
    return true
  end
  local _, temporary = replacement_paths(path)
  local ok, problem = write_through(temporary, "")
  os.remove(temporary)
  if not ok then
    return failure("write", path, problem)
  end
  return true
end

---@param file file*
---@return boolean
function files.is_terminal(file)
  return libc.xr_files_isatty(libc.xr_files_fileno(file)) == 1
end

return files
