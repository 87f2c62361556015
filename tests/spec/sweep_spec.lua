local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local world = xr.world()

describe("xr.bench.sweep", function()
  local function on_a_window(bytes)
    local x = world:window("f32", bytes / 4):fill(0)
    return function()
      world:all_reduce(x)
    end
  end

  it("times each size in a scope of its own", function()
    local in_use = world:pool():stats().in_use
    local sweep = xr.bench.sweep(
      on_a_window,
      { min = 64, max = "1K", factor = 4, iterations = 2, repeats = 3, quiet = true }
    )
    assert.same({ 64, 256, 1024 }, { sweep.rows[1].size, sweep.rows[2].size, sweep.rows[3].size })
    assert.equal(3, #sweep.rows[3].timings[1].samples)
    assert.matches("p50 +p99.*1 KiB", tostring(sweep))
    assert.equal(in_use, world:pool():stats().in_use)
  end)

  it("refuses bad sizes, and a file that it could not write, before it runs", function()
    t.raises("argument", "", xr.bench.sweep, error, { min = "2K", max = "1K" })
    t.raises("argument", "", xr.bench.sweep, error, { sizes = { 8 }, max = 8 })
    t.raises("file", "", xr.bench.sweep, error, { plot = "/dev/null/chart.svg" })
  end)
end)
