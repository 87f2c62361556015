-- Runs a command and outlives it: a signal that would end this process goes to the command instead.
local ffi = require "ffi"

-- Under names of their own, since a script may declare these functions with other types.
ffi.cdef [[
int child_spawn(int *, const char *, const void *, const void *, const char **, char **) asm("posix_spawnp");
int child_access(const char *, int) asm("access");
int child_waitpid(int, int *, int) asm("waitpid");
int child_kill(int, int) asm("kill");
int child_setenv(const char *, const char *, int) asm("setenv");
int child_sigaddset(void *, int) asm("sigaddset");
int child_sigprocmask(int, const void *, void *) asm("sigprocmask");
int child_sigwaitinfo(const void *, void *) asm("sigwaitinfo");
const char *child_strerror(int) asm("strerror");
extern char **child_environ asm("environ");
]]

local C = ffi.C
local child = {}

-- Linux's values, on x86-64 and aarch64 alike.
local SIGCHLD, SIG_BLOCK, WNOHANG, X_OK, ENOENT = 17, 0, 1, 1, 2
local FORWARDED = { HUP = 1, INT = 2, QUIT = 3, USR1 = 10, USR2 = 12, TERM = 15 }
local SIGNAL_STRUCT, SI_CODE = "int[32]", 2 -- as large as sigset_t and siginfo_t

---Sets a variable for the command.
---@param name string
---@param value string
function child.setenv(name, value)
  C.child_setenv(name, value, 1)
end

---Looks where `run` will, so that a mistyped name is known before anything is written.
---@param program string
---@return string? cause why it cannot be run
function child.check(program)
  local search = program:find "/" and "" or os.getenv "PATH" or "/bin:/usr/bin"
  local failure = ENOENT
  for folder in (search .. ":"):gmatch "([^:]*):" do
    if C.child_access(folder == "" and program or folder .. "/" .. program, X_OK) == 0 then
      return nil
    end
    failure = search == "" and ffi.errno() or failure
  end
  return ffi.string(C.child_strerror(failure))
end

---@param pid integer
---@return integer status as a shell gives it
local function wait(pid)
  local signals, info, status = ffi.new(SIGNAL_STRUCT), ffi.new(SIGNAL_STRUCT), ffi.new "int[1]"
  C.child_sigaddset(signals, SIGCHLD)
  for _, signal in pairs(FORWARDED) do
    C.child_sigaddset(signals, signal)
  end
  C.child_sigprocmask(SIG_BLOCK, signals, nil)
  while C.child_waitpid(pid, status, WNOHANG) == 0 do
    local signal = C.child_sigwaitinfo(signals, info)
    local from_terminal = info[SI_CODE] > 0 -- then the command has had it too
    if signal > 0 and signal ~= SIGCHLD and not from_terminal then
      C.child_kill(pid, signal)
    end
  end
  local fatal_signal = status[0] % 128
  return fatal_signal ~= 0 and 128 + fatal_signal or math.floor(status[0] / 256)
end

---The signals stay blocked afterwards, so that a second Ctrl-C does not cut short what follows.
---@param command string[] a program, found on PATH, and its arguments
---@return integer? status nil if it could not be started
---@return string? cause
function child.run(command)
  local argv, pid = ffi.new("const char *[?]", #command + 1), ffi.new "int[1]"
  for i, word in ipairs(command) do
    argv[i - 1] = word
  end
  local failure = C.child_spawn(pid, command[1], nil, nil, argv, C.child_environ)
  if failure ~= 0 then
    return nil, ffi.string(C.child_strerror(failure))
  end
  return wait(pid[0])
end

return child
