-- A spec of your own. busted runs it on every rank, and one report names the ranks on which anything failed.
-- With `--backend host` it needs no GPU, so lifecycle bugs and rehearsed faults can be caught in any CI.
--
--   xrun -n 4 test examples/specs/average_spec.lua
local xr = require "xrun"

local world = xr.world()

-- The code under test: averages gradients over the ranks in f32, through a pooled window.
local function average(comm, gradients)
  xr.scope(function()
    local bucket = comm:window("f32", gradients.shape):copy(gradients)
    gradients:copy(comm:all_reduce(bucket, { op = "avg" }))
  end)
  return gradients
end

describe("average", function()
  it("gives every rank the mean", function()
    local gradients = xr.tensor("bf16", 2):fill(2 * world.rank + 1)
    assert.same({ world.size, world.size }, average(world, gradients):totable())
  end)

  it("does not grow the pool once it is warm", function()
    local gradients = average(world, xr.tensor("bf16", 1000))
    local misses = world:pool():stats().misses
    for _ = 1, 100 do
      average(world, gradients)
    end
    assert.equal(misses, world:pool():stats().misses)
  end)

  it("leaves the gradients alone when one rank runs out of memory", function()
    local gradients = xr.tensor("bf16", 1):fill(world.rank)
    world:pool():trim()
    xr.inject "alloc:rank=0"
    local _, failure = pcall(average, world, gradients)
    assert.same({ "memory", { 0 } }, { failure.kind, failure.ranks })
    assert.same({ world.rank }, gradients:totable())
  end)
end)
