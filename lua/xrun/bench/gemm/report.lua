-- The table, JSON and chart of `xrun bench gemm_allreduce`.
local json = require "xrun.util.json"
local machine = require "xrun.bench.machine"
local output = require "xrun.bench.output"
local plot = require "xrun.bench.plot"
local table_text = require "xrun.util.table_text"
local units = require "xrun.bench.units"
local xr = require "xrun"

local report = {}

local PATHS = { "fused", "gemm", "gemm_nccl", "dense", "dense_nccl" }

---@param key string one of PATHS
---@return string
local function path_title(key)
  local on_gpu = xr.backend() == "cuda"
  local titles = { dense = on_gpu and "cuBLAS" or "bf16", _nccl = on_gpu and "+NCCL" or "+reduce" }
  return (key:gsub("^dense", titles):gsub("_nccl$", titles))
end

---@param case xrun.bench.Case
---@return string
local function format_name(case)
  return case.input == case.weight and case.input or case.input .. ":" .. case.weight
end

---@param row xrun.bench.GemmRow
---@return number
local function speedup(row)
  return (row.dense_nccl or row.dense).median / row.fused.median
end

---@param row xrun.bench.GemmRow
---@param key string
---@return number? seconds that a path takes beyond our GEMM alone
local function added(row, key)
  return row.gemm and row[key].median - row.gemm.median
end

---@alias xrun.bench.Column { [1]: string, [2]: integer, [3]: fun(row: xrun.bench.GemmRow): any }

