-- Statistics, crossovers and charts, on figures that the specs make up.
local find_crossovers = require "xrun.bench.crossovers"
local plot = require "xrun.bench.plot"
local statistics = require "xrun.bench.statistics"

describe("statistics", function()
  it("gives percentiles by nearest rank", function()
    local samples = {}
    for i = 1, 200 do
      samples[i] = i * 7 % 201
    end
    local summary = statistics.summarize(samples)
    assert.same(
      { 1, 100.5, 190, 198, 200 },
      { summary.min, summary.p50, summary.p95, summary.p99, summary.max }
    )
  end)

  it("takes the slowest rank in each sample, not the slowest rank overall", function()
    assert.same({ 5, 4, 3 }, statistics.slowest { { 5, 1, 3 }, { 2, 4, 3 } })
  end)
end)

describe("crossovers", function()
  local function row(size, times, spread)
    local timings = {}
    for name, median in pairs(times) do
      timings[name] =
        { name = name, median = median, samples = { median - (spread or 0), median, median + (spread or 0) } }
    end
    return { size = size, timings = timings }
  end

  it("are where the lead changes, or the leader drops out", function()
    local rows = { row(1, { a = 1, b = 2 }), row(2, { a = 3, b = 2 }), row(4, { a = 9 }) }
    local crossovers, first = find_crossovers(rows, { "a", "b" })
    assert.equal("a", first)
    assert.same({ { size = 2, from = "a", to = "b" }, { size = 4, from = "b", to = "a" } }, crossovers)
  end)

  it("need more than a trivial or a noisy margin", function()
    local rows = { row(1, { a = 1, b = 2 }), row(2, { a = 100, b = 99 }), row(4, { a = 100, b = 90 }, 20) }
    assert.same({}, (find_crossovers(rows, { "a", "b" })))
  end)
end)

describe("a chart", function()
  local function render(name, points)
    local series = { { name = name, points = points } }
    local panels = { { label = "log", log = true, series = series }, { label = "linear", series = series } }
    return plot.render { title = name, subtitle = "", x_label = "x", format_x = tostring, panels = panels }
  end

  it("places points on logarithmic and linear axes", function()
    local svg = render("s", { { x = 1, y = 1 }, { x = 4, y = 10 }, { x = 16, y = 100 } })
    assert.matches('<polyline points="62.0,374.0 272.0,229.0 482.0,84.0"', svg, 1, true)
    assert.matches('<polyline points="572.0,371.1 782.0,345.0 992.0,84.0"', svg, 1, true)
  end)

  it("keeps names as text", function()
    local svg = render('<script>&"\0%1$width', { { x = 1, y = 1 } })
    assert.matches("&lt;script&gt;&amp;&quot; %1$width<", svg, 1, true)
    assert.is_nil(svg:find "<script")
  end)

  it("has finite coordinates for no points, one point, and points that it cannot place", function()
    for _, points in ipairs {
      {},
      { { x = 3, y = 3 } },
      { { x = 0, y = 1 }, { x = 1, y = 0 }, { x = 2, y = 0 / 0 } },
    } do
      local svg = render("s", points)
      assert.is_nil(svg:find "nan" or svg:find "inf")
    end
  end)
end)
