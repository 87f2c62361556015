-- nccl-tests' JSON layout, quirks included: booleans and the root are strings. `env` is left out.
local catalog = require "xrun.bench.catalog"
local json = require "xrun.util.json"
local log_writer = require "xrun.bench.collective.log_writer"
local machine = require "xrun.bench.machine"
local output = require "xrun.bench.output"
local xr = require "xrun"

local json_writer = {}

local NCCL_TESTS_LAYOUT_VERSION = 3
local DOCUMENT_ORDER = { "version", "xrun", "start_time", "args", "nccl_version", "config", "results" }
local ROW_ORDER = { "size", "count", "type", "redop", "root", "out_of_place", "in_place" }

---Collective.
---@param session xrun.bench.Session
---@return table[] devices one for each rank
function json_writer.devices(session)
  local info = xr.info()
  return session.world:share {
    rank = session.world.rank,
    group = session.color,
    pid = machine.pid(),
    hostname = machine.hostname(),
    device = info.device,
    device_hex = info.bus_id:match "^[^.]+" or "0000:00:00",
    device_info = machine.device_name(),
  }
end

---Adds the keys that name a series.
---@param record table
---@param series xrun.bench.Series
---@return table record
function json_writer.name_series(record, series)
  record.type = catalog.type_names[series.dtype]
  record.redop = series.op or series.session.collective.redop or "none"
  record.root = ("%6d"):format(series.root)
  return json.object(record, ROW_ORDER)
end

---Adds the keys that name a row.
---@param record table
---@param trial xrun.bench.Trial
---@return table record
function json_writer.identify(record, trial)
  record.size, record.count = trial.size, trial.layout.count
  return json_writer.name_series(record, trial.series)
end

---@param options xrun.bench.Options
---@param devices table[]
---@return table
local function config(options, devices)
  -- nccl-tests lists one device for each of its processes, so readers multiply by -g and -t.
  local listed = {}
  for i = 1, #devices, options.ngpus * options.nthreads do
    listed[#listed + 1] = devices[i]
  end
  return {
    nthreads = options.nthreads,
    ngpus = options.ngpus,
    minimum_bytes = options.minbytes,
    maximum_bytes = options.maxbytes,
    step_factor = options.stepfactor > 1 and options.stepfactor or nil,
    step_bytes = options.stepfactor == 1 and options.stepbytes or nil,
    warmup_iters = options.warmup_iters,
    iterations = options.iters,
    aggregated_iterations = options.agg_iters,
    validation = options.check,
    graph = options.cudagraph,
    blocking_collectives = tostring(options.blocking > 0),
    per_iter_timing = tostring(options.per_iter_timing == 1),
    per_iter_skip = options.per_iter_skip,
    parallel_init = tostring(options.parallel_init == 1),
    devices = listed,
  }
end

---@param session xrun.bench.Session
---@param run { args: string[], start_time: integer, devices: table[], crossovers: table[]? }
---@return string
function json_writer.document(session, run)
  local options, mean, enough = session.options, session:mean_bandwidth()
  local own = output.record(session.collective.name)
  own.bus_factor, own.group_ranks = session.bus_factor, session.comm.size
  own.algo = xr.backend() == "cuda" and options.algo or json.null
  own.buffers, own.notes, own.crossovers = options.buffers, session.notes, run.crossovers
  own.devices = run.devices
  local document = {
    version = NCCL_TESTS_LAYOUT_VERSION,
    xrun = own,
    start_time = os.date(log_writer.TIME_FORMAT, run.start_time),
    end_time = os.date(log_writer.TIME_FORMAT),
    args = { session.collective.name .. "_perf", unpack(run.args) },
    nccl_version = xr.info().nccl_version,
    config = config(options, run.devices),
    results = session.records,
    out_of_bounds = { count = session.failed_checks, okay = tostring(session.failed_checks == 0) },
    average_bus_bandwidth = { bandwidth = mean, okay = enough == nil and "unchecked" or tostring(enough) },
    errors = {},
  }
  return json.encode(json.object(document, DOCUMENT_ORDER)) .. "\n"
end

return json_writer
