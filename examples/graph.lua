-- A graph records a sequence of calls once. Launching it then costs one call, however long the sequence is.
--
--   xrun examples/graph.lua
local xr = require "xrun"

local LAYERS, HIDDEN = 32, 1024

local world = xr.world()
local input, output = xr.tensor("bf16", HIDDEN), xr.tensor("bf16", HIDDEN)

-- The traffic of one decoding step: a small all-reduce after each layer.
local function step()
  local hidden = world:window("bf16", HIDDEN):copy(input)
  for _ = 1, LAYERS do
    world:all_reduce(hidden, { op = "max" })
  end
  output:copy(hidden)
  hidden:close()
end

-- The pool cannot grow during a capture, so reserve first. The graph keeps the window until it is closed.
world:pool():reserve(input.bytes)
local graph = xr.graph(step)

-- A graph holds addresses, not values: change what the input holds, and launch it again.
for token = 1, 3 do
  input:fill(token + world.rank)
  graph:launch()
  assert(output:totable()[1] == token + world.size - 1)
end

local timings = xr.time({
  ["call by call"] = step,
  ["as a graph"] = function()
    graph:launch()
  end,
}, { eager = true })
if world.rank == 0 then
  print(("a step of %d all-reduces on the %s backend:\n%s"):format(LAYERS, xr.backend(), tostring(timings)))
end

graph:close()
