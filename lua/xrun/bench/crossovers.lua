-- Finds the sizes at which the fastest variant of a sweep changes.
local statistics = require "xrun.bench.statistics"

-- A variant takes the lead only by a margin that is neither noise nor trivial.
local LEAST_MARGIN, STANDARD_ERRORS = 0.02, 2

---@class xrun.Crossover
---@field size integer the first size at which `to` is fastest
---@field from string
---@field to string

---@param challenger xrun.Timing
---@param leader xrun.Timing
---@return boolean
local function overtakes(challenger, leader)
  local variance = statistics.median_error(challenger.samples) ^ 2
    + statistics.median_error(leader.samples) ^ 2
  local margin = math.max(STANDARD_ERRORS * math.sqrt(variance), LEAST_MARGIN * leader.median)
  return challenger.median < leader.median - margin
end

---@param rows xrun.SweepRow[] in ascending size
---@param names string[] the variants that compete
---@return xrun.Crossover[] crossovers
---@return string? first the fastest at the first size
return function(rows, names)
  local crossovers, first, leader = {}, nil, nil
  for _, row in ipairs(rows) do
    local fastest
    for _, name in ipairs(names) do
      local timing = row.timings[name]
      fastest = timing and (not fastest or timing.median < fastest.median) and timing or fastest
    end
    local defending = row.timings[leader]
    if fastest and (not defending or overtakes(fastest, defending)) then
      crossovers[#crossovers + 1] = leader and { size = row.size, from = leader, to = fastest.name }
      first, leader = first or fastest.name, fastest.name
    end
  end
  return crossovers, first
end
