-- The table of variants: algorithms and buffers interleaved under graph replay, perhaps beside compute.
local collective_options = require "xrun.bench.collective.options"
local errors = require "xrun.errors"
local json = require "xrun.util.json"
local json_writer = require "xrun.bench.collective.json_writer"
local sweep_report = require "xrun.bench.sweep_report"
local trial = require "xrun.bench.collective.trial"
local units = require "xrun.bench.units"
local xr = require "xrun"

local SLOTS = 64
local MATMUL, BESIDE_MATMUL = "matmul", "+matmul"

---@class xrun.bench.Compute
---@field alone fun()
---@field beside fun(run: fun(iteration: integer)): fun(iteration: integer)

---@param shape integer[] M, N and K
---@return xrun.bench.Compute
local function make_compute(shape)
  local m, n, k = unpack(shape)
  local a, b = xr.tensor("bf16", { m, k }):random(1), xr.tensor("bf16", { n, k }):random(2)
  local out, side, fork, join = xr.tensor("bf16", { m, n }), xr.stream(), xr.event(), xr.event()
  local function beside(run)
    return function(iteration)
      side:wait(fork:record())
      run(iteration)
      xr.matmul(a, b, { out = out, stream = side })
      xr.default_stream:wait(join:record { stream = side })
    end
  end
  return {
    alone = function()
      xr.matmul(a, b, { out = out })
    end,
    beside = beside,
  }
end

---Collective over the world.
---@param run fun(iteration: integer)
---@param world xrun.Communicator
---@return string? reason why some rank cannot run the variant at this size
local function find_obstacle(run, world)
  local ran, failure = xpcall(run, errors.keep_traceback, 1)
  if not ran and not (errors.is_error(failure) and failure.kind == "unsupported") then
    error(failure, 0)
  end
  for _, reason in ipairs(world:share(not ran and failure.message)) do
    if reason then
      return reason
    end
  end
  return nil
end

---@param options xrun.bench.Options
---@return xrun.TimeOptions
local function time_options(options)
  return {
    eager = false,
    budget = options.budget,
    iterations = options.given.iters and options.iters,
    repeats = options.cudagraph > 0 and options.cudagraph or nil,
    warmup = options.warmup_iters,
  }
end

---@param timings xrun.Timings
---@param name string
---@return number share of the shorter of collective and matmul that running them together hides
local function hidden_share(timings, name)
  local alone, compute, both = timings[name].p50, timings[MATMUL].p50, timings[name .. BESIDE_MATMUL].p50
  return (alone + compute - both) / math.min(alone, compute)
end

---Checks a variant, and keeps its timings as records.
---@param cell xrun.bench.Trial
---@param timings xrun.Timings
---@param notes string[] gains what the row's numbers do not tell
local function conclude(cell, timings, notes)
  local session, name = cell.series.session, cell.variant.name
  local timing, overlapped, wrong = timings[name], timings[name .. BESIDE_MATMUL], cell:check(true)
  for _, one in ipairs { timing, overlapped } do
    local record = sweep_report.record(one, cell.size, cell.moved, session.bus_factor)
    if one == timing then
      record.out_of_place.nwrong = json.or_null(wrong)
    else
      record.matmul_us, record.hidden = timings[MATMUL].p50 * 1e6, hidden_share(timings, name)
      local share = record.hidden > 0 and ("%.0f%%"):format(100 * record.hidden) or "none"
      notes[#notes + 1] = ("%s: %s hidden"):format(name, share)
    end
    session:keep(json_writer.identify(record, cell))
  end
  if xr.backend() == "cuda" and timing.path ~= cell.variant.algo then
    notes[#notes + 1] = ("%s ran %s"):format(name, timing.path)
  end
  notes[#notes + 1] = (wrong or 0) > 0 and ("%s: %d WRONG"):format(name, wrong) or nil
end

---@param series xrun.bench.Series
---@param bytes integer
---@param compute xrun.bench.Compute?
---@return xrun.SweepRow
local function measure_row(series, bytes, compute)
  local session, work, cells, obstacle = series.session, {}, {}, nil
  for _, variant in ipairs(session.variants) do
    local cell = trial.new(series, variant, bytes)
    local run = cell:rotation(SLOTS)
    obstacle = find_obstacle(run, session.world)
    if not obstacle then
      cells[#cells + 1], work[#work + 1] = cell, { variant.name, run }
      work[#work + 1] = compute and { variant.name .. BESIDE_MATMUL, compute.beside(run) }
    end
  end
  if #cells == 0 then
    errors.raise("unsupported", "%s", obstacle)
  end
  work[#work + 1] = compute and { MATMUL, compute.alone }

  local timings, notes = xr.time(work, time_options(session.options)), {}
  for _, cell in ipairs(cells) do
    conclude(cell, timings, notes)
  end
  local note = notes[1] and table.concat(notes, "; ")
  return { size = cells[1].size, moved = cells[1].moved, timings = timings, note = note }
end

---@param series xrun.bench.Series
---@param compute xrun.bench.Compute?
---@return xrun.Sweep
local function run_series(series, compute)
  local session, columns, rivals = series.session, {}, {}
  local options, console = session.options, session.console
  for i, variant in ipairs(session.variants) do
    columns[#columns + 1], rivals[i] = variant.name, variant.name
    columns[#columns + 1] = compute and variant.name .. BESIDE_MATMUL
  end
  columns[#columns + 1] = compute and MATMUL

  local sweep = sweep_report.new(session.collective.name, session.bus_factor, columns)
  sweep.moves_nothing = MATMUL
  local sizes =
    collective_options.sizes(options.minbytes, options.maxbytes, options.stepfactor, options.stepbytes)
  local buffers = table.concat(options.buffers, " and ")
  console:line(
    ("# %s%s, out of place, on %s buffers"):format(sweep.name, session:series_suffix(series, true), buffers)
  )
  for i, bytes in ipairs(sizes) do
    console:progress(i - 1, #sizes, units.size(bytes))
    console:line(sweep:add(measure_row(series, bytes, compute)))
  end
  console:line(sweep:finish(rivals))
  return sweep
end

---@param session xrun.bench.Session
---@return xrun.Crossover[] crossovers of every series, each with its `type`, `redop` and `root`
return function(session)
  local compute, crossovers = session.options.overlap and make_compute(session.options.overlap), {}
  session:each_series(function(series)
    local sweep = run_series(series, compute)
    for _, curve in ipairs(sweep:curves(session:series_suffix(series))) do
      session.curves[#session.curves + 1] = curve
    end
    for _, crossover in ipairs(sweep.crossovers) do
      crossovers[#crossovers + 1] = json_writer.name_series(crossover, series)
    end
  end)
  return crossovers
end
