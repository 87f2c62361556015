-- The same script runs once on every rank.
--
--   xrun -n 4 examples/hello.lua
local xr = require "xrun"

local world = xr.world()
print(("hello from rank %d of %d, on the %s backend"):format(world.rank, world.size, xr.backend()))

-- A tensor lives in the backend's memory. Each rank fills its own, and an all-reduce leaves the sum in all.
local x = xr.tensor("f32", 4):fill(world.rank + 1)
world:all_reduce(x)

-- Plain Lua values travel with `share`, which gives the list of every rank's.
local sums = world:share(x:totable()[1])
if world.rank == 0 then
  print(x)
  print("the sum on each rank: " .. table.concat(sums, ", "))
end
