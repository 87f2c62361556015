-- Matches the rows of two result files, and judges each pair.
local catalog = require "xrun.bench.catalog"
local statistics = require "xrun.bench.statistics"

local comparison = {}

---What tells rows apart, beside their size.
comparison.LABELS = { "type", "shape", "benchmark", "redop", "root", "variant", "ranks" }

local PLACEMENTS = { "out_of_place", "in_place" }
local STANDARD_ERRORS = 2
local MIN_REPEATS_FOR_NOISE = 3

---@class xrun.bench.Change
---@field old_us number
---@field new_us number
---@field ratio number new over old
---@field noise number the part of the ratio that the samples' spread can explain
---@field verdict "wrong"|"regressed"|"noise"|"improved"|nil

---@class xrun.bench.Pair
---@field old xrun.bench.Row
---@field new xrun.bench.Row
---@field out_of_place xrun.bench.Change?
---@field in_place xrun.bench.Change?
---@field regressed boolean

---@class xrun.bench.Comparison
---@field pairs xrun.bench.Pair[] in the old file's order
---@field only_old xrun.bench.Row[]
---@field only_new xrun.bench.Row[]
---@field keys string[] what the rows were matched by
---@field regressions integer

---@param rows xrun.bench.Row[]
---@param key string
---@return boolean everywhere whether every row has the field
---@return boolean varies
local function survey(rows, key)
  local everywhere, varies = true, false
  for _, row in ipairs(rows) do
    everywhere, varies = everywhere and row[key] ~= nil, varies or row[key] ~= rows[1][key]
  end
  return everywhere, varies
end

