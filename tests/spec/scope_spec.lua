local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local world = xr.world()

local is_closed = t.is_closed

describe("xr.scope", function()
  it("closes what its function opened, and nothing else", function()
    local outside, opened = xr.tensor("f32", 4), nil
    xr.scope(function()
      local workspace = world:workspace { size = "1M" }
      opened = { xr.tensor("f32", 4), world:window("f32", 4), xr.stream(), xr.event(), workspace }
      opened[#opened + 1] = world:gemm_allreduce { workspace = workspace }
      opened[#opened + 1] = xr.graph(outside.fill, outside, 1)
      xr.world():pool()
    end)
    for _, item in ipairs(opened) do
      assert.is_true(is_closed(item), tostring(item))
    end
    assert.is_false(is_closed(outside) or is_closed(world))
    outside:close()
  end)

  it("passes arguments and results through, nil included", function()
    local function count_and_list(...)
      return select("#", ...), { ... }
    end
    assert.same({ 3, { "b", [3] = "c" } }, { count_and_list(xr.scope(select, 2, "a", "b", nil, "c")) })
  end)

  it("closes newest first, on error too, and throws the same error on", function()
    local order, thrown = {}, {}
    local _, caught = pcall(xr.scope, function()
      for i = 1, 3 do
        local x = world:window("f32", 4)
        rawset(x, "close", function()
          order[#order + 1], x.close = i, nil
          x:close()
        end)
      end
      error(thrown)
    end)
    assert.equal(thrown, caught)
    assert.same({ 3, 2, 1 }, order)
    assert.equal(0, world:pool():stats().in_use)
  end)

  it("carries on when closing fails, and then raises that", function()
    local older
    local _, caught = pcall(xr.scope, function()
      older = world:window("f32", 4)
      rawset(world:window("f32", 4), "close", function(self)
        getmetatable(self).close(self)
        error("cannot close", 0)
      end)
    end)
    assert.equal("cannot close", caught)
    assert.is_true(is_closed(older))
  end)

  it("nests, and closes windows that were dropped", function()
    xr.scope(function()
      world:window("f32", 4)
      xr.scope(world.window, world, "f32", 4)
      t.allocated_bytes()
      assert.equal(1, world:pool():stats().in_use)
    end)
    assert.equal(0, world:pool():stats().in_use)
  end)

  it("does not take what is opened while its coroutine is suspended", function()
    local inside
    local resume = coroutine.wrap(function()
      xr.scope(function()
        coroutine.yield()
        inside = xr.tensor("f32", 1)
      end)
    end)
    resume()
    local meanwhile = xr.tensor("f32", 1)
    xr.scope(resume)
    assert.same({ true, false }, { is_closed(inside), is_closed(meanwhile) })
  end)

  it("owns what its coroutine opens, whichever scope resumes that", function()
    local inside, nested
    local resume = coroutine.wrap(function()
      xr.scope(function()
        coroutine.yield()
        inside, nested = xr.tensor("f32", 1), coroutine.wrap(xr.tensor)("f32", 1)
        coroutine.yield()
      end)
    end)
    resume()
    xr.scope(resume)
    assert.is_false(is_closed(inside))
    resume()
    assert.same({ true, true }, { is_closed(inside), is_closed(nested) })
  end)

  it("is collected with a coroutine that is abandoned inside it", function()
    local threads = setmetatable({}, { __mode = "k" })
    for _ = 1, 100 do
      local thread = coroutine.create(xr.scope)
      threads[thread] = assert(coroutine.resume(thread, coroutine.yield))
    end
    collectgarbage()
    assert.is_nil(next(threads))
  end)

  it("stays small over a long loop", function()
    xr.scope(function()
      local kept = world:window("f32", 4)
      local function kilobytes_after(cycles)
        for _ = 1, cycles do
          world:window("f32", 4):close()
        end
        t.allocated_bytes()
        return collectgarbage "count"
      end
      local before = kilobytes_after(1000)
      assert.is_true(kilobytes_after(10000) - before < 1000)
      assert.is_false(is_closed(kept))
    end)
    assert.equal(0, world:pool():stats().in_use)
  end)
end)

describe("xr.keep", function()
  it("hands a result to the enclosing scope", function()
    local kept, temporary
    xr.scope(function()
      kept = xr.scope(function()
        temporary = xr.tensor("f32", 4):fill(2)
        return xr.keep(temporary:to "bf16")
      end)
      assert.is_true(is_closed(temporary))
      t.holds(kept, 2)
    end)
    assert.is_true(is_closed(kept))
  end)

  it("keeps what an object cannot outlive", function()
    xr.scope(function()
      local view, packed, window = xr.scope(function()
        local whole = xr.tensor("f32", { 2, 16 }):fill(6)
        return xr.keep(whole:view(1, 2), xr.nvfp4.quantize(whole), world:split(0):window("f32", 2):fill(3))
      end)
      t.holds(view, 6)
      t.holds(packed:dequantize("bf16"), 6)
      t.holds(window, 3)
    end)
  end)

  it("keeps what a graph uses, but for its windows", function()
    local sum, window = xr.tensor("bf16", 8), nil
    local graph = xr.scope(function()
      local comm, ones = world:split(0), xr.tensor("bf16", { 2, 32 }):fill(1)
      local packed = xr.nvfp4.quantize(xr.tensor("f32", { 8, 32 }):fill(1))
      window = comm:window("bf16", 8)
      local captured = xr.graph(function()
        window:copy(xr.matmul(ones:view(32, { 1, 32 }), packed:dequantize "bf16"))
        sum:copy(comm:all_reduce(window))
      end)
      collectgarbage()
      return xr.keep(captured)
    end)
    assert.is_true(is_closed(window))
    graph:launch()
    t.holds(sum, 32 * world.size)
  end)

  it("keeps a GEMM's workspace, and the weights that a graph gives it", function()
    local out = xr.tensor("bf16", { 1, 8 })
    xr.scope(function()
      local gemm = world:gemm_allreduce { input = "bf16", workspace = world:workspace { size = "1M" } }
      local a = xr.tensor("bf16", { 1, 32 }):fill(1)
      local b = xr.nvfp4.quantize(xr.tensor("f32", { 8, 32 }):fill(1))
      gemm:run(a, b):close()
      return xr.keep(xr.graph(gemm.run, gemm, a, b, { out = out }))
    end):launch()
    t.holds(out, 32 * world.size)
  end)

  it("keeps the default workspace that a GEMM ran on", function()
    local out, comm = xr.tensor("bf16", { 1, 8 }), world:split(0)
    local gemm = comm:gemm_allreduce { input = "bf16" }
    local a, b = xr.tensor("bf16", { 1, 32 }):fill(1), xr.tensor("bf16", { 8, 32 }):fill(1)
    xr.scope(function()
      comm:workspace { size = "1M", default = true }
      return xr.keep(xr.graph(gemm.run, gemm, a, b, { out = out }))
    end):launch()
    t.holds(out, 32 * world.size)
  end)

  it("leaves the result to the script outside any other scope", function()
    local kept = xr.scope(function()
      return xr.keep(world:window("f32", 2):fill(1))
    end)
    t.holds(kept, 1)
    assert.equal(kept, xr.keep(kept))
    kept:close()
  end)

  it("refuses what is not an object", function()
    t.raises("argument", "must be one of xrun's objects, not a table", xr.keep, {})
  end)
end)
