-- What `xrun compare` prints.
local comparison = require "xrun.bench.results.comparison"
local json = require "xrun.util.json"
local table_text = require "xrun.util.table_text"
local units = require "xrun.bench.units"

local report = {}

local FORMAT_VERSION = 1
local MAX_LISTED = 8
local VERDICTS = { regressed = "REGRESSED", wrong = "WRONG", noise = "within noise", improved = "improved" }

---@class xrun.bench.Comparing
---@field old xrun.bench.Results
---@field new xrun.bench.Results
---@field tolerance number
---@field result xrun.bench.Comparison

---@param value number?
---@return string
local function decimals(value)
  return value and ("%.2f"):format(value) or "-"
end

---@param row xrun.bench.Row
---@param keys string[]
---@return string[]
local function identity(row, keys)
  local cells = {}
  for i, key in ipairs(keys) do
    cells[i] = key == "size" and ("%d"):format(row.size) or tostring(row[key] or "-")
  end
  return cells
end

---@param cells string[] gains three
---@param change xrun.bench.Change?
local function add_change(cells, change)
  local noise = change and change.noise > 0 and (" +-%.2f"):format(change.noise) or ""
  cells[#cells + 1] = decimals(change and change.old_us)
  cells[#cells + 1] = decimals(change and change.new_us)
  cells[#cells + 1] = change and ("%.3f"):format(change.ratio) .. noise or "-"
end

---@param pair xrun.bench.Pair
---@return string
local function verdict_text(pair)
  local first = pair.out_of_place and VERDICTS[pair.out_of_place.verdict]
  local second = pair.in_place and VERDICTS[pair.in_place.verdict]
  if not second or first == second then
    return first or ""
  end
  return (first and first .. ", " or "") .. second .. " in place"
end

---@param result xrun.bench.Comparison
---@param rates xrun.bench.Rates
---@return string table
---@return number[] factors of busbw, once each
local function render_pairs(result, rates)
  local rows, factors, seen, has_in_place = {}, {}, {}, false
  for _, pair in ipairs(result.pairs) do
    has_in_place = has_in_place or pair.in_place ~= nil
  end
  for i, pair in ipairs(result.pairs) do
    local cells = identity(pair.new, result.keys)
    local algbw, busbw, factor = rates(pair.new, (pair.out_of_place or pair.in_place).new_us)
    add_change(cells, pair.out_of_place)
    cells[#cells + 1], cells[#cells + 2] = decimals(algbw), decimals(busbw)
    if has_in_place then
      add_change(cells, pair.in_place)
    end
    cells[#cells + 1] = verdict_text(pair)
    rows[i] = cells
    if factor and not seen[factor] then
      factors[#factors + 1], seen[factor] = factor, true
    end
  end

  local header = { unpack(result.keys) }
  for _, title in ipairs { "old us", "new us", "new/old", "new algbw", "new busbw" } do
    header[#header + 1] = title
  end
  for _, title in ipairs(has_in_place and { "in place: old", "new", "new/old" } or {}) do
    header[#header + 1] = title
  end
  return table_text.render(rows, { header = header, align = ("r"):rep(#header) }), factors
end

---@param rows xrun.bench.Row[]
---@param keys string[]
---@return string text names the first few
function report.list_rows(rows, keys)
  local names = {}
  for i = 1, math.min(#rows, MAX_LISTED) do
    names[i] = table.concat(identity(rows[i], keys), " ")
  end
  return table.concat(names, ", ")
    .. (#rows > MAX_LISTED and (" and %d more"):format(#rows - MAX_LISTED) or "")
end

---@param comparing xrun.bench.Comparing
---@return string
function report.text(comparing)
  local result = comparing.result
  local rendered, factors = render_pairs(result, comparison.rates(comparing.new.rows))
  local lines = { rendered, "" }
  for _, factor in ipairs(factors) do
    lines[#lines + 1] = ("In GB/s, %s."):format(units.bus_note(factor))
  end
  for _, side in ipairs { "old", "new" } do
    local alone = result["only_" .. side]
    lines[#lines + 1] = alone[1]
      and ("Only in the %s file: %s."):format(side, report.list_rows(alone, result.keys))
  end
  local counts = result.regressions > 0 and ("%d of %d rows"):format(result.regressions, #result.pairs)
  lines[#lines + 1] = ("%s regressed by more than %g%%."):format(
    counts or ("None of %d rows"):format(#result.pairs),
    100 * comparing.tolerance
  )
  return table.concat(lines, "\n")
end

---@param row xrun.bench.Row
---@return table
local function identity_record(row)
  local record = { size = row.size }
  for _, key in ipairs(comparison.LABELS) do
    record[key] = row[key]
  end
  return json.object(record, { "size", "type", "old_us", "new_us", "ratio" })
end

---@param record table
---@param change xrun.bench.Change?
---@return table record
local function with_change(record, change)
  for _, key in ipairs { "old_us", "new_us", "ratio", "noise", "verdict" } do
    record[key] = json.or_null(change and change[key])
  end
  return record
end

---@param comparing xrun.bench.Comparing
---@return string
function report.json(comparing)
  local result = comparing.result
  local rates = { old = comparison.rates(comparing.old.rows), new = comparison.rates(comparing.new.rows) }
  local document = { version = FORMAT_VERSION, rows = {}, only_old = {}, only_new = {} }
  document.max_regress, document.regressed = comparing.tolerance, result.regressions > 0
  for i, pair in ipairs(result.pairs) do
    local record = with_change(identity_record(pair.new), pair.out_of_place)
    record.in_place, record.regressed =
      pair.in_place and with_change({}, pair.in_place) or json.null, pair.regressed
    for side, rate in pairs(pair.out_of_place and rates or {}) do
      record[side .. "_algbw"], record[side .. "_busbw"], record[side .. "_bus_factor"] =
        rate(pair[side], record[side .. "_us"])
    end
    document.rows[i] = record
  end
  for _, key in ipairs { "only_old", "only_new" } do
    for i, row in ipairs(result[key]) do
      document[key][i] = identity_record(row)
    end
  end
  return json.encode(document)
end

return report
