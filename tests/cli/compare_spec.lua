local json = require "xrun.util.json"
local lfs = require "lfs"
local shell = require "tests.cli.support.shell"
local sorted_keys = require "xrun.util.sorted_keys"

describe("xrun compare", function()
  local folder = shell.scratch_folder()

  local function row(size, us, options)
    options = options or {}
    local format = "%d %d %s %s -1 %.2f 0.00 0.00 %d %.2f 0.00 0.00 0\n"
    return format:format(
      size,
      size / 4,
      options.type or "float",
      options.op or "sum",
      us,
      options.wrong or 0,
      options.in_place or us
    )
  end

  local function compare(old, new, ...)
    local old_path, new_path = shell.write(folder .. "/old", old), shell.write(folder .. "/new", new)
    return shell.xrun { "compare", old_path, new_path, ... }
  end

  local function verdict(old, new, ...)
    local result = compare(old, new, "--json", ...)
    local document = json.decode(result.stdout)
    assert.equal(document.regressed and 1 or 0, result.status)
    return document
  end

  local function sampled(us, samples)
    local record = { size = 8, type = "float", statistic = "median", out_of_place = { time = us } }
    record.out_of_place_per_iter = { times_us = samples }
    return json.encode { results = { record } }
  end

  it("fails past --max-regress, which is 5% by default", function()
    assert.is_false(verdict(row(8, 100), row(8, 105)).regressed)
    assert.is_true(verdict(row(8, 100), row(8, 106)).regressed)
    assert.is_false(verdict(row(8, 100), row(8, 106), "--max-regress", "10%").regressed)
    assert.is_true(verdict(row(8, 100), row(8, 101), "--max-regress", "0.5%").regressed)
    assert.matches("1.060.*REGRESSED.*1 of 1 rows regressed", compare(row(8, 100), row(8, 106)).stdout)
  end)

  it("fails for a row that is slower in place, or wrong", function()
    assert.is_true(verdict(row(8, 100), row(8, 100, { in_place = 120 })).regressed)
    local heading = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
    assert.equal("wrong", verdict(row(8, 100), heading .. row(8, 50, { wrong = 1 })).rows[1].verdict)
  end)

  it("sees a regression whichever cell of its row is blank", function()
    local function line(size, us, blank)
      local cells = { "0", us, "1.00", "1.75", "0", us, "1.00", "1.75", "0" }
      cells[blank or #cells + 1] = ""
      return ("%12d %12d   float     sum" .. ("%9s"):rep(9) .. "\n"):format(size, size / 4, unpack(cells))
    end
    local old = line(8, "63896") .. line(16, "63896")
    for blank = 1, 9 do
      local first = verdict(old, line(8, "70286", blank) .. line(16, "63896")).rows[1]
      assert.same({ 8, true }, { first.size, first.regressed })
      assert.equal(blank == 2 and json.null or 70286, first.new_us)
      assert.equal(blank == 6 and json.null or 70286, first.in_place.new_us or json.null)
    end
    assert.is_true(verdict(old, line(8, "70286"):gsub("sum", "   ") .. line(16, "63896")).regressed)
  end)

  it("does not judge rows of no bytes", function()
    assert.is_false(verdict(row(0, 0.1) .. row(8, 5), row(0, 0.3) .. row(8, 5)).regressed)
  end)

  it("matches by size and type in any order, and lists the rest", function()
    local half = { type = "half" }
    local document = verdict(
      row(8, 10) .. row(8, 20, half) .. row(16, 1),
      row(32, 1) .. row(8, 19, half) .. row(8, 9),
      "--allow-missing"
    )
    assert.equal(2, #document.rows)
    assert.same({ 8, 10, 9 }, { document.rows[1].size, document.rows[1].old_us, document.rows[1].new_us })
    assert.same(
      { "half", 20, 19 },
      { document.rows[2].type, document.rows[2].old_us, document.rows[2].new_us }
    )
    assert.same({ 16, 32 }, { document.only_old[1].size, document.only_new[1].size })
  end)

  it("keeps the reductions of one file apart", function()
    local document = verdict(row(8, 10) .. row(8, 50, { op = "prod" }), row(8, 50, { op = "prod" }))
    assert.same({ 1, 50 }, { #document.rows, document.rows[1].old_us })
  end)

  it("allows for the noise of samples, and of repeated rows", function()
    local steady, noisy = { 109, 110, 110, 110, 111 }, { 80, 95, 110, 125, 140 }
    assert.is_true(verdict(sampled(100, { 99, 100, 101 }), sampled(110, steady)).regressed)
    assert.equal("noise", verdict(sampled(100, { 99, 100, 101 }), sampled(110, noisy)).rows[1].verdict)
    assert.is_true(verdict(sampled(100, { 99, 100, 101 }), sampled(200, noisy)).regressed)
    local repeated = verdict(row(8, 100), row(8, 80) .. row(8, 110) .. row(8, 140)).rows[1]
    assert.same({ 110, "noise" }, { repeated.new_us, repeated.verdict })
  end)

  it("recomputes bus bandwidth from an old log, and calls it normalised", function()
    local log = "# Using devices\n"
    for rank = 0, 7 do
      log = log .. ("#   Rank  %d Pid 1 on node device  %d [0x00] GPU\n"):format(rank, rank)
    end
    log = log .. "8589934592 2147483648 float sum 63896 134.44 235.26 N/A 63959 134.30 235.03 N/A\n"
    log = log .. "# Out of bounds values : 0 OK\n"
    assert.matches("134.44 +235.26.*algbw x 1.75, a normalised figure", compare(log, log).stdout)
    local doubled = verdict(log, (log:gsub("63896", "31948"))).rows[1]
    assert.near(2 * 235.26, doubled.new_busbw, 0.01)
  end)

  it("reads standard input for -", function()
    local result = shell.xrun(
      { "compare", shell.write(folder .. "/old", row(8, 1)), "-" },
      { stdin = row(8, 2) }
    )
    assert.equal(1, result.status)
    assert.matches("2.000", result.stdout)
  end)

  local HEADING = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
  local FOOTER = "# Out of bounds values : 0 OK\n"

  local function result_file(own, config)
    own.benchmark = "all_reduce"
    local results = { { size = 8, type = "float", out_of_place = { time = 1 } } }
    return json.encode { xrun = own, config = config, results = results }
  end

  local function runs(name, files)
    local path = folder .. "/" .. name
    lfs.mkdir(path)
    for file, text in pairs(files) do
      shell.write(path .. "/" .. file, text)
    end
    return path
  end

  it("fails on a failed new run whatever is allowed, and only warns of a failed baseline", function()
    local broken = row(8, 1) .. "16 4 float sum -1 12."
    local result = compare(row(8, 1), broken, "--allow-missing", "--allow-different")
    assert.equal(1, result.status)
    assert.matches("FAILED: .*line 2: the row of 16 bytes cannot be read", result.stdout)
    assert.not_matches("None of", result.stdout)
    assert.equal(1, compare(row(8, 1), row(8, 1) .. row(16, 1, { wrong = 2 })).status)
    assert.equal(1, compare(row(8, 1), "node: Test CUDA failure common.cu:1 'out of memory'").status)
    result = compare(broken, row(8, 1))
    assert.equal(0, result.status)
    assert.matches("the baseline has failed", result.stderr)
  end)

  it("holds a missing footer or an error of NCCL against NEW only if OLD is free of it", function()
    local trimmed, warned = HEADING .. row(8, 1), HEADING .. row(8, 1) .. FOOTER .. "# error: no device 3\n"
    for _, new in ipairs { trimmed, warned } do
      assert.equal(1, compare(trimmed .. FOOTER, new).status)
      assert.equal(0, compare(new, new).status)
    end
  end)

  it("holds the shell's word on other commands against NEW if no row follows, and OLD lacks it", function()
    local good = HEADING .. row(8, 1) .. FOOTER
    for _, line in ipairs { "Terminated\n", "a.sh: line 7:  999 Killed     $X\n", "sh: 1: x: not found\n" } do
      assert.equal(1, compare(good, good .. line).status)
      assert.equal(0, compare(good, line .. good).status)
      assert.equal(0, compare(good .. line:gsub(" 999", "1000"), good .. line).status)
    end
  end)

  it("fails on rows or halves that NEW lacks, unless that is allowed", function()
    for _, new in ipairs { row(8, 1), row(8, 1) .. "16 4 float sum -1 1.00 0.00 0.00 0" } do
      assert.matches("1 row is missing", verdict(row(8, 1) .. row(16, 1), new).failures[1])
      assert.is_false(verdict(row(8, 1) .. row(16, 1), new, "--allow-missing").regressed)
    end
  end)

  it("refuses unlike runs, unless that is allowed", function()
    local usual = result_file({ ranks = 2, backend = "cuda", buffers = { "plain" } }, { graph = 0 })
    for difference, other in pairs {
      ["ranks (2, then 4)"] = result_file { ranks = 4 },
      ["backend (GPU, then host)"] = result_file { backend = "host" },
      ["buffers (plain, then window)"] = result_file { buffers = { "window" } },
      ["graph (off, then on)"] = result_file({}, { graph = 5 }),
    } do
      local result = compare(usual, other, "--json")
      assert.equal(2, result.status)
      assert.matches(difference, result.stderr, 1, true)
      assert.equal(0, compare(usual, other, "--allow-different").status)
    end
  end)

  it("says which settings differ", function()
    local old = result_file { settings = { NCCL_ALGO = "Ring", NCCL_DEBUG = "WARN", NCCL_PROTO = "LL" } }
    local new = result_file { settings = { NCCL_ALGO = "Tree", NCCL_DEBUG = "WARN" } }
    local expected = "differ: NCCL_ALGO (Ring, then Tree), NCCL_PROTO (LL, then unset)."
    assert.matches(expected, compare(old, new).stdout, 1, true)
  end)

  it("keeps the tables of a log apart, even with the same columns", function()
    local function log(first, second)
      return HEADING .. row(8, first) .. FOOTER .. HEADING .. row(8, second) .. FOOTER
    end
    local rows = verdict(log(100, 50), log(90, 58)).rows
    assert.same({ false, true, 2 }, { rows[1].regressed, rows[2].regressed, rows[2].table })
  end)

  it("never lets noise hide that every repeat is clearly slower", function()
    assert.is_true(
      verdict(row(8, 99) .. row(8, 100) .. row(8, 101), row(8, 130) .. row(8, 200) .. row(8, 900)).regressed
    )
    assert.is_true(verdict(row(8, 100):rep(3), row(8, 100) .. row(8, 200):rep(2)).regressed)
    assert.matches("no estimate of noise", compare(row(8, 1), row(8, 1)).stdout)
  end)

  it("takes a folder as runs, and passes over its other files", function()
    local old =
      runs("a", { ["1.log"] = row(8, 100), ["2.log"] = row(8, 90), ["3.log"] = row(8, 500), notes = "hi" })
    local new =
      runs("b", { ["1.log"] = row(8, 95), ["2.log"] = row(8, 110), ["3.log"] = row(8, 112), ["1.err"] = "" })
    local result = shell.xrun { "compare", "--json", old, new }
    local first = json.decode(result.stdout).rows[1]
    assert.same({ 0, 100, 110, "noise" }, { result.status, first.old_us, first.new_us, first.verdict })
    assert.matches("passed over .*/notes", result.stderr)
    for _, fourth in ipairs { "", row(16, 1), "Segmentation fault", "xrun: no such file" } do
      shell.write(new .. "/4.log", fourth)
      assert.equal(1, shell.xrun({ "compare", old, new }).status)
    end
  end)

  local comparisons = 0

  local function compare_folders(old, new, ...)
    comparisons = comparisons + 1
    return shell.xrun { "compare", runs("old" .. comparisons, old), runs("new" .. comparisons, new), ... }
  end

  it("fails on a file without results where OLD's of that name has some", function()
    local old = { ["east.out"] = row(8, 1), ["west.out"] = row(8, 1), notes = "hi" }
    for _, text in ipairs { "", "no route to west", '{"error":1}' } do
      local result = compare_folders(old, { ["east.out"] = row(8, 1), ["west.out"] = text, notes = "hi" })
      assert.same({ 1, 1 }, { result.status, shell.count(result.stdout, "FAILED") })
      assert.matches("west.out: it is named like a run", result.stdout)
    end
  end)

  it("fails on a file that holds only a failure line", function()
    for _, text in ipairs { "srun: Job step aborted", "bash: mpirun: command not found" } do
      assert.equal(1, compare_folders({ a = row(8, 1) }, { a = row(8, 1), b = text }).status)
    end
  end)

  it("takes a log's times unless the JSON of its name has results", function()
    for document, status in pairs { ['{"host":"a"}'] = 1, [sampled(1)] = 0 } do
      local old = { ["a.json"] = document, ["a.err"] = row(8, 1), b = row(16, 1) }
      local new = { ["a.json"] = document, ["a.err"] = row(8, 3), b = row(16, 1) }
      assert.equal(status, compare_folders(old, new).status)
    end
  end)

  it("fails on a time of 0, which is no improvement", function()
    for _, new in ipairs { row(8, 0), row(8, 1, { in_place = 0 }), sampled(0) } do
      local result = compare(row(8, 1), new, "--allow-missing")
      assert.equal(1, result.status)
      assert.matches("the row of 8 bytes has a time of 0", result.stdout)
      assert.not_matches("improved", result.stdout)
    end
    local alone = "# Rank 0 Pid 1 on node device 0\n" .. row(0, 0) .. row(8, 1, { in_place = 0 })
    assert.equal(0, compare(alone, alone).status)
  end)

  -- A folder's logs, from the time of each file, which then has four sizes, or of each of its rows.
  local function logs(times)
    local files = {}
    for name, us in pairs(times) do
      local rows = {}
      for i = 1, type(us) == "table" and #us or 4 do
        rows[i] = row(8 * i, type(us) == "table" and us[i] or us)
      end
      files[name .. ".log"] = table.concat(rows)
    end
    return files
  end

  local function nodes(count, slow)
    local times = {}
    for i = 1, count do
      times["n" .. i] = slow and slow[i] or 10
    end
    return times
  end

  -- OLD, NEW, and the files whose rows regress, where "pool" is all of them as repeats.
  for title, case in pairs {
    ["unlike files that all slow down"] = { { near = 10, far = 40 }, { near = 20, far = 80 }, "far near" },
    ["unlike files, one by 10%"] = { { a = 10, b = 60 }, { a = 11, b = 60 }, "a" },
    ["unlike files, one at one size"] = { { a = 10, b = 60 }, { a = { 10, 10, 10, 20 }, b = 60 }, "a" },
    ["unlike files with numbers"] = { nodes(3, { 5, 20 }), nodes(3, { 10, 20 }), "n1" },
    ["repeats of unlike things"] = {
      { a1 = 10, a2 = 10, a3 = 10, b1 = 40, b2 = 40, b3 = 40 },
      { a4 = 13, a5 = 13, a6 = 13, b4 = 40, b5 = 90, b6 = 40 },
      "a#",
    },
    ["repeats that all slow down"] = { nodes(3), nodes(3, { 13, 14, 13 }), "pool" },
    ["repeats with a disturbed run a side"] = { nodes(3, { 30 }), nodes(3, { 10, 30 }), "" },
    ["repeats with disturbed rows"] = {
      { mon = 10, tue = 11, wed = { 10, 10, 10, 30 } },
      { mon = 11, tue = { 90, 10, 10, 10 }, wed = { 10, 10, 10, 30 } },
      "",
    },
  } do
    it("judges " .. title, function()
      local result, regressed = compare_folders(logs(case[1]), logs(case[2]), "--json"), {}
      for _, one in ipairs(json.decode(result.stdout).rows) do
        regressed[one.file or "pool"] = regressed[one.file or "pool"] or one.regressed or nil
      end
      assert.equal(case[3], table.concat(sorted_keys(regressed), " "))
      assert.equal(case[3] == "" and 0 or 1, result.status)
    end)
  end

  local FLAT, TAIL = { 10, 10, 10, 10, 10, 10, 10, 10 }, { 10, 10, 10, 10, 10, 100, 100, 100 }
  local SPIKES = { 10, 100, 100, 10, 10, 10, 10, 100 }

  -- OLD, NEW, the status, and the report's last line with its folders left out.
  for title, case in pairs {
    ["one of three like files"] = { { a = 10, b = 10, c = 10 }, { a = 10, b = 13, c = 10 }, 1, "FAILED: b" },
    ["a file that becomes like another"] = { { a = 10, b = 40 }, { a = 40, b = 40 }, 1, "FAILED: a.log" },
    ["two slow nodes of many"] = { nodes(16), nodes(16, { 15, 15 }), 1, "FAILED: n2.log takes 1.50" },
    ["one slow node of two"] = { nodes(2), nodes(2, { 20 }), 1, "FAILED: n1.log takes 2.00" },
    ["one far slower node"] = { nodes(8), nodes(8, { 100 }), 1, "FAILED: n1.log takes 10.00" },
    ["a case that is slow at large sizes"] = {
      { ring = FLAT, tree = FLAT, nvls = FLAT },
      { ring = FLAT, tree = FLAT, nvls = TAIL },
      1,
      "FAILED: nvls.log takes at least 10.00 times as long as before, from 48 B to 64 B",
    },
    ["cases that swap their times"] = { { a = FLAT, b = TAIL }, { a = TAIL, b = FLAT }, 1, "FAILED: a.log" },
    ["a case whose repeats are slow at large sizes"] = {
      { a1 = FLAT, a2 = FLAT, b1 = FLAT, b2 = FLAT, c1 = FLAT, c2 = FLAT },
      { a1 = FLAT, a2 = FLAT, b1 = FLAT, b2 = FLAT, c1 = TAIL, c2 = TAIL },
      1,
      "FAILED: c2.log",
    },
    ["a repeat that is slow at large sizes"] = {
      nodes(3, { FLAT, FLAT, FLAT }),
      nodes(3, { FLAT, TAIL, FLAT }),
      0,
      "Warning: n2.log takes at least 10.00",
    },
    ["scattered slow rows, nor takes them for more"] = {
      { a = FLAT, b = FLAT, c = FLAT },
      { a = FLAT, b = SPIKES, c = FLAT },
      0,
      "None of 8 rows",
    },
    ["a disturbed repeat"] = { nodes(3), nodes(3, { 40 }), 0, "Warning: n1.log takes 4.00 times as long" },
    ["a disturbed repeat of another name"] = { { a = 10, b = 10 }, { c = 10, d = 13 }, 0, "Warning: d.log" },
    ["a far slower, renamed file"] = { { good = 10 }, nodes(4, { 60 }), 1, "FAILED: n1.log takes 6" },
    ["unlike files that slow down under other numbers"] = {
      { job1 = 10, job2 = 40 },
      { job3 = 60, job4 = 15 },
      1,
      "FAILED: job3.log takes 1.50 times as long as job2.log",
    },
    ["a slow one of two renamed files"] = { { a = 10, b = 40 }, { c = 20, d = 40 }, 1, "FAILED: c.log" },
    ["renamed files that keep their times"] = { { a = 10, b = 40 }, { c = 40, d = 10 }, 0, "None of 4 rows" },
    ["a lost file"] = { { a = 10, b = 10 }, { a = 10 }, 1, "FAILED: NEW has no file like b.log" },
    ["a gap in the numbers"] = { { n9 = 1, n10 = 1 }, { n10 = 1 }, 1, "FAILED: NEW has no file like n9.log" },
    ["a lost set of repeats"] = { { a1 = 1, b1 = 1 }, { a2 = 1 }, 1, "FAILED: NEW has no file like b1.log" },
    ["fewer repeats"] = { nodes(10), nodes(9), 0, "Warning: NEW has no file like n10.log" },
    ["later repeats"] = { nodes(3), { n3 = 10, n4 = 10 }, 0, "None of 4 rows" },
  } do
    it("lets no pool hide " .. title, function()
      local result = compare_folders(logs(case[1]), logs(case[2]))
      assert.equal(case[3], result.status)
      assert.matches(case[4], result.stdout:match("([^\n]*)\n$"):gsub("%S*/", ""), 1, true)
    end)
  end

  it("only warns of a lost file where that is allowed", function()
    local result = compare_folders(logs { a = 1, b = 1 }, logs { a = 1 }, "--allow-missing", "--json")
    assert.equal(0, result.status)
    assert.matches("NEW has no file like .*b.log$", json.decode(result.stdout).warnings[1])
  end)

  it("tells a folder's collectives apart by their files' names, where the logs give none", function()
    local old = runs("a", { ["allgather.log"] = row(8, 100), ["alltoall.log"] = row(8, 50) })
    local new = runs("b", { ["allgather.log"] = row(8, 90), ["alltoall.log"] = row(8, 60) })
    assert.matches("alltoall[^\n]*1.200[^\n]*REGRESSED", shell.xrun({ "compare", old, new }).stdout)
  end)

  it("draws old against new, but not over an input", function()
    compare(row(8, 100) .. row(16, 100), row(8, 100) .. row(16, 150), "--plot", folder .. "/chart.svg")
    local chart = shell.read(folder .. "/chart.svg")
    assert.same({ 5, 1 }, { shell.count(chart, "<polyline"), shell.count(chart, 'r="7"') })
    assert.equal(2, compare(row(8, 1), row(8, 1), "--plot", folder .. "/old").status)
    assert.equal(row(8, 1), shell.read(folder .. "/old"))
  end)

  it("opens results of version 1, and lets a new run replace them", function()
    for name, rows in pairs { collective = 2, variants = 2, gemm = 1, sweep = 1 } do
      local text = shell.read(("tests/fixtures/results_v1/%s.json"):format(name))
      local result = verdict(text, text)
      assert.same({ rows, false }, { #result.rows, result.regressed })
      assert.is_truthy(require("xrun.bench.output").RESULTS.recognize(text))
    end
  end)

  it("gives status 2 and the cause for what it cannot compare", function()
    local function refusal(result)
      assert.same({ 2, "" }, { result.status, result.stdout })
      return result.stderr
    end
    assert.matches("no rows match by size, type", refusal(compare(row(8, 1), row(8, 1, { type = "half" }))))
    local gather, scatter =
      "# Collective test starting: gather_perf\n", "# Collective test starting: scatter_perf\n"
    assert.matches(
      "8 float gather.*8 float scatter",
      refusal(compare(gather .. row(8, 1) .. FOOTER, scatter .. row(8, 1) .. FOOTER))
    )
    assert.matches("/new: it is empty", refusal(compare(row(8, 1), "")))
    assert.matches("No such file", refusal(shell.xrun { "compare", folder .. "/none", folder .. "/old" }))
    assert.matches(
      "limit of 67108864 bytes",
      refusal(shell.xrun { "compare", "/dev/zero", folder .. "/old" })
    )
    assert.matches("write 5%% or 0.05%%", refusal(compare(row(8, 1), row(8, 1), "--max-regress", "0.05")))
  end)
end)
