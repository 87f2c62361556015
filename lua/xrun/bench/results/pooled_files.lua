-- What pooling a folder's files would hide: a file that NEW lacks, and one that the median outvotes.
local noise = require "xrun.bench.results.noise"
local size = require "xrun.size"
local sorted_keys = require "xrun.util.sorted_keys"
local statistics = require "xrun.bench.statistics"
local text_util = require "xrun.util.text"

local pooled_files = {}

---@class xrun.bench.Finding
---@field text string
---@field fails boolean otherwise it is a warning

---@param side xrun.bench.Collection
---@return table<string, xrun.bench.Table> by_name a table of each file in its folder
local function list_files(side)
  local files = {}
  for _, series in ipairs(side.series) do
    if series.file_name then
      files[series.file_name] = series.table
    end
  end
  return files
end

---@param name string
---@return string key by which "n9" sorts before "n10"
local function in_counting_order(name)
  return (name:gsub("%d+", function(digits)
    return ("0"):rep(20 - #digits) .. digits
  end))
end

---Names show a loss only where the sides use the same ones. A count that ends early may be fewer repeats.
---@param result xrun.bench.Comparison
---@return xrun.bench.Finding[]
function pooled_files.find_lost(result)
  local old, new, findings = list_files(result.old), list_files(result.new), {}
  local old_families, lasts, renumbered, shares_name, has_other_family = {}, {}, {}, false, false
  for _, file in pairs(old) do
    old_families[file.file_family] = true
  end
  for name, file in pairs(new) do
    local family, key = assert(file.file_family), in_counting_order(name)
    lasts[family] = key > (lasts[family] or "") and key or lasts[family]
    renumbered[family] = renumbered[family] or not old[name]
    shares_name = shares_name or old[name] ~= nil
    has_other_family = has_other_family or not old_families[family]
  end
  for _, name in ipairs((shares_name or next(new) and not has_other_family) and sorted_keys(old) or {}) do
    local family = old[name].file_family
    if not new[name] and not renumbered[family] then
      local text = ("NEW has no file like %s"):format(text_util.printable(old[name].path))
      local ends_earlier = lasts[family] and in_counting_order(name) > lasts[family]
      findings[#findings + 1] = { text = text, fails = not ends_earlier }
    end
  end
  return findings
end

-- So many neighbouring sizes must be slow, since single rows are disturbed all the time.
local STRETCH = 3

---A table of one file.
---@class xrun.bench.Pace
---@field file xrun.bench.Table
---@field ratio number the median one to OLD's pooled times
---@field curves table<string, table<integer, number>> quartiles, by identity and half, and by size

---@param side xrun.bench.Collection
---@param pools string[] identities by series
---@param pooled table<string, table<integer, xrun.bench.Pair>> by identity and size
---@param is_old boolean its upper quartiles are taken, and NEW's lower ones
---@return table<string, xrun.bench.Pace[]> by_pool the fastest first
local function rank_tables(side, pools, pooled, is_old)
  local found, by_pool = {}, {}
  for _, row in side.rows:each() do
    local pool = pools[row.series]
    local pair = row.size > 0 and pooled[pool] and pooled[pool][row.size]
    for index = 0, 1 do
      local half, usual = row.halves[index], pair and pair.halves[index].old_us or 0
      if half.us > 0 and usual > 0 then
        local file = side.series[row.series].table
        local quartile = half.us * (1 + (is_old and half.above or -half.below))
        found[file] = found[file] or { pool = pool, ratios = {}, curves = {} }
        table.insert(found[file].ratios, half.us / usual)
        local curve = found[file].curves[pool .. index] or {}
        found[file].curves[pool .. index] = curve
        curve[row.size] = math.min(curve[row.size] or math.huge, quartile)
      end
    end
  end
  for file, own in pairs(found) do
    by_pool[own.pool] = by_pool[own.pool] or {}
    local pace = { file = file, ratio = statistics.median(own.ratios), curves = own.curves }
    table.insert(by_pool[own.pool], pace)
  end
  for _, paces in pairs(by_pool) do
    table.sort(paces, function(a, b)
      return a.ratio < b.ratio or a.ratio == b.ratio and a.file.path < b.file.path
    end)
  end
  return by_pool
end

---@param paces xrun.bench.Pace[]
---@return table<string, table<integer, number>> ceilings the highest of their curves
local function find_ceilings(paces)
  local ceilings = {}
  for _, pace in ipairs(paces) do
    for key, curve in pairs(pace.curves) do
      ceilings[key] = ceilings[key] or {}
      for bytes, us in pairs(curve) do
        ceilings[key][bytes] = math.max(ceilings[key][bytes] or 0, us)
      end
    end
  end
  return ceilings
end

---@param pace xrun.bench.Pace
---@param ceilings table<string, table<integer, number>>
---@param clear number
---@return string? text of the longest stretch of sizes at which it is clearly above the ceilings
local function find_stretch(pace, ceilings, clear)
  local longest, text = STRETCH - 1, nil
  for _, key in ipairs(sorted_keys(pace.curves)) do
    local sizes, length, least = sorted_keys(pace.curves[key]), 0, math.huge
    for i, bytes in ipairs(sizes) do
      local ratio = pace.curves[key][bytes] / (ceilings[key] and ceilings[key][bytes] or math.huge)
      length, least = ratio > clear and length + 1 or 0, ratio > clear and math.min(least, ratio) or math.huge
      if length > longest then
        local range = ("from %s to %s"):format(size.format(sizes[i - length + 1]), size.format(bytes))
        longest, text = length, ("at least %.2f times as long as before, %s"):format(least, range)
      end
    end
  end
  return text
end

---@param old xrun.bench.Pace[]
---@param new xrun.bench.Pace[]
---@param clear number
---@param is_case boolean whether their names set them apart from the rest of their pool
---@param findings xrun.bench.Finding[] gains theirs
local function judge_files(old, new, clear, is_case, findings)
  local ceilings, old_names, own, wholly_slow, shares_name = find_ceilings(old), {}, {}, 0, false
  for _, pace in ipairs(old) do
    old_names[pace.file.file_name or ""] = true
  end
  for i, pace in ipairs(new) do
    local counterpart = old[math.ceil(i * #old / #new)]
    local ratio = pace.ratio / counterpart.ratio
    local text = ratio > clear and ("%.2f times as long as %s"):format(ratio, counterpart.file.path)
      or find_stretch(pace, ceilings, clear)
    own[#own + 1] = text and {
      text = text_util.printable(("%s takes %s"):format(pace.file.path, text)),
      fails = ratio > noise.WORST_DISTURBANCE,
    }
    wholly_slow = wholly_slow + (ratio > clear and 1 or 0)
    shares_name = shares_name or old_names[pace.file.file_name]
  end
  -- Files that keep their names, or differed before, may be no repeats: only a lone slow one is outvoted.
  local may_differ = shares_name or old[#old].ratio > clear * old[1].ratio
  local fails = is_case and 2 * #own > #new or may_differ and wholly_slow >= math.min(2, #new / 2)
  for _, finding in ipairs(own) do
    finding.fails, findings[#findings + 1] = finding.fails or fails, finding
  end
end

---@param paces xrun.bench.Pace[]
---@param known table<string, any>? the families to keep apart, if not all; the others go under ""
---@return table<string, xrun.bench.Pace[]>
local function by_family(paces, known)
  local families = {}
  for _, pace in ipairs(paces) do
    local family = (not known or known[pace.file.file_family]) and pace.file.file_family or ""
    families[family] = families[family] or {}
    table.insert(families[family], pace)
  end
  return families
end

---Holds files against OLD's of the same name, numbers aside, or else against all: the fastest against the
---fastest, and so on.
---@param result xrun.bench.Comparison
---@return xrun.bench.Finding[]
function pooled_files.find_slow(result)
  local pooled, findings, clear = {}, {}, noise.clear_ratio(result.tolerance)
  for _, pair in result.pairs:each() do
    local pool = result.old_identities[pair.old]
    pooled[pool] = pooled[pool] or {}
    pooled[pool][pair.size] = pair
  end
  local old = rank_tables(result.old, result.old_identities, pooled, true)
  local new = rank_tables(result.new, result.new_identities, pooled, false)
  for _, pool in ipairs(sorted_keys(new)) do
    local before = by_family(old[pool] or {})
    local after = old[pool] and new[pool][2] and by_family(new[pool], before) or {}
    for _, family in ipairs(sorted_keys(after)) do
      local is_case = before[family] ~= nil and #after[family] < #new[pool]
      judge_files(before[family] or old[pool], after[family], clear, is_case, findings)
    end
  end
  return findings
end

return pooled_files
