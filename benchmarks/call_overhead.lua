-- usage: xrun call_overhead.lua PATH/libcall_loop.so
-- What an 8-byte all-reduce costs from a Lua loop, beyond the same call from a C loop.
local context = require "xrun.context"
local errors = require "xrun.errors"
local ffi = require "ffi"
local native = require "xrun.native"
local xr = require "xrun"

ffi.cdef [[
  xrun_status repeat_in_place(xrun_collective_fn *collective, xrun_context *context, xrun_comm comm,
                              const xrun_tensor *tensor, int calls);
]]

local CALLS = 2000

local c_loop = ffi.load(assert(..., "name the C loop's library"))
local world = xr.world()
local x = world:window("f32", 2):fill(0)

local function from_c()
  errors.check(c_loop.repeat_in_place(native.xrun_all_reduce, context.get(), world._handle, x._desc, CALLS))
end

local function from_lua()
  for _ = 1, CALLS do
    world:all_reduce(x)
  end
end

local function from_lua_with_options()
  for _ = 1, CALLS do
    world:all_reduce(x, { op = "sum", algo = "auto" })
  end
end

local variants = { { "C", from_c }, { "Lua", from_lua }, { "Lua with options", from_lua_with_options } }
local timings = xr.time(variants, { eager = true, iterations = 1, repeats = 41 })
for _, timing in ipairs(world.rank == 0 and timings or {}) do
  local microseconds, beyond = timing.median / CALLS * 1e6, (timing.median - timings.C.median) / CALLS * 1e6
  print(("%-16s  %.3f us per call, %+.3f us over C"):format(timing.name, microseconds, beyond))
end
