-- The program's entry point: reads the command line, starts the ranks, and runs a subcommand or a script.
require("jit").off() -- until the program runs: the loops of start-up end before compiling them would pay
require "xrun.luajit_faults"

local catalog = require "xrun.cli.catalog"
local ending = require "xrun.cli.ending"
local host = require "xrun.cli.host"
local refuse = require("xrun.cli.message").refuse
local script = require "xrun.cli.script"

local HOST_RANKS = 2

---@param count integer?
---@return integer size
local function join_launcher(count)
  local size = host.join()
  if count and count ~= size then
    local remedy = "leave out -n, or set XRUN_LAUNCHER=none for a job in each process"
    refuse(2, "%d ranks were asked for, but the launcher has started %d: %s", count, size, remedy)
  end
  return size
end

--- Settles the backend, and forks or joins the launcher's job. Returns in each rank.
---@param count integer?
local function start_ranks(count)
  local options, gpus = host.options, 0
  if options.backend ~= "host" then
    local found, problem = host.count_gpus(options.backend == "cuda")
    if not found then
      error(("%s\nTo run on the CPU instead, use --backend host."):format(problem), 0)
    end
    gpus = found
    options.backend = gpus > 0 and "cuda" or "host"
  end
  count = host.launcher and join_launcher(count) or count or gpus > 0 and gpus or HOST_RANKS
  for rank in (options.inject or ""):gmatch("rank=(%d+)") do
    if tonumber(rank) >= count then
      refuse(2, "--inject names rank %s, but the ranks are 0 to %d", rank, count - 1)
    end
  end
  host.start(count)
end

---@param name string
---@param command xrun.cli.Command
---@param args string[]
local function run_command(name, command, args)
  for _, option in ipairs(host.options.given) do
    -- Like XRUN_BACKEND, --backend may be set once for every command.
    local applies = command.on_ranks or option == "--backend" or (command.takes or {})[option]
    if not applies or option == "--interactive" then
      refuse(2, "%s does not apply to 'xrun %s': leave it out", option, name)
    end
  end
  local count = command.ranks and command.ranks(args)
  if command.on_ranks then
    start_ranks(count or host.options.ranks)
  else
    host.start(nil)
  end
  ending.run(function()
    return command.main(args)
  end, name)
end

---@param chunks function[]
---@param args string[]
local function run_chunks(chunks, args)
  local function run_all()
    if script.needs_world_first(host.options.eval) then
      require("xrun").world()
    end
    for index = 1, #chunks do
      chunks[index](unpack(args)) -- a variable would lend the chunk its name in tracebacks
    end
  end
  local opens_prompt = host.options.interactive or not chunks[1]
  if opens_prompt and host.launcher then
    refuse(2, "the prompt needs xrun's own launcher, not mpirun, srun or torchrun: give a script or -e CHUNK")
  end
  require "xrun" -- before the fork, so that the ranks do not each load it
  start_ranks(host.options.ranks)
  if opens_prompt then
    ending.run(function()
      return require("xrun.cli.repl").run(chunks[1] and run_all)
    end)
  else
    ending.run(run_all)
  end
end

--- Sets `arg` as the stock interpreter does: the script at 0, and what came before it below.
---@param argv string[]
---@param first integer the index of the first argument
---@return string[] args
local function set_arguments(argv, first)
  local all, args = {}, {}
  for index = 0, #argv do
    all[index - first + 1] = argv[index]
    args[#args + 1] = index >= first and argv[index] or nil
  end
  rawset(_G, "arg", all)
  return args
end

---@param argv string[] with the program at 0
local function main(argv)
  local options, rest = require("xrun.cli.options").parse(argv)
  host.options = options
  local target = not options.eval[1] and argv[rest] or nil
  local args = set_arguments(argv, target and rest + 1 or rest)
  local command = target and catalog.find(target)
  if target and command then
    return run_command(target, command, args)
  end
  if target == "-" and host.launcher then
    refuse(2, "mpirun, srun and torchrun do not give every rank the standard input: name the script's file")
  end
  local chunks = { target and script.load(target) }
  for index, text in ipairs(options.eval) do
    chunks[index] = script.from_text(text)
  end
  run_chunks(chunks, args)
end

--- Only what fails before the ranks start comes back here.
---@param argv string[]
return function(argv)
  if host.launcher then
    rawset(os, "exit", host.refuse)
  end
  local failure = select(2, pcall(main, argv)) --[[@as xrun.Error]]
  local kind = ending.kind_of(failure)
  local status = (kind == "argument" or kind == "file") and 2 or 1
  refuse(status, "%s", kind and failure.message or ending.describe(failure))
end
