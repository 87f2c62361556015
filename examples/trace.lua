-- Finding a straggler: the last rank is slow to load its input, so the others wait in their all-reduce.
--
--   xrun --trace trace.json examples/trace.lua     then open the file at https://ui.perfetto.dev
--   xrun trace summary trace.json
local xr = require "xrun"

local STEPS, ELEMENTS = 12, 2 ^ 20

local world = xr.world()
local shard = xr.tensor("bf16", ELEMENTS)

local function step()
  xr.trace.region("load", xr.sleep, world.rank == world.size - 1 and 0.002 or 0.0005)
  local whole = world:window("bf16", { world.size, ELEMENTS })
  world:all_reduce(shard)
  world:all_gather(shard, whole)
  whole:close()
  xr.sync()
end

-- With no file name, this only counts. It works with or without --trace.
xr.trace.start()
for number = 1, STEPS do
  xr.trace.region("step " .. number, step)
end
local counters = xr.trace.stop()

assert(counters.ops.all_gather.out_bytes == STEPS * world.size * shard.bytes)
if world.rank == 0 then
  print(("%d calls; a ring would send %.0f MiB a rank"):format(counters.calls, counters.sent_bytes / 2 ^ 20))
end
