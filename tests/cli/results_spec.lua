-- The readers of benchmark results.
local fuzz = require "tests.cli.support.fuzz"
local read = require "xrun.bench.results.read"

local HEAD = [[
# Collective test starting: all_reduce_perf
# nThread 1 nGpus 2 minBytes 8 maxBytes 16 step: 2(factor) warmup iters: 1 iters: 25 validation: 1
# Using devices
#  Rank  0 Group  0 Pid     71 on    7f3node device  0 [0000:53:00] Some GPU
#  Rank  1 Group  0 Pid     71 on    7f3node device  1 [0000:64:00] Some GPU
#    size       count   type  redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
]]
local LOG = HEAD
  .. [[
      1024         256  float    sum      -1    12.50    0.08    0.08       0    11.25    0.09    0.09       0
  4294967296 1073741824 float    sum      -1    16215  264.88  264.88       0  1.6e+04  265.07  265.07       0
# Out of bounds values : 0 OK
]]
local ROWS = { "1024 float sum -1 12.5 11.25", "4294967296 float sum -1 16215 16000" }

local DOCUMENT = [[
{"version":3,"args":[".\/build\/all_gather_perf"],"env":["A=b"],
 "config":{"nthreads":1,"ngpus":4,"devices":[{"rank":0,"group":0}]},
 "results":[{"size":64,"count":4,"type":"float","redop":"none","root":"    -1",
   "out_of_place":{"time":2.500000,"alg_bw":inf,"bus_bw":"nan","nwrong":null},
   "out_of_place_per_iter":{"skipped_iterations":1,"times_us":[900,2,3]},
   "in_place":{"time":2.000000,"alg_bw":0.03,"bus_bw":0.02,"nwrong":3.000000}}]}
]]

local function rows_of(text)
  local results, problem = read.text(text)
  assert.is_nil(problem)
  assert.same({}, results.unreadable)
  local rows = {}
  for i, row in ipairs(results.rows) do
    local times = ("%s %s"):format((row.out_of_place or {}).us, (row.in_place or {}).us)
    rows[i] = ("%d %s %s %s %s"):format(row.size, row.type, row.redop, row.root, times)
  end
  return rows
end

local function problem_of(text)
  return (select(2, read.text(text)))
end

describe("the log reader", function()
  it("reads rows, and what the heading says of them", function()
    assert.same(ROWS, rows_of(LOG))
    local row = read.text(LOG).rows[1]
    assert.same({ "all_reduce", 2, 0 }, { row.benchmark, row.ranks, row.in_place.wrong })
  end)

  for _, prefix in ipairs {
    "[1,0]<stdout>:",
    "0: ",
    "[0] ",
    "node-1: ",
    "2031-01-02T03:04:05.678Z ",
    "\27[32m",
  } do
    it("sees through the prefix " .. prefix:gsub("%c", "^"), function()
      local function prefixed(line)
        return prefix .. line
      end
      assert.same(ROWS, rows_of((LOG:gsub("[^\n]+", prefixed))))
      assert.same(ROWS, rows_of((LOG:gsub("\n +", "\n"):gsub("[^\n]+", prefixed))))
    end)
  end

  it("reads CRLF, a byte-order mark, UTF-16, tabs and no-break spaces", function()
    assert.same(ROWS, rows_of((LOG:gsub(" ", "\194\160"))))
    assert.same(ROWS, rows_of("\239\187\191" .. LOG:gsub("\n", "\r\n")))
    assert.same(ROWS, rows_of("\255\254" .. LOG:gsub(".", "%0\0")))
    assert.same(ROWS, rows_of((LOG:gsub("  +", "\t"))))
  end)

  it("reads the columns of older releases, without a heading", function()
    assert.same(
      { "8 half max nil 16215 9.5" },
      rows_of "8 4 half max 16215 0.00 0.00 2e-07 9.50 0.00 0.00 0e+00"
    )
    assert.same({ "8 half nil 1 35 9.5" }, rows_of "8 4 half 1 35.00 0.00 0.00 N/A 9.50 0.00 0.00 N/A")
    assert.same({ "8 half nil nil 35 9.5" }, rows_of "8 4 half 35.00 0.00 0.00 N/A 9.50 0.00 0.00 N/A")
  end)

  it("converts the first releases' milliseconds", function()
    local heading = "# bytes N type op time algbw busbw res time algbw busbw res\n"
    assert.same(
      { "8 int32 sum nil 250 500" },
      rows_of(heading .. "8 2 int sum 0.250 0.00 0.00 0e+00 0.500 0.00 0.00 0e+00")
    )
  end)

  it("does not take an old error column for a count of wrong elements", function()
    local heading = "# size count type redop time algbw busbw error time algbw busbw error\n"
    assert.is_nil(
      read.text(heading .. "8 4 half sum 3.00 0.00 0.00 2e-03 3.00 0.00 0.00 2e-03").rows[1].in_place.wrong
    )
  end)

  it("reads blank cells", function()
    assert.same({ "8 half sum nil 16215 4" }, rows_of "8 4 half sum 16215 0.00 0.00     4.00 0.00 0.00 N/A")
    assert.same({ "8 half sum nil 16215 4" }, rows_of "8 4 half sum 16215 0.00 0.00 0e+00 4.00 0.00 0.00")
    assert.same({ "8 half sum 1 3 4" }, rows_of "8 4 half sum 1 3.00 0.00 0.00     4.00 0.00 0.00 0")
    assert.same({ "8 half nil -1 3 4" }, rows_of "8 4 half        -1 3.00 0.00 0.00 0 4.00 0.00 0.00 0")
    assert.same({ "8 half sum -1 3 4" }, rows_of "8 4 half sum -1 3.00 0.00 0.00       4.00 0.00 0.00")
    assert.same({ "8 half sum -1 nil 4" }, rows_of("8 4 half sum -1" .. (" "):rep(36) .. "4.00 0.00 0.00 0"))
  end)

  it("reads per-iteration columns and timestamps", function()
    local half = "10.00 0.00 0.00 0 9.00 12.00 12.00 20.00 "
    local text = HEAD .. "8 2 float sum -1 " .. half .. half .. " 2031-01-02 03:04:05"
    assert.same({ "8 float sum -1 10 10" }, rows_of(text))
    assert.near(0.4, read.text(text).rows[1].out_of_place.error_us, 1e-9)
  end)

  it("joins a row that NCCL's own lines have broken", function()
    local noise = "7f3node:71:71 [0] NCCL INFO Channel 00/02 : 0 1 2 3 4\nother output 1 2 3 4\n"
    assert.same(ROWS, rows_of((LOG:gsub("%-1 ", "-1" .. noise .. " "))))
    assert.same(ROWS, rows_of((LOG:gsub("0    11", "0" .. noise .. "    11"))))
    assert.same(ROWS, rows_of((LOG:gsub("\n  4294", "\n" .. noise .. "  4294"))))
  end)

  it("never makes a time out of a row that was cut", function()
    local row = "64 16 float none 1 16215 0.01 0.01 0 17000 0.01 0.01 0"
    for length = #"64 16 float", #row - 1 do
      local results = read.text(LOG .. row:sub(1, length))
      local cut = results.rows[3]
      if cut then
        assert.same({ 1, 16215 }, { cut.root, cut.out_of_place.us })
      else
        assert.same({ 10 }, results.unreadable)
      end
    end
  end)
end)

