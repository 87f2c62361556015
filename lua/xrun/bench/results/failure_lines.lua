-- Knows the lines that the tests, their launchers and the shell print when a run fails.

-- Words that such a line has, and a pattern for it where they are not enough.
---@alias xrun.bench.Signs (string|string[])[]

---@type xrun.bench.Signs
local CERTAIN = {
  -- The tests and their libraries
  "Test CUDA failure",
  "Test HIP failure",
  "Test failure",
  "Test timeout",
  "Cuda failure",
  "NCCL failure",
  "Hip error:",
  "Caught signal",
  "terminate called",
  "error while loading shared libraries",
  "Invalid number of GPUs",
  "Memory access fault by GPU",
  { "Assertion ", "Assertion [`'].*' failed" },
  -- The shell
  "Segmentation fault",
  "Bus error",
  "Illegal instruction",
  "Floating point exception",
  "core dumped",
  { "Aborted", "%d Aborted  " },
  { "Aborted", "%f[%w]Aborted%s*$" },
  -- Open MPI, which wraps its lines from release 5 on
  "Process received signal",
  "died from signal",
  "exited on signal",
  "noticed that process rank",
  "noticed that the job aborted",
  "has exited due to",
  "non-zero exit code",
  "exited with non-zero status",
  "MPI_ABORT was invoked",
  "*** An error occurred in",
  "*** MPI_ERRORS_A",
  "has lost communication with a remote daemon",
  "daemon has unexpectedly failed",
  "was unable to reliably start",
  { "was unable to ", "was unable to %l+ the specified [ae]" },
  "There are not enough slots",
  "Forwarding signal 15 to job",
  -- MPICH
  "BAD TERMINATION",
  "APPLICATION TIMED OUT",
  "application called MPI_Abort",
  "terminated badly",
  "execvp error on file",
  { "[mpiexec@", "assert " },
  { "[proxy:", "assert " },
  -- Slurm and PBS. Most of slurmstepd's errors do not end a job.
  "srun: error:",
  "Exited with exit code",
  "Job step aborted",
  "error: execve():",
  "CANCELLED AT",
  "oom-kill",
  "oom_kill",
  "PBS: job killed",
}

-- The shell says the same of a script's other commands, such as a monitor that it stops.
---@type xrun.bench.Signs
local POSSIBLE = {
  { "Killed", "%d Killed  " },
  { "Killed", "%f[%w]Killed%s*$" },
  { "Terminated", "%f[%w]Terminated%s*$" },
  { "Hangup", "%d Hangup  " },
  "command not found",
  { ": not found", ": %d+: %S+: not found" },
  { ": No such file or directory", "%d: %S+: No such" },
  { ": Permission denied", "%d: %S+: Permission" },
}

-- srun --pty without a terminal reports these as errors, and carries on.
---@type xrun.bench.Signs
local HARMLESS = { "ioctl(TIOCGWINSZ)", "Not using a pseudo-terminal" }

---@param line string
---@param signs xrun.bench.Signs
---@return boolean
local function shows(line, signs)
  for _, sign in ipairs(signs) do
    local words, pattern = sign[1] or sign --[[@as string]], sign[2] or ""
    if line:find(words, 1, true) and line:find(pattern) then
      return true
    end
  end
  return false
end

---@param line string
---@return "certain"|"possible"|nil failure
return function(line)
  if shows(line, CERTAIN) then
    return not shows(line, HARMLESS) and "certain" or nil
  elseif shows(line, POSSIBLE) then
    return line:find "%l_perf%f[%s:%z]" and "certain" or "possible"
  end
  return nil
end
