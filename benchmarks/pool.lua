-- The cost of a pool hit and its release, called from Lua, among 10 and among 1,000 idle windows.
local xr = require "xrun"

local SIZE_STEP = 4096
local STRIDE = 7919

local world = xr.world()

---Every window has another size, and the requests jump about among them.
---@param windows integer
---@return table variant
---@return xrun.Pool
local function hits_among(windows)
  local comm = world:split(0) --[[@as xrun.Communicator]]
  for i = 1, windows do
    comm:pool():reserve(i * SIZE_STEP)
  end
  local function hit(iteration)
    comm:window("u8", (iteration * STRIDE % windows + 1) * SIZE_STEP):close()
  end
  return { windows .. " windows", hit }, comm:pool()
end

local few, small_pool = hits_among(10)
local many, large_pool = hits_among(1000)
local timings = xr.time({ few, many }, { eager = true, iterations = 5000, repeats = 41 })
assert(small_pool:stats().buffers == 10 and large_pool:stats().buffers == 1000, "a request missed the pool")

if world.rank == 0 then
  print(timings)
  print(("1000 windows take %.2fx the time of 10"):format(timings[2].median / timings[1].median))
end