describe("the JSON reader", function()
  it("reads nccl-tests' file, with its quirks", function()
    assert.same({ "64 float none -1 2.5 2" }, rows_of(DOCUMENT))
    local row = read.text(DOCUMENT).rows[1]
    assert.same({ "all_gather", 4, 3 }, { row.benchmark, row.ranks, row.in_place.wrong })
    assert.near(0.5, row.out_of_place.error_us, 1e-9)
  end)

  it("reads it as other tools save it again, or as it is pasted", function()
    local rows = rows_of(DOCUMENT)
    assert.same(
      rows,
      rows_of((DOCUMENT:gsub(":inf", ": Infinity"):gsub('"nan"', "NaN"):gsub(":64", ':"64"')))
    )
    assert.same(rows, rows_of("// the baseline\n```json\n" .. DOCUMENT .. "```\n"))
  end)

  it("names what is wrong with other files", function()
    assert.matches("empty", problem_of " \n")
    assert.matches("no result rows", problem_of "hello")
    assert.matches("gunzip", problem_of "\31\139\8")
    assert.matches("not valid JSON", problem_of(DOCUMENT:sub(1, 200)))
    assert.matches('no "results"', problem_of '{"traceEvents":[]}')
    assert.matches("nested more than 64", problem_of(("["):rep(10000)))
    assert.matches("format version 2", problem_of '{"xrun":{"version":2},"results":[]}')
    assert.matches("first is result 1", problem_of '{"results":[{"size":8,"out_of_place":{"time":"nan"}}]}')
  end)
end)

describe("damaged results", function()
  local comparison = require "xrun.bench.results.comparison"
  local report = require "xrun.bench.results.report"
  local PIECES =
    { "0", "-1", "1e999", "nan", "inf", "null", "[", "{}", '"', " ", "\n", "N/A", "float", "\0", "%", "0.5" }

  it("give sound rows or a message, and never an error", function()
    local draw = fuzz.generator()
    for round = 1, fuzz.ROUNDS do
      local intact = round % 2 == 0 and LOG or DOCUMENT
      local text = intact
      for _ = 1, draw(3) do
        local at = draw(#text)
        text = text:sub(1, at - 1) .. PIECES[draw(#PIECES)] .. text:sub(at + draw(8) - 1)
      end
      local results, problem = read.text(text)
      assert.is_true((results == nil) == (type(problem) == "string"), text)
      for _, row in ipairs(results and results.rows or {}) do
        local us = (row.out_of_place or row.in_place).us
        assert.is_true(row.size >= 0 and us >= 0 and us < math.huge, text)
      end
      if results then
        local comparing = { old = read.text(intact), new = results, tolerance = 0.05 }
        comparing.result = comparison.compare(comparing.old.rows, results.rows, 0.05)
        assert.matches("regressed", report.text(comparing) .. report.json(comparing))
      end
    end
  end)
end)
