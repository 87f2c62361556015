-- Starts xrun and other programs from a spec.
--   local shell = require "tests.cli.support.shell"
--   local result = shell.xrun({ "-n", 2, "-e", "print(1)" }, { stdin = "", env = { A = "b", C = false } })
--   result.status, result.stdout, result.stderr
-- Options: stdin (text), env (false unsets), cwd, timeout (seconds, 60 by default; then the status is 124).
local host = require "xrun.host"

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

function shell.exists(path)
  return require("lfs").attributes(path, "mode") ~= nil
end

function shell.lines(text)
  local lines = {}
  for line in text:gmatch("[^\n]+") do
    lines[#lines + 1] = line
  end
  return lines
end

local function first_line_of(command)
  local pipe = assert(io.popen(command))
  local line = pipe:read("*l")
  pipe:close()
  return line
end

shell.source_dir =
  first_line_of("cd " .. shell.quote(debug.getinfo(1, "S").source:match("^@(.*)/")) .. "/../../.. && pwd")

-- A fresh folder, which the caller gives to shell.remove.
function shell.tempdir()
  return first_line_of("mktemp -d")
end

function shell.remove(path)
  os.execute("rm -rf -- " .. shell.quote(path))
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

-- The backend is host unless the arguments or `env` say otherwise.
function shell.xrun(args, options)
  options = setmetatable({}, { __index = options })
  local env = { XRUN_BACKEND = "host" }
  for name, value in pairs(options.env or {}) do
    env[name] = value
  end
  options.env = env
  return shell.run({ shell.executable, unpack(args) }, options)
end

return shell
