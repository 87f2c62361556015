-- Pairs up the rows of two sides, and judges each pair.
local catalog = require "xrun.bench.catalog"
local folders = require "xrun.bench.results.folders"
local matching = require "xrun.bench.results.matching"
local noise = require "xrun.bench.results.noise"
local sorted_keys = require "xrun.util.sorted_keys"
local statistics = require "xrun.bench.statistics"
local struct_list = require "xrun.bench.results.struct_list"

local comparison = {}

comparison.VERDICTS = { "wrong", "regressed", "noise", "improved" }
local WRONG, REGRESSED, NOISE, IMPROVED = 1, 2, 3, 4

-- Three runs say little about one row's noise, so a row counts as no quieter than its neighbours in size.
local NEIGHBOURS = 8

-- Filled in anew for each half of a row, since a million pairs would keep the collector busy.
local OLD_ESTIMATE = { us = 0, count = 0, error = 0, below = 0, above = 0 }
local NEW_ESTIMATE = { us = 0, count = 0, error = 0, below = 0, above = 0 }

---@class xrun.bench.Change
---@field is_given boolean
---@field has_estimate boolean
---@field verdict integer an index of VERDICTS, or 0
---@field old_us number
---@field new_us number
---@field error number
---@field ceiling number
---@field noise number the part of the ratio that chance can explain

---@class xrun.bench.Pair
---@field size integer
---@field old integer the series
---@field new integer
---@field halves table<integer, xrun.bench.Change> 0 is out of place, and 1 in place

local new_pairs = struct_list [[struct {
  double size;
  int32_t old, new;
  struct {
    double old_us, new_us;
    float error, ceiling, noise;
    bool is_given, has_estimate;
    uint8_t verdict;
  } halves[2];
}]]

---@class xrun.bench.Comparison
---@field old xrun.bench.Collection
---@field new xrun.bench.Collection
---@field tolerance number
---@field old_identities string[] by series; equal ones are pooled, and match
---@field new_identities string[]
---@field keys string[] what tells the series apart
---@field file_key string? the one among them that keeps a folder's files apart
---@field pairs xrun.bench.StructList of xrun.bench.Pair, in the old side's order
---@field only_old xrun.bench.Row[] also those of which NEW lacks a half, or one of NEW's runs the whole
---@field only_new xrun.bench.Row[]
---@field regressions integer
---@field unestimated integer pairs with no estimate of noise
---@field failures string[] of the new runs
---@field conditions xrun.bench.Difference[] those that make the runs unlike
---@field details xrun.bench.Difference[]
---@field settings xrun.bench.Difference[]?

---The series of one identity.
---@class xrun.bench.Group
---@field firsts table<integer, integer> the first row of each size
---@field files table<integer, true>
---@field runs integer

---Chains the rows that measure the same thing.
---@param side xrun.bench.Collection
---@param identities string[]
---@return table<string, xrun.bench.Group>
local function group_rows(side, identities)
  local groups = {}
  for i, series in ipairs(side.series) do
    local group = groups[identities[i]] or { firsts = {}, files = {}, runs = 0 }
    group.runs, group.files[series.file] = group.runs + (group.files[series.file] and 0 or 1), true
    groups[identities[i]] = group
  end
  for i = side.rows.count, 1, -1 do
    local row = side.rows:at(i)
    if row.series > 0 then
      local firsts = groups[identities[row.series]].firsts
      row.next, firsts[row.size] = firsts[row.size] or 0, i
    end
  end
  return groups
end

