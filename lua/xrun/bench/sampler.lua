-- Takes one variant's samples for xr.time: it warms up, sizes a sample, and then loops or replays a graph.
local check = require "xrun.check"
local errors = require "xrun.errors"
local graph_info = require("xrun.graph").info
local statistics = require "xrun.bench.statistics"
local xr = require "xrun"

local sampler = {}

-- Long enough to hide a graph's launch and the timers' resolution.
local SAMPLE_SECONDS = 1e-3
local MAX_GRAPH_CALLS, MAX_EAGER_CALLS = 200, 100000
local PROBE_GROWTH, RETRIES, LONGEST_HICCUP = 8, 2, 0.02
-- A function that takes this much longer than its graph does its work on the host, where no graph sees it.
local HOST_WORK_RATIO = 100
-- What Lua may take to make one call into the library, which a graph is meant to leave out. Someone who
-- insists on a graph is refused only for much more.
local CALL_SECONDS, INSISTED_CALL_SECONDS = 5e-6, 100e-6
-- And what a capture may take besides, which matters when it has few calls.
local INSISTED_CAPTURE_SECONDS = 1e-3
-- Other time between the calls has to be less than this share of the graph's, in one of a few captures.
local OMITTED_SHARE, CAPTURES = 0.03, 4
-- In a script's first timing, LuaJIT compiles for milliseconds in each of those, so short ones get more.
local MOST_CAPTURES, PATIENCE_SECONDS = 20, 0.1
-- The search for uneven calls: its share of the budget, what makes a call slow, and how often it has to be.
local SURVEY_SHARE, SLOW_RATIO, SLOW_SECONDS, CONFIRMATIONS = 0.2, 1.25, 5e-6, 3

---The ranks that time together.
---@class xrun.bench.Team
---@field share fun(value: any): any[]
---@field barrier fun()
---@field align fun() queues a point that the ranks' default streams pass together

---@param option any the value of a `comm` option
---@return xrun.Communicator? comm the world by default; nil for this rank alone
function sampler.check_comm(option)
  if option and not (type(option) == "table" and option.share) then
    check.refuse(option, "comm", "a communicator, or false")
  end
  return option == nil and xr.world() or option or nil
end

---@param comm xrun.Communicator? nil for this rank alone
---@return xrun.bench.Team
function sampler.team(comm)
  if not comm or comm.size == 1 then
    local function nothing() end
    return {
      share = function(value)
        return { value }
      end,
      barrier = nothing,
      align = nothing,
    }
  end
  local token
  return {
    share = function(value)
      return comm:share(value)
    end,
    barrier = function()
      comm:barrier()
    end,
    align = function()
      token = token or xr.tensor("f32", 1)
      comm:all_reduce(token)
    end,
  }
end

---@param run fun(iteration: integer)
---@param calls integer
local function call(run, calls)
  for iteration = 1, calls do
    run(iteration)
  end
end

---@param run fun(iteration: integer)
---@param calls integer
---@param team xrun.bench.Team
---@return number seconds for all the calls, by this rank's clock
local function time_loop(run, calls, team)
  xr.sync()
  team.barrier()
  local start = xr.now()
  call(run, calls)
  xr.sync()
  return xr.now() - start
end

---@param team xrun.bench.Team
---@param seconds number
---@return number seconds the most that any rank gives, and never 0
local function slowest(team, seconds)
  for _, theirs in ipairs(team.share(seconds)) do
    seconds = math.max(seconds, theirs, 1e-9)
  end
  return seconds
end

