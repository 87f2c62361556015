-- usage: xrun latency.lua BYTES...
-- Prints each size and the microseconds that an f32 all-reduce on windows takes, called from a Lua loop.
local xr = require "xrun"

local world = xr.world()

---@param bytes integer
---@return number seconds
local function measure(bytes)
  local send, recv = world:window("f32", bytes / 4):fill(world.rank + 1), world:window("f32", bytes / 4)
  local timing = xr.time(function()
    world:all_reduce(send, recv)
  end, { eager = true, repeats = 41 })
  assert(recv:view(recv.count - 1, 1):totable()[1] == world.size * (world.size + 1) / 2, "the sum is wrong")
  return timing.median
end

for _, bytes in ipairs { ... } do
  local seconds = xr.scope(measure, xr.size(bytes))
  if world.rank == 0 then
    print(("%s %.4f"):format(bytes, seconds * 1e6))
  end
end
