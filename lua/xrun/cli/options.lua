-- The options that come before the script or subcommand.
local catalog = require "xrun.cli.catalog"
local host = require "xrun.cli.host"
local new_parser = require "xrun.cli.parser"

---@class xrun.cli.Options
---@field ranks? integer
---@field backend "auto"|"cuda"|"host" once the ranks have started, the backend that was chosen
---@field timeout? number seconds, 0 for no limit
---@field bind "auto"|"none"
---@field nccl? string
---@field trace? string
---@field no_check? boolean
---@field check_lines? boolean
---@field report_leaks? boolean
---@field tag? boolean
---@field inject? string the faults of every --inject, comma-separated
---@field eval string[]
---@field interactive? boolean
---@field given string[] the long names of those on the command line

local USAGE = [[
Usage: xrun [OPTIONS] SCRIPT [ARGS...]     run a script on every rank (- reads it from stdin)
       xrun [OPTIONS] -e CHUNK [ARGS...]   run a line of Lua on every rank
       xrun [OPTIONS]                      open a prompt over all ranks
       xrun [OPTIONS] COMMAND [ARGS...]    see 'xrun COMMAND --help']]

local MOST_RANKS = host.launcher and 4096 or 64
local BACKENDS = { auto = true, cuda = true, host = true }

---@param text string
---@return integer?, string?
local function to_ranks(text)
  local count = text:match("^%d+$") and tonumber(text)
  if not count or count < 1 or count > MOST_RANKS then
    return nil, ("-n takes a number of ranks from 1 to %d, not '%s'"):format(MOST_RANKS, text)
  end
  return count
end

---@param text string
---@return number?, string?
local function to_seconds(text)
  local seconds = tonumber(text)
  if not (seconds and seconds >= 0 and seconds <= 1e9) then
    return nil, ("--timeout takes a number of seconds, or 0 for no limit, not '%s'"):format(text)
  end
  return seconds
end

---@param parser table
local function show_help(parser)
  local lines = { "Commands:" }
  for _, name in ipairs(catalog.names()) do
    lines[#lines + 1] = ("   %-22s%s"):format(name, catalog.find(name).summary)
  end
  print(parser:epilog(table.concat(lines, "\n")):get_help())
  os.exit(0)
end

local function show_version()
  print("xrun " .. host.version)
  os.exit(0)
end

---@return table parser
---@return table<string, string|false> valued for each spelling, the long name if it takes a value
local function build_parser()
  local parser = new_parser("xrun", "Runs Lua scripts that arrange GPU collectives, one process per rank.")
  parser:usage(USAGE):add_help {
    action = function()
      show_help(parser)
    end,
  }
  local valued = {}
  local function option(names, value, description)
    for name in names:gmatch("%S+") do
      valued[name] = names:match("%S+$")
    end
    return parser:option(names, description):argname(value)
  end
  local function flag(names, description)
    for name in names:gmatch("%S+") do
      valued[name] = false
    end
    return parser:flag(names, description)
  end

  option("-n --ranks", "N", "Number of ranks. Default: one per GPU, or 2 on the host backend."):convert(
    to_ranks
  )
  option("-e --eval", "CHUNK", "Run CHUNK instead of a script. May be repeated."):count("*")
  flag("-i --interactive", "Open the prompt after the script.")
  option("--backend", "NAME", "auto, cuda or host. Default: XRUN_BACKEND, or auto.")
  option("--timeout", "SECONDS", "Longest wait for another rank; 0 is no limit. Default: 60."):convert(
    to_seconds
  )
  option("--bind", "MODE", "auto puts each rank near its GPU; none leaves it alone. Default: auto."):choices {
    "auto",
    "none",
  }
  option("--nccl", "PATH", "The NCCL library to load. Default: XRUN_NCCL, or the system's.")
  option("--trace", "FILE", "Record every rank's calls in FILE.")
  option("--inject", "FAULT", "Fail a step: POINT:rank=R[:nth=N]. May be repeated."):count("*")
  flag("--no-check", "Do not compare the ranks' calls, or look for races.")
  flag("--check-lines", "Record every call's script line, for errors.")
  flag("--report-leaks", "At exit, list what was never closed.")
  flag("--tag", "Prefix each line of output with its rank.")
  flag("--version", "Show the version and exit."):action(show_version)
  return parser, valued
end

--- Options end at the first other word, which argparse cannot express. Values may start with a dash.
---@param argv string[]
---@param valued table<string, string|false>
---@return string[] words the options, each value joined to its name
---@return integer rest the index of the first word after them
local function leading_options(argv, valued)
  local words, index = {}, 1
  while argv[index] and argv[index]:match("^%-.") do
    local word = argv[index]
    index = index + 1
    if word == "--" then
      break
    elseif valued[word] and argv[index] then
      word, index = valued[word] .. "=" .. argv[index], index + 1
    end
    words[#words + 1] = word
  end
  return words, index
end

---@param parser table
---@param list string[]
---@return any faults as one checked string
local function join_faults(parser, list)
  local faults = table.concat(list, ",")
  if require("xrun.native").xrun_inject(nil, faults) ~= 0 then
    parser:error("--inject: " .. require("xrun.errors").last().message)
  end
  return faults
end

local options = { to_seconds = to_seconds }

---@param word string such as "--backend"
---@return boolean
function options.has(word)
  return select(2, build_parser())[word] ~= nil
end

--- Exits with status 2 on bad usage.
---@param argv string[]
---@return xrun.cli.Options
---@return integer rest the index in `argv` of the script or subcommand
function options.parse(argv)
  local parser, valued = build_parser()
  local words, rest = leading_options(argv, valued)
  local parsed = parser:parse(words)
  local given = {}
  for key, value in pairs(parsed) do
    if type(value) ~= "table" or value[1] then
      given[#given + 1] = "--" .. key:gsub("_", "-")
    end
  end
  table.sort(given)
  parsed.given = given
  local from_environment = os.getenv("XRUN_BACKEND")
  local source = parsed.backend and "--backend" or "XRUN_BACKEND"
  parsed.backend = parsed.backend or from_environment ~= "" and from_environment or "auto"
  if not BACKENDS[parsed.backend] then
    parser:error(("%s must be auto, cuda or host, not '%s'"):format(source, parsed.backend))
  end
  parsed.bind = parsed.bind or "auto"
  parsed.inject = parsed.inject[1] and join_faults(parser, parsed.inject)
  return parsed, rest
end

return options
