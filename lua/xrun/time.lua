-- xr.time: the seconds that one call takes, on the slowest rank, as the median of interleaved samples.
local check = require "xrun.check"
local machine = require "xrun.bench.machine"
local sampler = require "xrun.bench.sampler"
local statistics = require "xrun.bench.statistics"
local table_text = require "xrun.util.table_text"
local units = require "xrun.bench.units"
local variants_of = require "xrun.bench.variants"
local xr = require "xrun"

---@class xrun.TimeOptions
---@field eager boolean? true times a loop by the host's clock; false a graph; nil a graph if it can
---@field iterations integer? calls in one sample; by default a millisecond's worth, or more if they differ
---@field repeats integer? samples; by default as many as fit the budget
---@field warmup integer? untimed calls before the first sample: 1, or `rotate`
---@field budget number? seconds to spend on each variant's samples: 0.1
---@field rotate integer? how many buffers the function cycles through; the default iterations are a multiple
---@field comm xrun.Communicator|false? the ranks that time together: the world, or false for this rank alone

---@class xrun.Timing: xrun.Summary
---@field name string?
---@field samples number[] seconds per call on the slowest rank, in the order taken
---@field iterations integer calls in each sample
---@field mode "graph"|"eager"
---@field path string? how the latest collective or GEMM had run, after the warm-up
---@field label string? "CPU" or "shared GPU"
local Timing = {}

---@return string
function Timing:__tostring()
  local notes = { self.mode == "graph" and "graph replay" or "eager" }
  notes[#notes + 1] = self.path and "path " .. self.path
  notes[#notes + 1] = self.label
  local spread = ("min %s, p99 %s"):format(units.time(self.min), units.time(self.p99))
  local counts = ("%d samples of %d calls"):format(#self.samples, self.iterations)
  return ("%s (%s; %s; %s)"):format(units.time(self.median), spread, counts, table.concat(notes, ", "))
end

---The timings of several variants, by position and by name.
---@class xrun.Timings: { [integer|string]: xrun.Timing }
local Timings = {}

---@return string
function Timings:__tostring()
  local rows = {}
  for i, timing in ipairs(self) do
    rows[i] = { timing.name, tostring(timing) }
  end
  return table_text.render(rows)
end

local OPTIONS = check.keys { "eager", "iterations", "repeats", "warmup", "budget", "rotate", "comm" }
local MIN_REPEATS, MAX_REPEATS = 5, 200

---@param options xrun.TimeOptions?
---@return xrun.TimeOptions
local function check_options(options)
  local given = check.options(options, OPTIONS, "xr.time")
  check.boolean(given.eager, "eager")
  local checked = {
    eager = given.eager,
    budget = check.number(given.budget or 0.1, "budget", 0),
    comm = sampler.check_comm(given.comm) or false,
  }
  for name, least in pairs { iterations = 1, repeats = 1, rotate = 1, warmup = 0 } do
    checked[name] = given[name] ~= nil and check.integer(given[name], name, least, check.MAX_INT32) or nil
  end
  return checked
end

---@param samplers xrun.bench.Sampler[]
---@param options xrun.TimeOptions
---@return integer repeats the same on every rank, since the estimates are
local function plan_repeats(samplers, options)
  local round, left = 0, 0
  for _, one in ipairs(samplers) do
    round = round + one.cost
    left = left + math.max(options.budget - one.spent, options.budget / 2) -- a busy machine needs samples
  end
  local affordable = math.floor(left / round)
  return math.max(MIN_REPEATS, math.min(affordable, MAX_REPEATS))
end

---@param variants xrun.Variant[]
---@param options xrun.TimeOptions
---@return xrun.Timings? timings nil if a variant has to be timed eagerly
local function measure(variants, options)
  local team, samplers, taken = sampler.team(options.comm or nil), {}, {}
  for i, variant in ipairs(variants) do
    samplers[i], taken[i] = sampler.new(variant, team, options), {}
    if not samplers[i] then
      return nil
    end
  end

  -- Each round starts one variant later, so that none always runs in the wake of the same other.
  for round = 1, options.repeats or plan_repeats(samplers, options) do
    for step = 1, #samplers do
      local i = (round + step - 2) % #samplers + 1
      taken[i][round] = samplers[i].sample()
    end
  end

  local timings = setmetatable({}, Timings)
  for i, variant in ipairs(variants) do
    local samples = statistics.slowest(team.share(taken[i]))
    local timing = setmetatable(statistics.summarize(samples), Timing) --[[@as xrun.Timing]]
    timing.name, timing.samples, timing.label = variant.name, samples, machine.label()
    timing.iterations, timing.path = samplers[i].iterations, samplers[i].path
    timing.mode = options.eager and "eager" or "graph"
    timings[i], timings[variant.name or i] = timing, timing
  end
  return timings
end

---Collective. The function is given the number of the call, from 1 in each sample. It runs in a scope.
---@param work fun(iteration: integer)|xrun.Variants
---@param options xrun.TimeOptions?
---@return xrun.Timing|xrun.Timings timing for variants, a table of timings
return function(work, options)
  local variants, checked = variants_of(work, "the argument of xr.time"), check_options(options)
  local timings = xr.scope(measure, variants, checked)
  if not timings then
    checked.eager = true
    timings = xr.scope(measure, variants, checked)
  end
  return variants[1].name and timings or timings[1]
end
