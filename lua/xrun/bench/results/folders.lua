-- Finds out whether a folder's files are repeats, from a comparison of each with its namesake on the other
-- side. Files that measure different things must not be pooled: their spread would pass for noise.
local noise = require "xrun.bench.results.noise"

local folders = {}

---Single rows are disturbed all the time, so it takes half of a table's times.
---@param by_name xrun.bench.Comparison
---@param pools string[] identities by old series
---@return boolean differ whether a file is off its pool's first, in the same direction on both sides
function folders.differ(by_name, pools)
  local leads, firsts, clear = {}, {}, noise.clear_ratio(by_name.tolerance)
  for _, pair in by_name.pairs:each() do
    local owner, pool = by_name.old.series[pair.old].table, pools[pair.old]
    firsts[pool] = firsts[pool] or {}
    firsts[pool][pair.size] = firsts[pool][pair.size] or pair
    for index = 0, 1 do
      local own, first = pair.halves[index], firsts[pool][pair.size].halves[index]
      if pair.size > 0 and own.old_us > 0 and first.old_us > 0 then
        local before, after = own.old_us / first.old_us, own.new_us / first.new_us
        local is_apart = math.min(before, after) > clear or math.max(before, after) < 1 / clear
        leads[owner] = (leads[owner] or 0) + (is_apart and 1 or -1)
      end
    end
  end
  for _, lead in pairs(leads) do
    if lead >= 0 then
      return true
    end
  end
  return false
end

return folders
