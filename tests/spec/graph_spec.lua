local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local world = xr.world()
local triangle = t.triangle(world.size)

describe("a graph", function()
  it("records without running, and replays on what the tensors hold then", function()
    local input, output = xr.tensor("f32", 100):fill(1), world:window("f32", 100):fill(0)
    local graph = xr.graph(function()
      world:all_reduce(output:copy(input))
    end)
    t.holds(output, 0)
    for step = 1, 5 do
      input:fill(step * (world.rank + 1))
      assert.equal(graph, graph:launch())
      t.holds(output, step * triangle)
    end
  end)

  it("replays many times back to back", function()
    local x = xr.tensor("u32", 8):fill(1)
    local graph = xr.graph(world.all_reduce, world, x)
    local expected = 1
    for _ = 1, 300 do
      graph:launch()
      expected = expected * world.size % 2 ^ 32
    end
    t.holds(x, expected)
  end)

  -- A power of an even size wraps to 0 within 32 replays, so the spec above would miss a lost one.
  it("runs each of those replays", function()
    local total = xr.tensor("u32", 8)
    local graph = xr.graph(function()
      if world.rank > 0 then
        total:fill(1)
      end
      world:all_reduce(total)
    end)
    for _ = 1, 300 do
      graph:launch()
    end
    t.holds(total, 300 * (world.size - 1))
  end)

  it("keeps the values that `set` was given", function()
    local x = xr.tensor("f32", 3)
    local graph = xr.graph(x.set, x, { 1, 2, 3 })
    t.allocated_bytes()
    x:set { 7, 8, 9 }
    graph:launch()
    t.holds(x, { 1, 2, 3 })
  end)

  it("records groups and other streams, and launches on any", function()
    local mine, theirs, side = xr.tensor("i32", 4), xr.tensor("i32", 4), xr.stream()
    local left = (world.rank - 1) % world.size
    local graph = xr.graph(function()
      mine:fill(world.rank + 10, side)
      xr.group(function()
        world:send(mine, (world.rank + 1) % world.size, side)
        world:recv(theirs, left, side)
      end)
    end)
    for _, stream in ipairs { xr.default_stream, xr.stream() } do
      theirs:fill(-1)
      xr.sync()
      graph:launch { stream = stream }
      t.holds(theirs, left + 10)
    end
  end)

  it("may be empty", function()
    xr.graph(function() end):launch()
    t.works(world)
  end)

  it("refuses to wait, to nest or to close a communicator while it records", function()
    local x = xr.tensor("f32", 4)
    local graph = xr.graph(function()
      t.raises("argument", "graph", xr.sync)
      t.raises("argument", "graph", x.totable, x)
      t.raises("argument", "graph", xr.default_stream.sync, xr.default_stream)
      t.raises("argument", "graph", xr.graph, function() end)
      t.raises("argument", "graph", xr.reset)
      t.raises("argument", "graph", world.close, world)
      assert.matches("no values", tostring(x))
      x:fill(2)
    end)
    graph:launch()
    t.holds(x, 2)
    t.works(world)
  end)

  it("is dropped if its function throws", function()
    local x, thrown = xr.tensor("f32", 4):fill(1), {}
    local resources = #world:resources()
    local _, caught = pcall(xr.graph, function()
      world:all_reduce(x:fill(5))
      error(thrown)
    end)
    assert.equal(thrown, caught)
    assert.equal(resources, #world:resources())
    t.holds(x, 1)
    t.works(world)
  end)

  it("keeps dropped tensors alive", function()
    local output = xr.tensor("f32", 1000)
    local input = xr.tensor("f32", 1000):fill(6)
    local graph = xr.graph(output.copy, output, input)
    input = nil -- luacheck: ignore 311
    t.allocated_bytes()
    xr.tensor("f32", 1000):fill(7)
    graph:launch()
    t.holds(output, 6)
  end)

  it("raises once it, or a tensor that it uses, is closed", function()
    local x = xr.tensor("f32", 4)
    local first, second = xr.graph(x.fill, x, 1), xr.graph(x.fill, x:view(1, 2), 2)
    first:close()
    first:close()
    t.raises("closed", "the graph is closed", first.launch, first)
    x:close()
    t.raises("closed", "closed", second.launch, second)
  end)
end)