---@return xrun.bench.Column[] columns heading, least width and cell
local function columns()
  local several = xr.world().size > 1
  local list = {}
  local function add(heading, width, cell)
    list[#list + 1] = { heading, math.max(width, #heading), cell }
  end

  add("M", 5, function(row)
    return row.m
  end)
  for _, key in ipairs(several and PATHS or { "fused", "dense" }) do
    add(path_title(key), 8, function(row)
      return units.microseconds(row[key].median)
    end)
  end
  add("speedup", 0, function(row)
    return ("%.2fx"):format(speedup(row))
  end)
  for _, key in ipairs(several and { "fused", "gemm_nccl" } or {}) do
    add(path_title(key):gsub("^gemm%+", "") .. " adds", 0, function(row)
      return units.microseconds(added(row, key) or 0)
    end)
  end
  add("of peak", 12, function(row)
    return ("%.0f%% %s"):format(100 * row.share, row.bound)
  end)
  add("error", 7, function(row)
    return (row.correct and "%.1e" or "%.1e WRONG"):format(row.error)
  end)
  return list
end

---@param row xrun.bench.GemmRow? nil for the headings
---@return string
function report.line(row)
  local cells, widths = {}, {}
  for i, column in ipairs(columns()) do
    cells[i], widths[i] = row and column[3](row) or column[1], column[2]
  end
  local line = table_text.line(cells, widths, ("r"):rep(#cells))
  if not row then
    return line .. "  config, path"
  end
  local plain = row.gemm_nccl and xr.backend() == "cuda" and not row.registered and "; NCCL on plain buffers"
    or ""
  local mark = row.is_default and "*" or ""
  return ("%s  %d%s %s, %s%s"):format(line, row.config, mark, row.config_name, row.fused.path, plain)
end

---@param peaks xrun.bench.Peaks
---@return string
function report.preamble(peaks)
  local baseline = path_title(xr.world().size > 1 and "dense_nccl" or "dense")
  local gigabytes, teraflops = peaks.bytes_per_second / 1e9, peaks.flops / 1e12
  return table.concat({
    "# " .. machine.describe(),
    "# Microseconds per call by graph replay: the slowest rank, then the median of interleaved samples.",
    ("# speedup: %s over fused, on the same values in bf16. *: the default configuration."):format(baseline),
    ("# Measured peaks per rank: memory %.1f GB/s (a copy), compute %.4g TFLOPS (a bf16 matmul)."):format(
      gigabytes,
      teraflops
    ),
  }, "\n")
end

---@param case xrun.bench.Case
---@return string
function report.title(case)
  local layer = case.layer
  local name = layer.name and layer.name .. ", " or ""
  return ("%sN %d, K %d per rank, %s -> %s"):format(
    name,
    layer.n,
    layer.k,
    format_name(case),
    case.gemm.output
  )
end

---@param rows xrun.bench.GemmRow[] of one shape
---@return string? text how the default configuration compares with the fastest
function report.best(rows)
  local best, default = rows[1], nil
  for _, row in ipairs(rows) do
    best = row.fused.median < best.fused.median and row or best
    default = row.is_default and row or default
  end
  if #rows > 1 and default then
    local ratio = default.fused.median / best.fused.median
    return ("# M %d: config %d is fastest; the default takes %.2fx its time"):format(
      best.m,
      best.config,
      ratio
    )
  end
  return nil
end

---@param seconds number?
---@return number|table
local function microseconds(seconds)
  return json.or_null(seconds and seconds * 1e6)
end

---@param row xrun.bench.GemmRow
---@return table
local function row_record(row)
  local case = row.case
  local record = {
    layer = json.or_null(case.layer.name),
    m = row.m,
    n = case.layer.n,
    k = case.layer.k,
    input = format_name(case),
    output = case.gemm.output,
    config = row.config,
    config_name = row.config_name,
    config_given = row.config_given,
    default = row.is_default,
    path = row.fused.path,
    windows = row.registered,
    weight_copies = #case.weights,
    speedup = speedup(row),
    fused_adds_us = microseconds(added(row, "fused")),
    nccl_adds_us = microseconds(added(row, "gemm_nccl")),
    bound = row.bound,
    peak_share = row.share,
    error = row.error,
    correct = row.correct,
    fused_samples_us = output.microseconds(row.fused.samples),
  }
  for _, key in ipairs(PATHS) do
    record[key .. "_us"] = microseconds(row[key] and row[key].median)
  end
  return json.object(record, { "layer", "m", "n", "k", "input", "output", "config" })
end

---@param rows xrun.bench.GemmRow[]
---@param peaks xrun.bench.Peaks
---@return string
function report.json(rows, peaks)
  local results = {}
  for i, row in ipairs(rows) do
    results[i] = row_record(row)
  end
  return json.encode {
    version = output.FORMAT_VERSION,
    xrun = output.record "gemm_allreduce",
    peaks = { memory_gb_per_s = peaks.bytes_per_second / 1e9, compute_tflops = peaks.flops / 1e12 },
    results = results,
  }
end

---@param rows xrun.bench.GemmRow[]
---@return string svg
function report.chart(rows)
  local times, speedups, positions = {}, {}, {}
  local one_case = rows[1].case == rows[#rows].case
  local function add(name, row, timing)
    name = one_case and name or name .. ", " .. report.title(row.case)
    if not positions[name] then
      positions[name] = #times + 1
      times[#times + 1], speedups[#speedups + 1] = { name = name, points = {} }, { name = name, points = {} }
    end
    local baseline = (row.dense_nccl or row.dense).median
    table.insert(times[positions[name]].points, { x = row.m, y = timing.median * 1e6 })
    table.insert(speedups[positions[name]].points, { x = row.m, y = baseline / timing.median })
  end

  for i, row in ipairs(rows) do
    local config = row.config_given and ", config " .. row.config or ""
    add("fused" .. config, row, row.fused)
    if row.gemm_nccl and not row.config_given then
      add(path_title "gemm_nccl", row, row.gemm_nccl)
    end
    if i == #rows or rows[i + 1].dense ~= row.dense then
      add(path_title(row.dense_nccl and "dense_nccl" or "dense"), row, row.dense_nccl or row.dense)
    end
  end
  return plot.render {
    title = "GEMM + all-reduce" .. (one_case and ": " .. report.title(rows[1].case) or ""),
    subtitle = machine.describe(),
    x_label = "M",
    format_x = tostring,
    panels = {
      { label = "Time per call (us)", log = true, series = times },
      { label = "Speedup over " .. path_title(rows[1].gemm and "dense_nccl" or "dense"), series = speedups },
    },
  }
end

return report
