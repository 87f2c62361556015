-- The readers of benchmark results.
local fuzz = require "tests.cli.support.fuzz"
local new_collection = require "xrun.bench.results.collection"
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
  4294967296 1073741824 float    sum      -1    16215  264.88  264.88       0    16000  265.07  265.07       0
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

local function collect(text, is_baseline)
  local results = new_collection()
  read.contents(results, { path = "file", is_baseline = is_baseline }, text)
  return results
end

local latest

local function first_row(text)
  local results = collect(text)
  latest = results -- a row lives in its list's memory
  return latest.rows:at(1), results.series[results.rows:at(1).series]
end

local function list_rows(results)
  local rows = {}
  for _, row in results.rows:each() do
    local series, first, second = results.series[row.series], row.halves[0], row.halves[1]
    local times = ("%s %s"):format(first.is_given and first.us or nil, second.is_given and second.us or nil)
    rows[#rows + 1] = series
      and ("%d %s %s %s %s"):format(row.size, series.type, series.redop, series.root, times)
  end
  return rows
end

local function rows_of(text)
  local results = collect(text)
  assert.not_matches("cannot be read", table.concat(results.failures))
  return list_rows(results)
end

local function failures_of(text)
  return table.concat(collect(text).failures, "\n")
end

local function problem_of(text)
  return select(2, pcall(collect, text, true)).message
end

describe("the log reader", function()
  it("reads rows, and what the heading says of them", function()
    assert.same(ROWS, rows_of(LOG))
    local _, series = first_row(LOG)
    assert.same(
      { "all_reduce", 2, "off", "" },
      { series.benchmark, series.ranks, series.graph, failures_of(LOG) }
    )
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

  it("reads a log that starts with JSON", function()
    for _, head in ipairs { '{"job": 7}\n', '{\n "job": 7\n}\n', '[{"node": "a"}]\n' } do
      assert.same({ ROWS, "" }, { rows_of(head .. LOG), failures_of(head .. LOG) })
    end
    assert.matches("not valid JSON", problem_of '{"job": 7}\nhello')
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
    assert.equal("", failures_of(heading .. "8 4 half sum 3.00 0.00 0.00 2e-03 3.00 0.00 0.00 2e-03"))
    assert.matches(
      "wrong at 8",
      failures_of(heading .. "8 4 half sum 3.00 0.00 0.00 2e-01* 3.00 0.00 0.00 0e+00")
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
    assert.near(0.04, first_row(text).halves[0].error, 1e-6)
  end)

  it("joins a row that NCCL's own lines have broken", function()
    local noise = "7f3node:71:71 [0] NCCL INFO Channel 00/02 : 0 1 2 3 4\nother output 1 2 3 4\n"
    assert.same(ROWS, rows_of((LOG:gsub("%-1 ", "-1" .. noise .. " "))))
    assert.same(ROWS, rows_of((LOG:gsub("0    11", "0" .. noise .. "    11"))))
    assert.same(ROWS, rows_of((LOG:gsub("\n  4294", "\n" .. noise .. "  4294"))))
  end)

  it("drops a launcher's tag from the middle of a row", function()
    local tagged = LOG:gsub("%-1 ", "-1[1,0]<stdout>: "):gsub("[^\n]+", "[1,0]<stdout>:%0")
    assert.same(ROWS, rows_of(tagged))
  end)

  it("counts the ranks of an abridged list by the last one", function()
    assert.equal(16, select(2, first_row((LOG:gsub("#  Rank  1", "...\n#  Rank 15")))).ranks)
  end)

  it("takes a long time's digits from its bandwidth", function()
    local row = first_row "17179869184 4294967296 float sum -1 1.7e+07 1.02 1.02 0 1.7e+07 1.00 1.00 0"
    assert.near(17179869184 / 1.02e3, row.halves[0].us, 1)
  end)

  it("reads rccl-tests' types, its tables of one half, and its columns of the algorithm", function()
    local half = "# in-place\n# size count type redop root time algbw busbw #wrong"
    assert.same({ "8 f8e4m3 sum -1 nil 3" }, rows_of(half .. "\n8 8 fp8_e4m3 sum -1 3.00 0.00 0.00 0"))
    local both =
      "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong algo proto nchannels\n"
    local row = "8 2 float sum -1 3.00 0.00 0.00 0 4.00 0.00 0.00 0 "
    assert.same({ "8 float sum -1 3 4" }, rows_of(both .. row .. "RING LL 4"))
    assert.same({ "8 float sum -1 3 4" }, rows_of(both .. row .. "N/A N/A N/A"))
    for _, check in ipairs { "0", "N/A" } do
      local touching = row:gsub("0 $", check) .. "COLLNET_DIRECT    SIMPLE          32"
      assert.same({ "8 float sum -1 3 4" }, rows_of(both .. touching))
    end
  end)

  for sign, log in pairs {
    ["Test NCCL failure"] = LOG .. "node: Test NCCL failure common.cu:1 'internal error'",
    ["Test timeout"] = LOG:gsub("0\n# Out", "0node: Test timeout (5s) common.cu:1\n# Out"),
    ["srun: error"] = LOG .. "srun: error: node: task 1: Killed",
    ["received signal"] = LOG .. "[node:7] *** Process received signal ***",
    ["2 FAILED"] = LOG:gsub("0 OK", "2 FAILED"),
    ["bandwidth : 1 FAILED"] = LOG .. "# Avg bus bandwidth : 1 FAILED",
    ["wrong at 1024"] = LOG:gsub("0.09       0", "0.09 1.2e+06"),
    ["row of 1024 bytes cannot be read"] = LOG:gsub("11.25", "1#.25"),
    ["stops short: the run"] = LOG:gsub("# Out.*", ""),
    ["1 of its 2 runs"] = HEAD .. LOG,
  } do
    it("finds the failure " .. sign, function()
      assert.matches(sign, failures_of(log), 1, true)
    end)
  end

  for _, line in ipairs {
    "job.sh: line 2:  2434 Killed                  ./gather_perf -b 8",
    "job.sh: line 2:  2435 Aborted                 $BENCH",
    "job.sh: line 2:  2436 Illegal instruction     $BENCH",
    "job.sh: line 2:  2438 Floating point exception$BENCH",
    "Aborted",
    "gather_perf: common.cu:10: int f(): Assertion `x' failed.",
    "job.sh: line 3: gather_perf: command not found",
    "job.sh: line 4: ./gather_perf: No such file or directory",
    "job.sh: 4: ./gather_perf: not found",
    "job.sh: 5: ./gather_perf: Permission denied",
    "mpiexec has exited due to process rank 1 with PID 7 on",
    "prterun noticed that process rank 1 with PID 7 on node a-long-name exited on",
    "PRTE has lost communication with a remote daemon.",
    "ORTE was unable to reliably start one or more daemons.",
    "mpirun was unable to find the specified executable file, and therefore",
    "mpirun was unable to launch the specified application as it could not access",
    "There are not enough slots available in the system to satisfy the 4",
    "[node:7] *** An error occurred in MPI_Allgather",
    "mpirun: Forwarding signal 15 to job",
    "[mpiexec@node] control_cb (pm/pmiserv/pmiserv_cb.c:200): assert (!closed) failed",
    "Abort(1) on node 0 (rank 0 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0",
    "srun: Job step aborted: Waiting up to 32 seconds for job step to finish.",
    "slurmstepd-node: error: execve(): bench: No such file or directory",
    "=>> PBS: job killed: walltime 79 exceeded limit 60",
  } do
    it("fails a whole table that is followed by " .. line, function()
      assert.matches(line, failures_of(LOG .. line), 1, true)
    end)
  end

  for _, line in ipairs {
    "srun: error: ioctl(TIOCGWINSZ): Inappropriate ioctl for device",
    "srun: error: Not using a pseudo-terminal, disregarding --pty option",
    "srun: Force Terminated job 7",
    "slurmstepd: error: couldn't chdir to `/home/a': No such file or directory: going to /tmp instead",
    "mpirun: Forwarding signal 18 to job",
    "[mpiexec@node] Timeout set to -1 (-1 means infinite)",
    "job.sh: line 9:  2434 Terminated              nvidia-smi dmon",
    "libibverbs: Warning: couldn't open config directory '/etc/libibverbs.d': No such file or directory",
  } do
    it("sees no failure in " .. line, function()
      local results = collect(LOG .. line)
      assert.same({ {}, {} }, { results.failures, results.doubts })
    end)
  end

  it("does not take NCCL's warnings for a failure", function()
    assert.equal("", failures_of(LOG .. "node:1:1 [0] init.cc:1 NCCL WARN Cuda failure 'invalid argument'"))
  end)

  it("never makes a time out of a row that was cut", function()
    local row = "64 16 float none 1 16215 0.01 0.01 0 17000 0.01 0.01 0"
    for length = #"64 16 float", #row - 1 do
      local results = collect(LOG .. row:sub(1, length))
      local cut = list_rows(results)[3]
      if cut then
        assert.matches("^64 float none 1 16215 ", cut)
      else
        assert.matches("line 10: the row of 64 bytes cannot be read", results.failures[1])
      end
    end
  end)
end)

describe("the JSON reader", function()
  it("reads nccl-tests' file, with its quirks", function()
    assert.same({ "64 float none -1 2.5 2" }, rows_of(DOCUMENT))
    local row, series = first_row(DOCUMENT)
    assert.same({ "all_gather", 4, true }, { series.benchmark, series.ranks, row.halves[1].is_wrong })
    assert.near(0.2, row.halves[0].error, 1e-6)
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
    assert.matches("format version 3", problem_of '{"xrun":{"version":3},"results":[]}')
    assert.matches("2,000,000 values", problem_of('{"a":[' .. ("[],"):rep(600000) .. "0]}"))
  end)

  it("reads numbers as Lua does", function()
    local draw = fuzz.generator()
    for _ = 1, 200 do
      local number = ("%d.%d%s"):format(draw(10 ^ draw(9)), draw(10 ^ draw(9)), draw(5) == 1 and "e-2" or "")
      local row = first_row(('{"results":[{"size":8,"in_place":{"time":%s}}]}'):format(number))
      assert.equal(tonumber(number), row.halves[1].us)
    end
  end)

  it("finds the signs of a failed run", function()
    local function with(ending)
      return failures_of('{"results":[{"size":8,"out_of_place":{"time":1}}' .. ending)
    end
    assert.equal("", with '],"out_of_bounds":{"count":0,"okay":"true"},"errors":[""]}')
    assert.matches("stops short", with ',{"size":16,"out_')
    assert.matches("stops short", with '],"start_time":"noon"}')
    assert.matches("result 2, of 16 bytes, cannot be read", with ',{"size":16}]}')
    assert.matches(
      "cannot be read",
      with ',{"size":16,"out_of_place":{"time":1},"in_place":{"time":"nan"}}]}'
    )
    assert.matches("4 FAILED", with '],"out_of_bounds":{"count":4,"okay":false}}')
    assert.matches("bandwidth FAILED", with '],"average_bus_bandwidth":{"okay":"false"}}')
  end)

  it("reads rccl-tests' records, as a list or one to a line", function()
    local record = '{"name":"AllReduce", "ranks":2, "gpusPerRank":8, "size":8, "type":"half", '
      .. '"redop":"sum", "inPlace":%d, "time":%d, "%s":"%s"}'
    local first, second = record:format(0, 3, "wrong", "N/A"), record:format(1, 4, "#wrong", "2")
    for _, text in ipairs { ("[\n%s,\n%s\n]"):format(first, second), first .. "\n" .. second .. "\n" } do
      assert.same({ "8 half sum nil 3 nil", "8 half sum nil nil 4" }, rows_of(text))
      local _, series = first_row(text)
      assert.same({ "all_reduce", 16 }, { series.benchmark, series.ranks })
      assert.equal("file: result 2 is wrong at 8 bytes", failures_of(text))
    end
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
      local is_read, results = pcall(collect, text)
      if is_read then
        for _, row in results.rows:each() do
          local us = row.halves[0].us + row.halves[1].us
          assert.is_true(row.size >= 0 and us >= 0 and us < math.huge, text)
        end
        local result, pieces = comparison.compare(collect(intact), results, 0.05), {}
        report.text(result, { causes = result.failures, warnings = {} }, function() end)
        report.json(result, { causes = result.failures, warnings = {} }, function(piece)
          pieces[#pieces + 1] = piece
        end)
        assert.equal(result.pairs.count, #require("xrun.util.json").decode(table.concat(pieces)).rows)
      else
        assert.equal("file", results.kind, results)
      end
    end
  end)
end)