---Repeats within one run share its luck, so where there are several runs, each counts once.
---@param estimate xrun.bench.Estimate is filled in
---@param side xrun.bench.Collection
---@param first integer
---@param index integer of the half
---@return integer runs that have this half
---@return boolean is_wrong
local function estimate_repeats(estimate, side, first, index)
  local by_run, repeats, errors, file, is_wrong = {}, {}, {}, nil, false
  while first > 0 do
    local row = side.rows:at(first)
    local half, its_file = row.halves[index], side.series[row.series].file
    if half.is_given then
      if file and its_file ~= file then
        by_run[#by_run + 1], repeats = statistics.median(repeats), {}
      end
      repeats[#repeats + 1], errors[#errors + 1] = half.us, half.has_samples and half.error or nil
      file, is_wrong = its_file, is_wrong or half.is_wrong
    end
    first = row.next
  end
  by_run[#by_run + 1] = statistics.median(repeats)
  local times = by_run[2] and by_run or repeats
  estimate.us, estimate.error, estimate.below, estimate.above = noise.from_repeats(times)
  estimate.count = #times
  if errors[1] then
    estimate.error = math.max(estimate.error, statistics.median(errors) / math.sqrt(#times))
  end
  return #by_run, is_wrong
end

---@param side xrun.bench.Collection
---@param at integer
---@param index integer
---@return integer first from there on in its chain, the first row that has this half; or 0
local function find_half(side, at, index)
  while at > 0 and not side.rows:at(at).halves[index].is_given do
    at = side.rows:at(at).next
  end
  return at
end

---@param estimate xrun.bench.Estimate is filled in
---@param side xrun.bench.Collection
---@param first integer
---@param index integer of the half
---@return integer runs that have this half
---@return boolean is_wrong
local function estimate_half(estimate, side, first, index)
  first = find_half(side, first, index)
  if first == 0 then
    return 0, false
  elseif find_half(side, side.rows:at(first).next, index) > 0 then
    return estimate_repeats(estimate, side, first, index)
  end
  local half = side.rows:at(first).halves[index]
  estimate.us, estimate.count, estimate.error = half.us, 1, half.has_samples and half.error or nil
  estimate.below, estimate.above = half.below, half.above
  return 1, half.is_wrong
end

---Adds a pair, unless the sides have no half in common.
---@param result xrun.bench.Comparison
---@param row xrun.bench.Row the first of its size on the old side
---@param old xrun.bench.Group
---@param new xrun.bench.Group
---@return boolean is_complete
local function pair_up(result, row, old, new)
  local old_first, new_first = old.firsts[row.size], new.firsts[row.size]
  local pair, is_complete = result.pairs:add(), true
  pair.size, pair.old, pair.new = row.size, row.series, result.new.rows:at(new_first).series
  local before, after = OLD_ESTIMATE, NEW_ESTIMATE
  for index = 0, 1 do
    local old_runs = estimate_half(before, result.old, old_first, index)
    local new_runs, is_wrong = estimate_half(after, result.new, new_first, index)
    if old_runs > 0 and (new_runs == 0 or old_runs == old.runs and new_runs < new.runs) then
      is_complete = false
    end
    if old_runs > 0 and new_runs > 0 then
      local change, error, is_slower = pair.halves[index], noise.error(before, after), after.us > before.us
      change.is_given, change.old_us, change.new_us = true, before.us, after.us
      change.has_estimate, change.error, change.verdict = error ~= nil, error or 0, is_wrong and WRONG or 0
      change.ceiling =
        noise.ceiling(is_slower and before or after, is_slower and after or before, result.tolerance)
    end
  end
  if not (pair.halves[0].is_given or pair.halves[1].is_given) then
    result.pairs:truncate(result.pairs.count - 1)
  end
  return is_complete
end

---@param change xrun.bench.Change
---@return number new over old
function comparison.ratio(change)
  return change.old_us == change.new_us and 1 or change.new_us / change.old_us
end

---@param change xrun.bench.Change
---@return boolean
function comparison.is_failure(change)
  return change.verdict == WRONG or change.verdict == REGRESSED
end

---@param pair xrun.bench.Pair
---@return boolean
function comparison.has_regressed(pair)
  return comparison.is_failure(pair.halves[0]) or comparison.is_failure(pair.halves[1])
end

---@param change xrun.bench.Change
---@param tolerance number
---@return integer verdict
local function judge(change, tolerance)
  local ratio = comparison.ratio(change)
  -- Rounding must not turn exactly the tolerance into more than it.
  if math.abs(ratio - 1) <= tolerance + 1e-9 or change.old_us == 0 or change.new_us == 0 then
    return 0
  elseif math.max(ratio, 1 / ratio) - 1 <= tolerance + change.noise then
    return NOISE
  end
  return ratio > 1 and REGRESSED or IMPROVED
end

---@param result xrun.bench.Comparison
---@param first integer
---@param last integer
---@param multiple number
local function judge_neighbours(result, first, last, multiple)
  local errors = {}
  for i = first, last do
    for index = 0, 1 do
      local change = result.pairs:at(i).halves[index]
      errors[#errors + 1] = change.has_estimate and result.pairs:at(i).size > 0 and change.error or nil
    end
  end
  local usual = errors[1] and statistics.median(errors) or 0
  for i = first, last do
    local pair = result.pairs:at(i)
    for index = 0, 1 do
      local change = pair.halves[index]
      if change.has_estimate then
        change.noise = math.min(multiple * math.max(change.error, usual), change.ceiling)
      end
      -- The time of a row of no bytes means nothing.
      if change.is_given and change.verdict ~= WRONG and pair.size > 0 then
        change.verdict = judge(change, result.tolerance)
      end
    end
    local has_estimate = pair.halves[0].has_estimate or pair.halves[1].has_estimate or pair.size == 0
    result.unestimated = result.unestimated + (has_estimate and 0 or 1)
    result.regressions = result.regressions + (comparison.has_regressed(pair) and 1 or 0)
  end
end

---@param result xrun.bench.Comparison
local function judge_all(result)
  local pairs, halves, first = result.pairs, 0, 1
  for _, pair in pairs:each() do
    halves = halves + (pair.halves[0].is_given and pair.halves[1].is_given and 2 or 1)
  end
  for i = 1, pairs.count do
    local starts_again = i < pairs.count and pairs:at(i + 1).size < pairs:at(i).size
    if i == pairs.count or i - first + 1 == NEIGHBOURS or starts_again then
      judge_neighbours(result, first, i, noise.multiple(halves))
      first = i + 1
    end
  end
end

---@param old xrun.bench.Collection
---@param new xrun.bench.Collection
---@return string[]
local function list_failures(old, new)
  local failures = { unpack(new.failures) }
  if new.failure_count > #failures then
    failures[#failures + 1] = ("and %d more"):format(new.failure_count - #failures)
  end
  for _, kind in ipairs(sorted_keys(new.doubts)) do
    failures[#failures + 1] = old.doubts[kind] == nil and new.doubts[kind] or nil
  end
  return failures
end

---@param old xrun.bench.Collection
---@param new xrun.bench.Collection
---@param tolerance number
---@param file_key string? see `matching.identities`
---@return xrun.bench.Comparison
local function compare_by(old, new, tolerance, file_key)
  local old_identities, new_identities, keys = matching.identities(old.series, new.series, file_key)
  local before, after = group_rows(old, old_identities), group_rows(new, new_identities)
  ---@type xrun.bench.Comparison
  local result = {
    old = old,
    new = new,
    tolerance = tolerance,
    old_identities = old_identities,
    new_identities = new_identities,
    keys = keys,
    file_key = file_key,
    pairs = new_pairs(),
    only_old = {},
    only_new = {},
    regressions = 0,
    unestimated = 0,
    failures = list_failures(old, new),
    conditions = matching.differences(old.series, new.series, matching.CONDITIONS),
    details = matching.differences(old.series, new.series, matching.DETAILS),
    settings = matching.settings(old.series, new.series),
  }
  for i, row in old.rows:each() do
    local own, other = before[old_identities[row.series]], after[old_identities[row.series]]
    if own and own.firsts[row.size] == i then
      local is_complete = other and other.firsts[row.size] and pair_up(result, row, own, other)
      result.only_old[#result.only_old + 1] = not is_complete and row or nil
    end
  end
  for i, row in new.rows:each() do
    local own, other = after[new_identities[row.series]], before[new_identities[row.series]]
    if own and own.firsts[row.size] == i and not (other and other.firsts[row.size]) then
      result.only_new[#result.only_new + 1] = row
    end
  end
  judge_all(result)
  return result
end

---A folder's files are pooled as repeats, unless comparing them by name shows that they are not.
---@param old xrun.bench.Collection
---@param new xrun.bench.Collection
---@param tolerance number the slowdown to allow, such as 0.05
---@return xrun.bench.Comparison
function comparison.compare(old, new, tolerance)
  local result = compare_by(old, new, tolerance)
  for _, key in ipairs(matching.FILE_KEYS) do
    if matching.pools(old.series, result.old_identities, key) then
      local by_name = compare_by(old, new, tolerance, key)
      result = folders.differ(by_name, result.old_identities) and by_name or result
    end
  end
  return result
end

---A log that does not name its collective still shows the factor, in its fastest row.
---@param series xrun.bench.ResultSeries
---@return xrun.bench.Collective?
local function find_collective(series)
  local named = series.benchmark and catalog.find(series.benchmark)
  for _, collective in ipairs(not named and series.alg_bw > 0 and catalog.collectives or {}) do
    local expected = collective.bus_factor(series.ranks) * series.alg_bw
    if math.abs(expected - series.bus_bw) <= 0.015 + 0.001 * series.bus_bw then
      return collective
    end
  end
  return named
end

---Bandwidths are computed again from size and time, not copied.
---@param series xrun.bench.ResultSeries
---@return number? share of a row's size that algbw counts; nil where bandwidth means nothing
---@return number? factor busbw over algbw, if it is known
function comparison.bandwidth_rule(series)
  if series.shape or series.clock == "CPU" then
    return nil
  end
  local collective = series.ranks and find_collective(series)
  if not collective then
    return 1
  end
  return collective.moved_share and collective.moved_share(series.ranks) or 1,
    collective.bus_factor(series.ranks)
end

return comparison
