-- The cost of a pool hit and its release among 10 and among 1,000 windows: in the C API, and from Lua.
local context = require "xrun.context"
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"
local xr = require "xrun"

local SIZE_STEP = 4096
local STRIDE = 7919

local world = xr.world()

---Every window has another size, and the requests jump about among them.
---@param variants table[] gains two
---@param windows integer
---@return xrun.Pool
local function add_hits(variants, windows)
  local comm = world:split(0) --[[@as xrun.Communicator]]
  for i = 1, windows do
    comm:pool():reserve(i * SIZE_STEP)
  end
  local pointer, window = context.get(), struct.new "xrun_window"
  local function in_c(iteration)
    local bytes = (iteration * STRIDE % windows + 1) * SIZE_STEP
    errors.check(native.xrun_window_acquire(pointer, comm._handle, bytes, false, window))
    errors.check(native.xrun_buffer_close(pointer, window.buffer))
  end
  local function from_lua(iteration)
    comm:window("u8", (iteration * STRIDE % windows + 1) * SIZE_STEP):close()
  end
  table.insert(variants, { ("C API, %d windows"):format(windows), in_c })
  table.insert(variants, { ("Lua, %d windows"):format(windows), from_lua })
  return comm:pool()
end

local variants = {}
local small, large = add_hits(variants, 10), add_hits(variants, 1000)
local timings = xr.time(variants, { eager = true, iterations = 5000, repeats = 41 })
assert(small:stats().buffers == 10 and large:stats().buffers == 1000, "a request missed the pool")

if world.rank == 0 then
  print(timings)
end
