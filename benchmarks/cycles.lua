-- usage: xrun cycles.lua [CYCLES]
-- Takes a window, all-reduces it and gives it back, a million times, and fails if anything grows meanwhile.
local table_text = require "xrun.util.table_text"
local xr = require "xrun"

local STAGES = 10
local RESIDENT_SLACK_KIB = 1024

local world = xr.world()
local cycles_per_stage = math.ceil((tonumber((...)) or 1e6) / STAGES)

---@param field string
---@return integer
local function process_status(field)
  local file = assert(io.open "/proc/self/status")
  local value = file:read("*a"):match(field .. ":%s*(%d+)")
  file:close()
  return assert(tonumber(value))
end

---@return integer
local function descriptors()
  local count = 0
  for descriptor = 0, process_status "FDSize" - 1 do
    local file = io.open("/proc/self/fdinfo/" .. descriptor)
    count = count + (file and file:close() and 1 or 0)
  end
  return count
end

local stages, start = {}, xr.now()
for stage = 1, STAGES do
  for cycle = 1, cycles_per_stage do
    local window = world:window("f32", 2 ^ (cycle % 8 + 1))
    world:all_reduce(window)
    window:close()
  end
  xr.sync()
  collectgarbage()
  stages[stage] =
    { stage * cycles_per_stage, process_status "VmRSS", descriptors(), xr.info().allocated_bytes }
end

if world.rank == 0 then
  local header = { "cycles", "resident KiB", "descriptors", "bytes in xrun" }
  print(
    table_text.render({ stages[1], stages[STAGES / 2], stages[STAGES] }, { header = header, align = "rrrr" })
  )
  print(("%.2f us per cycle"):format((xr.now() - start) / (STAGES * cycles_per_stage) * 1e6))
end
local first, last = stages[1], stages[STAGES]
assert(last[2] - first[2] <= RESIDENT_SLACK_KIB, "resident memory grew")
assert(last[3] == first[3], "the number of descriptors changed")
assert(last[4] == first[4], "xrun's own memory changed")
