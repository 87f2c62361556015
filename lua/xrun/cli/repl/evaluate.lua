-- Runs one chunk of the prompt on this rank, and turns what came of it into text.
local context = require "xrun.context"
local ending = require "xrun.cli.ending"
local host = require "xrun.cli.host"
local inspect = require "xrun.cli.inspect"
local recovery = require "xrun.cli.recovery"
local script = require "xrun.cli.script"

local evaluate = { environment = script.prelude() }

local REFUSAL = "this call is collective, so it cannot run on some ranks alone: leave out the @"

---@class xrun.cli.Answer
---@field values string?
---@field failure string?
---@field disturbed boolean? the ranks may need a reset
---@field job_interrupted boolean?

-- Of the ranks that run a chunk, one shows help.
local shows_help = host.rank == 0

---@param topic any
local function help(topic)
  if shows_help then
    print(require "xrun.cli.repl.help"(topic, evaluate.environment))
  end
end

if rawget(_G, "help") == nil then
  rawset(_G, "help", help)
end

---@param ... any
---@return string?
local function show(...)
  local texts = {}
  for index = 1, select("#", ...) do
    texts[index] = inspect((select(index, ...)))
  end
  return texts[1] and table.concat(texts, "\t")
end

---@param outcome xrun.cli.Outcome
---@return string
local function describe_failure(outcome)
  local kind = ending.kind_of(outcome.value)
  if kind == "interrupted" then
    return "interrupted"
  end
  -- An expression's call is a tail call, so error() blames this file for it.
  local text = ending.describe(outcome.value):gsub("^stdin:1: ", ""):gsub("^xrun/cli/%S+ ", "")
  text = kind and text or "error: " .. text
  -- A traceback tells something only if the error came from a file.
  local frames = ending.frames(outcome)
  for _, frame in ipairs(frames) do
    if frame:match("%.lua:%d+:") and not frame:match("^xrun/") then
      return text .. "\n  " .. table.concat(frames, "\n  ")
    end
  end
  return text
end

---@param chunk function
---@return xrun.cli.Answer
function evaluate.run(chunk)
  local outcome = ending.protect(function()
    return show(chunk())
  end)
  if host.stopping() then
    ending.exit(1, nil, true)
  end
  host.end_line()
  local job_interrupted = outcome.job_interrupted
    or not outcome.ok and not outcome.cancelled and ending.kind_of(outcome.value) == "interrupted"
  return {
    values = outcome.ok and outcome.value or nil,
    failure = not outcome.ok and describe_failure(outcome) or nil,
    disturbed = outcome.cancelled or job_interrupted or not outcome.ok and recovery.has_failed(),
    job_interrupted = job_interrupted,
  }
end

---@param request xrun.cli.Request
---@return xrun.cli.Answer
function evaluate.request(request)
  if not request.chosen[host.rank] then
    return {}
  end
  local chunk = setfenv(assert(loadstring(assert(request.code), "=stdin")), evaluate.environment)
  -- Ctrl-C cannot stop a compiled loop.
  jit.off(chunk, true)
  shows_help = host.rank == request.first
  context.refuse_collectives(request.count < host.size and REFUSAL or nil)
  local answer = evaluate.run(chunk)
  context.refuse_collectives(nil)
  return answer
end

return evaluate
