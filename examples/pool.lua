-- The life of a window pool. A window is symmetric memory: every rank has one, the ranks can address each
-- other's, and collectives on it are faster. Making one takes milliseconds, so they are pooled.
--
--   xrun examples/pool.lua
local xr = require "xrun"

local world = xr.world()
local pool = world:pool()

local function report(step, detail)
  if world.rank == 0 then
    print(("%-24s %s"):format(step, tostring(detail or pool)))
  end
end

-- The first request is a miss: all ranks allocate and register the window together.
local x = world:window("bf16", { 1024, 1024 })
world:all_reduce(x:fill(1))
report "first window"

-- Closing returns it to the pool without waiting for the all-reduce. The next request that fits reuses it.
x:close()
local y = world:window("f32", 1000)
assert(y.id == x.id and pool:find(y:view(500, 1):ptr()) == y)
report "reused"
y:close()

-- A scope closes what was opened in it, even if it ends in an error.
xr.scope(function()
  world:all_reduce(world:window("f32", 1000):fill(1), world:window("f32", 1000))
  report "inside a scope"
end)
report "after the scope"

-- Growing requests would add a window each. Under a limit, idle windows make way instead.
pool:limit "16M"
for mebibytes = 2, 12, 2 do
  world:window("u8", mebibytes * 2 ^ 20):close()
end
report "growing, under a limit"

-- A server reserves what it needs at start-up and freezes the pool. A miss is then an error, not a stall.
pool:trim():reserve("4M"):freeze()
local _, failure = pcall(world.window, world, "u8", xr.size "8M")
report("a miss while frozen", failure)

pool:freeze(false):trim()
report "trimmed"