---@param run fun(iteration: integer)
---@param team xrun.bench.Team
---@param most integer calls that a probe may make
---@return number seconds a rough time per call, the same on every rank
---@return integer calls over which that is the mean
local function estimate(run, team, most)
  local calls = 1
  while true do
    local seconds = slowest(team, time_loop(run, calls, team))
    -- One hiccup would end the search early, and leave samples too short to hide a graph's launch.
    for _ = 1, RETRIES do
      if seconds >= SAMPLE_SECONDS / 4 and seconds < LONGEST_HICCUP then
        seconds = math.min(seconds, slowest(team, time_loop(run, calls, team)))
      end
    end
    if seconds >= SAMPLE_SECONDS / 4 or calls * PROBE_GROWTH > most then
      return seconds / calls, calls
    end
    calls = calls * PROBE_GROWTH
  end
end

---@param run fun(iteration: integer)
---@param calls integer
---@param team xrun.bench.Team
---@return number[] seconds of each call with its queued work, on the slowest rank
---@return number total
local function time_each(run, calls, team)
  local times, total = {}, 0
  team.barrier()
  for iteration = 1, calls do
    local start = xr.now()
    run(iteration)
    xr.sync()
    times[iteration] = xr.now() - start
    total = total + times[iteration]
  end
  return statistics.slowest(team.share(times)), slowest(team, total)
end

