-- Starts xrun and other programs from a spec.
--   local shell = require "tests.cli.support.shell"
--   local result = shell.xrun({ "-n", 2, "-e", "print(1)" }, { stdin = "", env = { A = "b", C = false } })
--   result.status, result.stdout, result.stderr
-- Options: stdin (text), env (false unsets), cwd, timeout (seconds, 60 by default; then the status is 124).
local host = require "xrun.host"
local lfs = require "lfs"
local tables = require "tests.cli.support.tables"

local shell = {
  executable = host.executable,
  build_dir = host.executable:match("^(.*)/bin/[^/]*$"),
}

function shell.quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

function shell.read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

function shell.write(path, text)
  local file = assert(io.open(path, "wb"))
  assert(file:write(text))
  assert(file:close())
  return path
end

-- Writes files of one line under `root`, given by their paths, and makes the folders that they need.
function shell.write_tree(root, files)
  for name, line in pairs(files) do
    local path = root .. "/" .. name
    assert(require("pl.dir").makepath(path:match "^(.*)/"))
    shell.write(path, line .. "\n")
  end
  return root
end

function shell.exists(path)
  return lfs.attributes(path, "mode") ~= nil
end

function shell.lines(text)
  local lines = {}
  for line in text:gmatch("[^\n]+") do
    lines[#lines + 1] = line
  end
  return lines
end

function shell.sorted_lines(text)
  local lines = shell.lines(text)
  table.sort(lines)
  return lines
end

-- How often a plain string occurs.
function shell.count(text, part)
  return select(2, text:gsub(part:gsub("%p", "%%%0"), ""))
end

local function first_line_of(command)
  local pipe = assert(io.popen(command))
  local line = pipe:read("*l")
  pipe:close()
  return line
end

shell.source_dir =
  first_line_of("cd " .. shell.quote(debug.getinfo(1, "S").source:match("^@(.*)/")) .. "/../../.. && pwd")

-- A fresh folder, which the caller gives to shell.remove. A spec uses shell.scratch_folder.
function shell.tempdir()
  return first_line_of("mktemp -d")
end

function shell.remove(path)
  os.execute("rm -rf -- " .. shell.quote(path))
end

-- For a `describe` block: a folder that is empty when each of its specs starts, and is gone afterwards.
function shell.scratch_folder()
  local busted, path = require "busted", first_line_of("mktemp -u")
  busted.before_each(function()
    assert(lfs.mkdir(path))
  end)
  busted.after_each(function()
    shell.remove(path)
  end)
  return path
end

local function command_line(argv, options, folder)
  local words = { "cd", shell.quote(options.cwd or "."), "&& exec env" }
  for name, value in pairs(options.env or {}) do
    local word = value and shell.quote(name .. "=" .. value) or "-u " .. shell.quote(name)
    table.insert(words, value and #words + 1 or 4, word)
  end
  for _, word in ipairs(argv) do
    words[#words + 1] = shell.quote(word)
  end
  shell.write(folder .. "/stdin", options.stdin or "")
  words[#words + 1] = ("<%s/stdin >%s/stdout 2>%s/stderr"):gsub("%%s", { ["%s"] = shell.quote(folder) })
  return table.concat(words, " ")
end

function shell.run(argv, options)
  options = options or {}
  local folder = shell.tempdir()
  local command = command_line({ "timeout", "-k", 5, options.timeout or 60, unpack(argv) }, options, folder)
  local result = { status = tonumber(first_line_of("(" .. command .. "); echo $?")) }
  result.stdout, result.stderr = shell.read(folder .. "/stdout"), shell.read(folder .. "/stderr")
  shell.remove(folder)
  return result
end

function shell.has(program)
  return shell.run({ "sh", "-c", 'command -v "$0"', program }).status == 0
end

local function on_host(options)
  options = options or {}
  return tables.merge(options, { env = tables.merge({ XRUN_BACKEND = "host" }, options.env) })
end

-- The backend is host unless the arguments or `env` say otherwise.
function shell.xrun(args, options)
  return shell.run({ shell.executable, unpack(args) }, on_host(options))
end

-- Returns what `condition` gives once that is true. `what` may be a function, for details of the failure.
function shell.wait_for(what, condition, seconds)
  local system = require "system"
  local deadline = system.monotime() + (seconds or 30)
  repeat
    local value = condition()
    if value then
      return value
    end
    system.sleep(0.01)
  until system.monotime() > deadline
  error("gave up waiting for " .. (type(what) == "function" and what() or what), 2)
end

function shell.is_running(pid)
  local file = io.open(("/proc/%d/stat"):format(pid))
  local state = file and (file:read("*a") or ""):match("%) (%a)")
  if file then
    file:close()
  end
  return state ~= nil and state ~= "Z" and state ~= "X"
end

-- A negative pid names a process group.
function shell.kill(signal, pid)
  os.execute(("kill -s %s -- %d"):format(signal, pid))
end

local Job = {}
Job.__index = Job

-- Starts xrun in the background, as the leader of a new process group. `job.pid` is the launcher's.
function shell.start(args, options)
  return shell.spawn({ shell.executable, unpack(args) }, options)
end

-- The same for any program.
function shell.spawn(argv, options)
  local folder = shell.tempdir()
  local command = command_line({ "setsid", unpack(argv) }, on_host(options), folder)
  local script = "((%s) & echo $! >%s/pid; wait $!; echo $? >%s/status) >/dev/null 2>&1 &"
  os.execute(script:format(command, shell.quote(folder), shell.quote(folder)))
  local job = setmetatable({ folder = folder }, Job)
  job.pid = tonumber(job:await("pid", "^(%d+)\n"))
  return job
end

function Job:read(name)
  local path = self.folder .. "/" .. name
  return shell.exists(path) and shell.read(path) or ""
end

-- Waits until "stdout" or "stderr" matches a pattern, and returns the match.
function Job:await(name, pattern, seconds)
  local function describe()
    shell.kill("KILL", -(self.pid or error("xrun did not start")))
    return ("'%s' in %s. Output:\n%s%s"):format(pattern, name, self:read("stdout"), self:read("stderr"))
  end
  return shell.wait_for(describe, function()
    return self:read(name):match(pattern)
  end, seconds)
end

-- Waits for the launcher to end, and returns what shell.run does.
function Job:wait(seconds)
  local status = tonumber(self:await("status", "^(%d+)\n", seconds))
  local result = { status = status, stdout = self:read("stdout"), stderr = self:read("stderr") }
  shell.remove(self.folder)
  return result
end

return shell