---Size always has to match. The other fields do where both files give them, or where one file needs them to
---tell its rows apart. A variant or a rank count may differ between the files: that is what they compare.
---@param old xrun.bench.Row[]
---@param new xrun.bench.Row[]
---@return string[]
local function choose_keys(old, new)
  local keys = { "size" }
  for _, key in ipairs(comparison.LABELS) do
    local old_has, old_varies = survey(old, key)
    local new_has, new_varies = survey(new, key)
    local must_agree = old_has and new_has and (key == "type" or key == "shape" or key == "benchmark")
    keys[#keys + 1] = (must_agree or old_varies or new_varies) and key or nil
  end
  return keys
end

---@param rows xrun.bench.Row[]
---@param keys string[]
---@return table<string, xrun.bench.Row[]> groups by identity
---@return string[] identities in order
local function group(rows, keys)
  local groups, order = {}, {}
  for _, row in ipairs(rows) do
    local parts = {}
    for i, key in ipairs(keys) do
      parts[i] = tostring(row[key])
    end
    local identity = table.concat(parts, "\n")
    if not groups[identity] then
      order[#order + 1], groups[identity] = identity, {}
    end
    table.insert(groups[identity], row)
  end
  return groups, order
end

---Repeated rows, from -N or from several runs in one log, are samples of one result.
---@param rows xrun.bench.Row[]
---@param placement string
---@return xrun.bench.Result?
local function merge(rows, placement)
  local times, errors, wrong = {}, {}, 0
  for _, row in ipairs(rows) do
    local result = row[placement]
    if result then
      times[#times + 1], errors[#times + 1], wrong =
        result.us, result.error_us or 0, wrong + (result.wrong or 0)
    end
  end
  if #times == 0 then
    return nil
  end
  local error_us = #times >= MIN_REPEATS_FOR_NOISE and statistics.median_error(times)
    or statistics.median(errors)
  return { us = statistics.median(times), error_us = error_us, wrong = wrong }
end

---@param old xrun.bench.Result
---@param new xrun.bench.Result
---@param tolerance number
---@param is_empty boolean a row of no bytes, whose time means nothing
---@return xrun.bench.Change
local function judge(old, new, tolerance, is_empty)
  local change =
    { old_us = old.us, new_us = new.us, ratio = old.us == new.us and 1 or new.us / old.us, noise = 0 }
  if old.us > 0 then
    change.noise = STANDARD_ERRORS * math.sqrt(old.error_us ^ 2 + new.error_us ^ 2) / old.us
  end
  -- Rounding must not turn exactly the tolerance into more than it.
  local beyond = math.abs(change.ratio - 1) - tolerance - 1e-9
  if new.wrong > 0 then
    change.verdict = "wrong"
  elseif beyond > 0 and old.us > 0 and not is_empty then
    change.verdict = beyond <= change.noise and "noise" or change.ratio > 1 and "regressed" or "improved"
  end
  return change
end

---@param old xrun.bench.Row[]
---@param new xrun.bench.Row[]
---@param tolerance number
---@return xrun.bench.Pair? pair nil if the rows have no half in common
local function pair_up(old, new, tolerance)
  local changes, regressed = {}, false
  for _, placement in ipairs(PLACEMENTS) do
    local before, after = merge(old, placement), merge(new, placement)
    if before and after then
      local change = judge(before, after, tolerance, old[1].size == 0)
      changes[placement] = change
      regressed = regressed or change.verdict == "regressed" or change.verdict == "wrong"
    end
  end
  if next(changes) == nil then
    return nil
  end
  local out_of_place, in_place = changes.out_of_place, changes.in_place
  return {
    old = old[1],
    new = new[1],
    out_of_place = out_of_place,
    in_place = in_place,
    regressed = regressed,
  }
end

---@param old xrun.bench.Row[]
---@param new xrun.bench.Row[]
---@param tolerance number the slowdown to allow, such as 0.05
---@return xrun.bench.Comparison
function comparison.compare(old, new, tolerance)
  local keys = choose_keys(old, new)
  local result = { pairs = {}, only_old = {}, only_new = {}, keys = keys, regressions = 0 }
  local before, old_order = group(old, keys)
  local after, new_order = group(new, keys)
  local matched = {}
  for _, identity in ipairs(old_order) do
    local pair = after[identity] and pair_up(before[identity], after[identity], tolerance)
    if pair then
      result.pairs[#result.pairs + 1], matched[identity] = pair, true
      result.regressions = result.regressions + (pair.regressed and 1 or 0)
    else
      table.insert(result.only_old, before[identity][1])
    end
  end
  for _, identity in ipairs(new_order) do
    result.only_new[#result.only_new + 1] = not matched[identity] and after[identity][1] or nil
  end
  return result
end

---A log that does not name its collective still shows the factor, in its largest row.
---@param rows xrun.bench.Row[]
---@return xrun.bench.Collective? collective one with that factor
local function infer_collective(rows)
  local best, ranks = { alg_bw = 0 }, nil
  for _, row in ipairs(rows) do
    local result = row.out_of_place or {}
    if result.bus_bw and (result.alg_bw or 0) > best.alg_bw and result.alg_bw < math.huge then
      best, ranks = result, row.ranks
    end
  end
  if not ranks then
    return nil
  end
  for _, collective in ipairs(catalog.collectives) do
    if math.abs(collective.bus_factor(ranks) * best.alg_bw - best.bus_bw) <= 0.015 + 0.001 * best.bus_bw then
      return collective
    end
  end
  return nil
end

---@alias xrun.bench.Rates fun(row: xrun.bench.Row, us: number): number?, number?, number?

---Bandwidths are computed again from size and time, not copied.
---@param rows xrun.bench.Row[] one file's
---@return xrun.bench.Rates rates gives algbw and busbw in GB/s and their factor, as far as they are known
function comparison.rates(rows)
  local inferred = infer_collective(rows)
  return function(row, us)
    if us == 0 or row.shape or row.is_cpu_time then
      return nil
    end
    local collective = row.benchmark and catalog.find(row.benchmark) or inferred
    if not (collective and row.ranks) then
      return row.size / us / 1e3
    end
    local algbw = row.size * (collective.moved_share and collective.moved_share(row.ranks) or 1) / us / 1e3
    local factor = collective.bus_factor(row.ranks)
    return algbw, algbw * factor, factor
  end
end

return comparison