---@param times number[] of successive calls
---@return { iteration: integer, extra: number }[]? slow nil if they add too little to matter
local function slow_calls(times)
  local usual, slow, extra = statistics.quartiles(times), {}, 0
  for iteration, seconds in ipairs(times) do
    if seconds > SLOW_RATIO * usual + SLOW_SECONDS then
      slow[#slow + 1], extra = { iteration = iteration, extra = seconds - usual }, extra + seconds - usual
    end
  end
  return extra > OMITTED_SHARE * usual * #times and slow or nil
end

---@param slow { iteration: integer, extra: number }[]
---@return integer period the distance at which the most extra time recurs, so that jitter counts for little
local function period_of(slow)
  local recurring, best = { 0 }, 1
  for i, first in ipairs(slow) do
    for j = i + 1, math.min(i + MAX_GRAPH_CALLS, #slow) do
      local distance = slow[j].iteration - first.iteration
      recurring[distance] = (recurring[distance] or 0) + math.min(first.extra, slow[j].extra)
      best = recurring[distance] > recurring[best] and distance or best
    end
  end
  return best
end

---Looks for calls that do more than the others, which a short sample would leave out.
---@param run fun(iteration: integer)
---@param calls integer how many to look at
---@param team xrun.bench.Team
---@return number spent seconds, the same on every rank
---@return integer? calls that a sample needs, in whole periods; nil if the calls are alike
---@return number? per_call their mean
local function survey(run, calls, team)
  local times, spent = time_each(run, calls, team)
  local slow, least, total = slow_calls(times), {}, 0
  if not slow then
    return spent
  end
  -- Unlike noise, the function's own work returns at the same calls. Whole periods make that so even if it
  -- counts the calls itself.
  calls = calls - calls % period_of(slow)
  for _ = 1, CONFIRMATIONS do
    times, total = time_each(run, calls, team)
    spent = spent + total
    for iteration, seconds in ipairs(times) do
      least[iteration] = math.min(least[iteration] or seconds, seconds)
    end
    if not slow_calls(least) then
      return spent
    end
  end
  return spent, calls, total / calls
end

---@param graph xrun.Graph
---@param team xrun.bench.Team
---@return fun(): number seconds for one launch, by the device's clock
local function replayer(graph, team)
  local start, stop = xr.event(), xr.event()
  local is_queued = xr.backend() ~= "host"
  return function()
    -- An untimed launch keeps the GPU busy while the host queues the rest, and refills its caches.
    if is_queued then
      graph:launch()
      team.align()
    else
      team.barrier()
    end
    start:record()
    graph:launch()
    return start:elapsed(stop:record())
  end
end

---@param run fun(iteration: integer)
---@param calls integer
---@param insisted boolean
---@return xrun.Graph? graph nil if a graph cannot stand for the function
local function try_capture(run, calls, insisted)
  local captured, result = xpcall(xr.graph, errors.keep_traceback, call, run, calls)
  if captured then
    return (insisted or not graph_info(result).may_omit_work) and result or nil
  end
  -- The same calls have just worked outside a capture, so an `argument` error is the capture's refusal.
  if insisted or not (errors.is_error(result) and (result --[[@as any]]).kind == "argument") then
    error(result, 0)
  end
  return nil
end

---@param run fun(iteration: integer)
---@param calls integer
---@param team xrun.bench.Team
---@param per_call number the estimate from eager calls
---@param insisted boolean
---@return (fun(): number)? replay nil, on every rank, if a graph cannot stand for the function on some rank
local function try_replayer(run, calls, team, per_call, insisted)
  local allowance, least_omitted = insisted and INSISTED_CALL_SECONDS or CALL_SECONDS, math.huge
  for tries = 1, MOST_CAPTURES do
    local start = xr.now()
    local graph = try_capture(run, calls, insisted)
    local host_seconds = slowest(team, graph and math.min(xr.now() - start, per_call * calls) or math.huge)
    if not graph or host_seconds == math.huge then
      return nil
    end
    local replay, info = replayer(graph, team), graph_info(graph)
    least_omitted = math.min(least_omitted, info.outside_seconds - allowance * info.calls)
    local omitted = slowest(team, least_omitted)
    if insisted and omitted <= INSISTED_CAPTURE_SECONDS then
      return replay
    end
    -- One replay that is held up could make an empty graph look like the function.
    local graph_seconds = slowest(team, math.min(replay(), replay()))
    if omitted < OMITTED_SHARE * graph_seconds then
      return (insisted or host_seconds < HOST_WORK_RATIO * graph_seconds) and replay or nil
    end
    graph:close()
    if tries >= CAPTURES and tries * (omitted + graph_seconds) > PATIENCE_SECONDS then
      break
    end
  end
  if insisted then
    errors.raise("argument", "a graph would leave out the function's work on the host: drop `eager = false`")
  end
  return nil
end

---@class xrun.bench.Sampler
---@field iterations integer calls in one sample
---@field cost number roughly the seconds that taking a sample needs, the same on every rank
---@field spent number seconds of the budget that are gone, the same on every rank
---@field path string?
---@field sample fun(): number seconds per call on this rank

---Collective over the team. The caller's scope closes what it opens.
---@param variant xrun.Variant
---@param team xrun.bench.Team
---@param options xrun.TimeOptions
---@return xrun.bench.Sampler? sampler nil if `eager` is nil and the variant needs it
function sampler.new(variant, team, options)
  local run, rotate, eager = variant.run, variant.rotate or options.rotate or 1, options.eager
  call(run, options.warmup or rotate)

  local most = options.iterations or eager and MAX_EAGER_CALLS or MAX_GRAPH_CALLS
  local is_settled = options.iterations and options.repeats and eager ~= nil
  local per_call, probed, spent = 0, 0, 0
  if not is_settled then
    per_call, probed = estimate(run, team, most)
  end
  local calls = options.iterations or math.ceil(math.min(SAMPLE_SECONDS / per_call, most) / rotate) * rotate
  local affordable = math.floor(math.min(SURVEY_SHARE * options.budget / per_call, MAX_GRAPH_CALLS))
  if not options.iterations and math.max(probed, affordable) > calls then
    local needed, mean
    spent, needed, mean = survey(run, math.max(probed, affordable), team)
    calls, per_call = needed and math.ceil(needed / rotate) * rotate or calls, mean or per_call
  end
  local path, replay = xr.last_path(), nil
  if not eager then
    replay = try_replayer(run, calls, team, per_call, eager == false)
    if not replay then
      return nil
    end
  end
  return {
    iterations = calls,
    cost = per_call * calls * (replay and xr.backend() ~= "host" and 2 or 1),
    spent = spent,
    path = path,
    sample = function()
      return (replay and replay() or time_loop(run, calls, team)) / calls
    end,
  }
end

return sampler
