-- Reads JSON results: nccl-tests', and those of xrun's benchmarks and sweeps.
local catalog = require "xrun.bench.catalog"
local json = require "xrun.util.json"
local statistics = require "xrun.bench.statistics"

local NEWEST_FORMAT = require("xrun.bench.output").FORMAT_VERSION

---@param value any
---@return table fields empty for anything that is not a JSON object or list
local function fields_of(value)
  return type(value) == "table" and value or {}
end

---@param value any
---@return number? amount finite and not negative
local function amount(value)
  local number = tonumber(value)
  return number and number >= 0 and number < 2 ^ 63 and number or nil
end

---@param value any
---@return string?
local function name(value)
  return type(value) == "string" and value ~= "" and value:gsub("%c", "?") or nil
end

---@param list any
---@param skipped integer?
---@param of_median boolean
---@return number? standard_error of the samples' median or mean
local function standard_error(list, skipped, of_median)
  local samples = {}
  for i, sample in ipairs(fields_of(list)) do
    samples[#samples + 1] = i > (skipped or 0) and amount(sample) or nil
  end
  if #samples < 2 then
    return nil
  end
  return of_median and statistics.median_error(samples)
    or statistics.summarize(samples).stdev / math.sqrt(#samples - 1)
end

---@param record table
---@param placement string
---@return xrun.bench.Result?
local function read_result(record, placement)
  local result, samples = fields_of(record[placement]), fields_of(record[placement .. "_per_iter"])
  local us = amount(result.time) or amount(result.cpu_time)
  if not us then
    return nil
  end
  local skipped, is_median = amount(samples.skipped_iterations), record.statistic == "median"
  return {
    us = us,
    error_us = standard_error(samples.times_us, skipped, is_median),
    wrong = amount(result.nwrong),
    alg_bw = amount(result.alg_bw),
    bus_bw = amount(result.bus_bw),
  }
end

---@param record table
---@return xrun.bench.Row
local function collective_row(record)
  return {
    size = amount(record.size),
    type = name(record.type),
    redop = name(record.redop),
    root = amount(record.root) or tonumber(record.root) == -1 and -1 or nil,
    variant = name(record.experiment_name),
    is_cpu_time = fields_of(record.out_of_place).cpu_time ~= nil,
    out_of_place = read_result(record, "out_of_place"),
    in_place = read_result(record, "in_place"),
  }
end

---@param record table
---@return xrun.bench.Row row whose size is that of the output
local function gemm_row(record)
  local m, n, k, us = amount(record.m), amount(record.n), amount(record.k), amount(record.fused_us)
  if not (m and n and k and us) then
    return {}
  end
  local error_us = standard_error(record.fused_samples_us, 0, true)
  return {
    size = amount(2 * m * n),
    type = name(record.input),
    shape = ("%dx%dx%d"):format(m, n, k),
    variant = record.config_given == true and name(record.config_name) or nil,
    out_of_place = { us = us, error_us = error_us, wrong = record.correct == false and 1 or 0 },
  }
end

---@param document table
---@return integer? ranks in the first rank's group
local function count_ranks(document)
  local config, own = fields_of(document.config), fields_of(document.xrun)
  local devices, count = fields_of(config.devices), 0
  for _, device in ipairs(devices) do
    count = count + (fields_of(device).group == fields_of(devices[1]).group and 1 or 0)
  end
  -- nccl-tests lists one device for each process.
  local listed = count * (amount(config.ngpus) or 1) * (amount(config.nthreads) or 1)
  local ranks = amount(own.group_ranks) or amount(own.ranks) or listed
  return ranks >= 1 and ranks or nil
end

---nccl-tests prints an infinite bandwidth as C does, and Python saves such values in its own words.
---@param text string
---@return string
local function without_infinities(text)
  for _, word in ipairs { "inf", "Infinity", "NaN" } do
    text = text:gsub('(":%s?)%-?' .. word .. "%f[%s,}]", "%1null")
  end
  return text
end

---@param text string
---@return xrun.bench.Results? results
---@return string? problem
return function(text)
  local document, problem = json.decode(without_infinities(text))
  if problem then
    return nil, "it is not valid JSON: " .. problem
  end
  document = fields_of(document)
  local own = fields_of(document.xrun)
  if (amount(own.version) or 0) > NEWEST_FORMAT then
    return nil,
      ("it has format version %g, and this xrun reads up to %d"):format(amount(own.version), NEWEST_FORMAT)
  elseif type(document.results) ~= "table" then
    return nil, 'it is JSON, but has no "results" list as `xrun bench -J` and nccl-tests write'
  end

  local collective = catalog.find(name(fields_of(document.args)[1]) or "")
  local benchmark, ranks = name(own.benchmark) or collective and collective.name, count_ranks(document)
  local results = { rows = {}, unreadable = {}, unit = "result" }
  for i, record in ipairs(document.results) do
    local row = (benchmark == "gemm_allreduce" and gemm_row or collective_row)(fields_of(record))
    row.benchmark, row.ranks = benchmark, ranks
    if row.size and (row.out_of_place or row.in_place) then
      results.rows[#results.rows + 1] = row
    else
      results.unreadable[#results.unreadable + 1] = i
    end
  end
  return results
end
