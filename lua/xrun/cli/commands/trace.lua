-- xrun trace: records any NCCL program, and summarises or recovers traces.
local ffi = require "ffi"
local errors = require "xrun.errors"
local host = require "xrun.host"
local native = require "xrun.native"
local struct = require "xrun.struct"

local PLUGIN = "libxrun-nccl-profiler.so"
local PLUGIN_PATH_MAX = 254 -- NCCL cuts a longer name short, and then carries on without a profiler

---@param format string
---@param ... any
local function say(format, ...)
  io.stderr:write("xrun: ", format:format(...), "\n")
end

---@param ranks integer
---@param path string
local function say_written(ranks, path)
  say("wrote %d rank%s to %s", ranks, ranks == 1 and "" or "s", path)
end

---The plugin is installed beside libxrun, wherever the distribution puts that.
---@return string
local function find_plugin()
  local folder = host.executable:match "^(.*)/[^/]*/[^/]*$" .. "/lib"
  for mapping in io.lines "/proc/self/maps" do
    folder = mapping:match "^[^/]*(/.*)/libxrun%.so[.%d]*$" or folder
  end
  local path = folder .. "/" .. PLUGIN
  local file, problem = io.open(path)
  if not file then
    errors.raise("file", "the NCCL profiler plugin is missing: %s", problem)
  else
    file:close()
  end
  if #path > PLUGIN_PATH_MAX then
    errors.raise("file", "NCCL cannot load a plugin whose path is over %d bytes: %s", PLUGIN_PATH_MAX, path)
  end
  return path
end

---@param directory string where the plugin puts its events
---@param plugin string
---@param command string[]
---@return integer? status
---@return string? cause
local function run_profiled(directory, plugin, command)
  local child = require "xrun.trace.child"
  local replaced = os.getenv "NCCL_PROFILER_PLUGIN"
  if replaced and replaced ~= plugin and replaced ~= "" then
    say("NCCL takes one profiler, so %s is not loaded", replaced)
  end
  child.setenv("NCCL_PROFILER_PLUGIN", plugin)
  child.setenv("XRUN_TRACE_PARTS", directory)
  -- From 2.29, NCCL sends broadcasts down a path that reports no kernels.
  child.setenv("NCCL_ALLGATHERV_ENABLE", os.getenv "NCCL_ALLGATHERV_ENABLE" or "0")
  return child.run(command)
end

---@param command string[]
---@param cause string?
---@return integer status
local function refuse(command, cause)
  say("cannot run %s: %s", command[1], cause)
  return 2
end

local actions = {}

---@param options { output: string, command: string[] }
---@return integer status
function actions.record(options)
  local plugin, unrunnable = find_plugin(), require("xrun.trace.child").check(options.command[1])
  if unrunnable then
    return refuse(options.command, unrunnable)
  end
  local collector, ranks = struct.out "xrun_trace_collector *", struct.out "int"
  errors.check(native.xrun_trace_collector_open(options.output, collector))
  local directory = ffi.string(native.xrun_trace_collector_directory(collector[0]))
  local status, cause = run_profiled(directory, plugin, options.command)
  errors.check(native.xrun_trace_collector_close(collector[0], ranks))
  if not status then
    return refuse(options.command, cause)
  elseif ranks[0] == 0 then
    say("%s is empty: the command made no communicator with NCCL 2.27 or newer", options.output)
  elseif ranks[0] > 0 then
    say_written(ranks[0], options.output)
  end
  return status
end

---@param options { file: string[], json: boolean? }
---@return integer status
function actions.summary(options)
  local paths = {}
  for i, path in ipairs(options.file) do
    paths[i] = path == "-" and "/dev/stdin" or path
  end
  local report = require "xrun.trace.report"
  print((options.json and report.json or report.text)(require("xrun.trace.summary").read(paths)))
  return 0
end

---@param options { file: string }
---@return integer status
function actions.recover(options)
  local path, ranks = options.file:gsub("%.parts/*$", ""), struct.out "int"
  errors.check(native.xrun_trace_recover(path, ranks))
  say_written(ranks[0], path)
  return 0
end

---@return table
local function make_parser()
  local parser = require "xrun.cli.parser"(
    "xrun trace",
    "Records and reads Perfetto traces.",
    "To trace a script of xrun's own: xrun --trace FILE SCRIPT"
  )
  parser:command_target "action"

  local summary = parser:command("summary", "Print calls, bytes, time and bandwidth, and name the straggler.")
  summary:flag("--json", "Print JSON.")
  summary:argument("file", "Traces to add up; - is standard input."):args "+"

  local record = parser:command("record", "Trace an unmodified program that uses NCCL 2.27 or newer.")
  record:option("-o --output", "The trace to write."):argname("FILE"):count(1)
  record:argument("command", "The program and its arguments, after --."):args "+"

  local recover = parser:command("recover", "Write FILE from the FILE.parts of a job that was killed whole.")
  recover:argument("file", "The trace that the job was to write.")
  return parser
end

return {
  summary = "Trace any NCCL program, or summarise a trace",
  on_ranks = false,
  ---@param args string[]
  ---@return integer status
  main = function(args)
    local options = make_parser():parse(args)
    return actions[options.action](options)
  end,
}
