-- These specs count calls and hold times to lower bounds only, so that a busy machine cannot fail them.
local statistics = require "xrun.bench.statistics"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local world = xr.world()

describe("xr.time #native", function()
  local x

  local function reduce()
    world:all_reduce(x)
  end

  setup(function()
    x = xr.tensor("f32", 64)
  end)

  teardown(function()
    x:close()
  end)

  it("gives every rank the same summary of its samples", function()
    local timing = xr.time(reduce, { iterations = 4, repeats = 6, eager = false })
    assert.same({ 6, 4, "graph" }, { #timing.samples, timing.iterations, timing.mode })
    assert.equal(statistics.median(timing.samples), timing.median)
    assert.is_true(0 < timing.min and timing.min <= timing.p50 and timing.p50 <= timing.p99)
    assert.equal(timing.max, timing.p99)
    t.agree(world, timing.samples)
  end)

  it("names the path, and labels CPU and shared-GPU figures", function()
    reduce()
    local path, info = xr.last_path(), xr.info()
    local timing = xr.time(reduce, { iterations = 2, repeats = 1, eager = false })
    assert.equal(path, timing.path)
    assert.equal(
      info.backend == "host" and "CPU" or info.ranks_per_device > 1 and "shared GPU" or nil,
      timing.label
    )
    assert.matches("1 samples of 2 calls; graph replay, path " .. path, tostring(timing), 1, true)
  end)

  it("captures the calls once, numbered from 1, and replays their work", function()
    local seen, marks = {}, xr.tensor("f32", 3)
    xr.time(function(iteration)
      seen[#seen + 1] = iteration
      marks:view(iteration - 1, 1):fill(iteration)
    end, { iterations = 3, repeats = 2, warmup = 0, eager = false })
    assert.same({ 1, 2, 3 }, seen)
    assert.same({ 1, 2, 3 }, marks:totable())
  end)

  it("times every variant eagerly, and says so, if one waits on some rank", function()
    local function waits()
      return world.rank == 0 and xr.sync()
    end
    local timings = xr.time({ reduce = reduce, waits = waits }, { iterations = 2, repeats = 1 })
    assert.same({ "eager", "eager" }, { timings.reduce.mode, timings.waits.mode })
  end)

  it("does not report an empty graph's time for work on the host", function()
    -- Only replays that are all held up for 3 ms could pass for this function.
    local timing = xr.time(function()
      xr.sleep(0.3)
    end, { iterations = 1, repeats = 1, warmup = 0, comm = false })
    assert.is_true(timing.median >= 0.3)
  end)

  it("does not leave out work that goes through a pointer, taken inside or before", function()
    local y = xr.tensor("f32", 2 ^ 16)
    local options = { iterations = 1, repeats = 1 }
    local function fill()
      y:fill(1)
    end
    assert.equal("eager", xr.time(function()
      fill()
      y:ptr()
    end, options).mode)
    assert.equal("eager", xr.time(fill, options).mode)
    y:close()
  end)

  it("does not leave out the host's part of a function that also queues work", function()
    local y = xr.tensor("f32", 2 ^ 20)
    local function both()
      y:random(1)
      local start = xr.now()
      repeat
      until xr.now() - start > 0.02
    end
    assert.is_true(xr.time(both, { iterations = 1, repeats = 1 }).min >= 0.02)
    t.raises("argument", "would leave out", xr.time, both, { iterations = 1, repeats = 1, eager = false })
    y:close()
  end)

  it("does not leave out host work that one rank does on every tenth call", function()
    local count = 0
    local function tenth(number)
      xr.sleep(world.rank == 0 and number % 10 == 0 and 0.005 or 0)
      x:fill(0)
    end
    local function counting()
      count = count + 1
      tenth(count)
    end
    assert.is_true(xr.time(tenth, { budget = 1, repeats = 1 }).min >= 0.00025)
    assert.is_true(xr.time(counting, { budget = 1, repeats = 1, eager = true }).min >= 0.00025)
  end)

  it("puts work that is queued on every tenth call in its graph", function()
    local y = xr.tensor("f32", 2 ^ 20)
    local timing = xr.time(function(number)
      (number % 10 == 0 and y or x):random(1)
    end, { budget = 1, repeats = 1, eager = false })
    assert.is_true(timing.iterations >= 10)
    y:close()
  end)

  it("takes the slowest rank", function()
    local timing = xr.time(function()
      xr.sleep(world.rank == world.size - 1 and 0.01 or 0)
    end, { eager = true, iterations = 1, repeats = 2 })
    assert.is_true(timing.min >= 0.01)
  end)

  it("makes the same number of calls on ranks of unequal speed", function()
    local calls = 0
    xr.time(function()
      calls = calls + 1
      xr.sleep(world.rank == 0 and 0.001 or 0)
    end, { eager = true, budget = 0.01 })
    t.agree(world, calls)
  end)

  it("interleaves variants, and gives them by position and by name", function()
    local order = ""
    local function noting(name)
      return function()
        order = order .. name
      end
    end
    local options = { eager = true, iterations = 1, repeats = 3, warmup = 0 }
    local timings = xr.time({ { "b", noting "b" }, { "a", noting "a" } }, options)
    assert.equal("baabba", order)
    assert.equal(timings.b, timings[1])
    assert.equal("a", xr.time({ b = noting "b", a = noting "a" }, options)[1].name)
  end)

  it("sizes a sample to whole rotations", function()
    assert.equal(0, xr.time(reduce, { rotate = 7, budget = 0 }).iterations % 7)
  end)

  it("can run on one rank alone", function()
    if world.rank == 0 then
      local timing = xr.time(function()
        x:fill(0)
      end, { comm = false, iterations = 1, repeats = 2 })
      assert.equal(2, #timing.samples)
    end
    world:barrier()
  end)

  it("leaves nothing open, after an error too", function()
    reduce()
    local before = #world:resources()
    xr.time(reduce, { iterations = 1, repeats = 1 })
    local waits = { { "first", reduce }, { "waits", xr.sync } }
    t.raises("argument", "", xr.time, waits, { budget = 0, eager = false })
    assert.equal(before, #world:resources())
  end)

  it("refuses what it cannot time", function()
    for _, work in ipairs { 5, {}, { reduce }, { a = 1 }, { { "a", reduce }, { "a", reduce } } } do
      t.raises("argument", "", xr.time, work)
    end
    for _, options in ipairs { { reps = 1 }, { repeats = 0 }, { iterations = 1.5 }, { comm = 1 }, 3 } do
      t.raises("argument", "", xr.time, reduce, options)
    end
  end)
end)
