-- What tracing adds to a call, in host time. One rank is enough, and leaves no peer to wait for.
--
--   xrun -n 1 benchmarks/trace_cost.lua
local table_text = require "xrun.util.table_text"
local xr = require "xrun"

local world = xr.world()
local on_host = xr.backend() == "host"
local CALLS, ROUNDS = on_host and 10000 or 500, 20

local x = xr.tensor("f32", 1)
local path = world:share(world.rank == 0 and os.tmpname())[1]

---@type { name: string, run: fun() }[]
local cases = {
  {
    name = "all_reduce",
    run = function()
      for _ = 1, CALLS do
        world:all_reduce(x)
      end
    end,
  },
  {
    name = "region",
    run = function()
      for _ = 1, CALLS do
        xr.trace.push "step"
        xr.trace.pop()
      end
    end,
  },
}

---@type { name: string, off: boolean?, path: string?, options: xrun.TraceOptions? }[]
local modes = {
  { name = "off", off = true },
  { name = "counters" },
  { name = "file", path = path, options = { host_only = true } },
  not on_host and { name = "file with GPU times", path = path } or nil,
}

---@param run fun()
---@return number nanoseconds for each call
local function time(run)
  run()
  xr.sync()
  local start = xr.now()
  run()
  local elapsed = xr.now() - start
  xr.sync()
  return elapsed / CALLS * 1e9
end

-- The modes take turns, and each keeps its best round, since noise only ever adds.
local best = {}
for _ = 1, ROUNDS do
  for _, mode in ipairs(modes) do
    best[mode] = best[mode] or {}
    if not mode.off then
      xr.trace.start(mode.path, mode.options)
    end
    for _, case in ipairs(cases) do
      best[mode][case] = math.min(best[mode][case] or math.huge, time(case.run))
    end
    if not mode.off then
      xr.trace.stop()
    end
  end
end

if world.rank == 0 then
  os.remove(path)
  local rows = {}
  for _, case in ipairs(cases) do
    for _, mode in ipairs(modes) do
      local cost, baseline = best[mode][case], best[modes[1]][case]
      rows[#rows + 1] = { case.name, mode.name, ("%.0f"):format(cost), ("%+.0f"):format(cost - baseline) }
    end
  end
  print(("%s backend on %s, %d rank(s)"):format(xr.backend(), xr.info().device_name, world.size))
  print(table_text.render(rows, { header = { "call", "tracing", "ns", "added" }, align = "llrr" }))
end
