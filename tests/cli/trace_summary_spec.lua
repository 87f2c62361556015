local json = require "xrun.util.json"
local shell = require "tests.cli.support.shell"
local tables = require "tests.cli.support.tables"
local traces = require "tests.cli.support.traces"

-- An all-reduce of 1000 bytes on 3 ranks, but for what `args` says.
local function call(rank, sequence, ts, dur, args)
  local all = { timing = "device", comm = "world", comm_rank = rank, comm_size = 3, sequence = sequence }
  all.in_bytes, all.out_bytes, all.sent_bytes, all.received_bytes = 1000, 1000, 1500, 1500
  all = tables.merge(all, args)
  local name = all.name or "all_reduce"
  return { ph = "X", cat = "call", name = name, pid = rank, ts = ts, dur = dur, args = all }
end

local function encode(events, origin)
  local header = { format = "xrun-trace", version = 1, origin_unix_ns = origin or "1700000000000000000" }
  return json.encode { otherData = header, traceEvents = events }
end

-- Rounds in which rank r arrives `delay(round, r)` microseconds late, and all leave 10 us after the last.
local function rounds(count, delay)
  local events = {}
  for round = 1, count do
    local last = math.max(delay(round, 0), delay(round, 1), delay(round, 2))
    for rank = 0, 2 do
      local late = delay(round, rank)
      events[#events + 1] = call(rank, round, round * 1e6 + late, last + 10 - late)
    end
  end
  return events
end

describe("xrun trace summary", function()
  local folder = shell.scratch_folder()

  local function save(text, name)
    return shell.write(folder .. "/" .. (name or "trace.json"), text)
  end

  local function summarize(events)
    return traces.summary(save(encode(events)))
  end

  it("splits waiting from transfer, and blames the late rank, whose calls are the shortest", function()
    local path = save(encode(rounds(2, function(_, rank)
      return ({ 0, 50000, 2000 })[rank + 1]
    end)))
    local summary = traces.summary(path)
    assert.same({ 1, 1 }, { summary.version, summary.straggler })
    local early, late = summary.ranks[1].ops.all_reduce, summary.ranks[2].ops.all_reduce
    assert.same({ 100020, 100000, 20 }, { early.time_us, early.wait_us, early.transfer_us })
    assert.same({ 20, 0, 20 }, { late.time_us, late.wait_us, late.transfer_us })
    assert.same({ 0.1, 0.15 }, { early.algbw, early.busbw })
    assert.same({ 96000, 2 }, { summary.ranks[2].late_us, summary.ranks[2].last_arrivals })
    local text = shell.xrun({ "trace", "summary", path }).stdout
    assert.matches("0 +all_reduce +2 +1.953 KiB .* 100.02 ms +100.00 ms +20.0 us +0.10 +0.15\n", text)
    assert.matches("Straggler: rank 1. The others waited 96.00 ms for it; it arrived last in 2 of 2", text)
  end)

  it("does not count the last arrivals of a straggler that is seldom last", function()
    local path = save(encode(rounds(12, function(round, rank)
      return round == 5 and rank == 0 and 300000 or rank
    end)))
    local text = shell.xrun({ "trace", "summary", path }).stdout
    assert.matches("Straggler: rank 0. The others waited 300.00 ms for it, in calls or barriers.\n", text)
  end)

  it("says that a file was given twice", function()
    local path = save(encode(rounds(2, function()
      return 0
    end)))
    assert.matches("^6 calls are counted twice", traces.summary(path, path).reason)
  end)

  it("names no straggler if the ranks take turns, or for jitter", function()
    assert.equal(
      json.null,
      summarize(rounds(9, function(round, rank)
        return round % 3 == rank and 50000 or 0
      end)).straggler
    )
    assert.equal(
      json.null,
      summarize(rounds(3, function(_, rank)
        return rank * 500
      end)).straggler
    )
  end)

  -- Runs steps of { ranks } or { from, to, send = true }. All leave a call 10 us after the last has come.
  -- `work(rank, index)` is how long a rank computes before the step with that index.
  local function simulate(steps, work)
    local events, clocks, sequences = {}, {}, {}
    for _ = 1, 20 do
      for index, step in ipairs(steps) do
        local key, last = table.concat(step, ","), 0
        sequences[key] = (sequences[key] or -1) + 1
        for _, rank in ipairs(step) do
          clocks[rank] = (clocks[rank] or 0) + work(rank, index)
          last = math.max(last, clocks[rank])
        end
        for i, rank in ipairs(step) do
          local args = step.send and { name = i == 1 and "send" or "recv", peer = step[3 - i], comm_size = 4 }
            or { comm = key, comm_rank = i - 1, comm_size = #step }
          events[#events + 1] = call(rank, sequences[key], clocks[rank], last + 10 - clocks[rank], args)
          clocks[rank] = last + 10
        end
      end
    end
    return events
  end

  local GRID = { { 0, 1 }, { 2, 3 }, { 0, 2 }, { 1, 3 } }
  local PIPELINE = { { 0, 1, send = true }, { 1, 2, send = true }, { 2, 3, send = true } }

  for slow = 0, 3 do
    it("follows waits to rank " .. slow .. " across communicators, past work that all have", function()
      local summary = summarize(simulate(GRID, function(rank, index)
        return index > 2 and 20000 or rank == slow and 10000 or 1000
      end))
      assert.same({ "straggler", { slow } }, { summary.verdict, summary.stragglers })
      assert.equal(
        0,
        summary.ranks[4 - slow].late_us + summary.ranks[require("bit").bxor(slow, 1) + 1].late_us
      )
    end)

    it("follows waits to stage " .. slow .. " of a pipeline", function()
      assert.equal(
        slow,
        summarize(simulate(PIPELINE, function(rank, index)
          return index ~= math.min(rank + 1, 3) and 0 or rank == slow and 10000 or 1000
        end)).straggler
      )
    end)
  end

  it("finds no straggler among equal stages that only ever run one at a time", function()
    local ring = { PIPELINE[1], PIPELINE[2], PIPELINE[3], { 3, 0, send = true } }
    assert.equal(
      "none",
      summarize(simulate(ring, function(rank, index)
        return index == rank + 1 and 10000 or 0
      end)).verdict
    )
  end)

  -- Forwards and back through three stages: the middle one keeps both neighbours waiting, by design.
  for slow, expected in pairs { [-1] = {}, [0] = { 0 }, { 1 }, { 2 } } do
    it("does not take a pipeline's bubble for a straggler, with slow stage " .. slow, function()
      local steps = { PIPELINE[1], PIPELINE[2], { 2, 1, send = true }, { 1, 0, send = true } }
      local summary = summarize(simulate(steps, function(rank, index)
        return rank ~= steps[index][1] and 0 or (rank == 1 and 5000 or 10000) * (rank == slow and 2 or 1)
      end))
      assert.same(expected, summary.stragglers)
    end)
  end

  it("does not blame the first stage for the time that a pipeline takes to fill", function()
    local has_begun = false
    local summary = summarize(simulate({ PIPELINE[1] }, function(rank)
      local work = (rank == 0 or has_begun) and 100000 or 0
      has_begun = has_begun or rank == 1
      return work
    end))
    assert.equal("none", summary.verdict)
  end)

  it("does not name the unluckiest of ranks that are all delayed now and then", function()
    local events = rounds(12, function(round, rank)
      return round % 3 == rank and (rank == 0 and 25000 or 10000) or 0
    end)
    assert.equal("none", summarize(events).verdict)
  end)

  it("lets one short delay among many calls pass, but not a long one", function()
    for delay, verdict in pairs { [20000] = "none", [200000] = "straggler" } do
      local events = rounds(12, function(round, rank)
        return round == 5 and rank == 1 and delay or rank == round % 3 and 1 or 0
      end)
      assert.equal(verdict, summarize(events).verdict)
    end
  end)

  for name, steps in pairs { communicators = GRID, neighbours = PIPELINE } do
    it("charges a delay once, though it keeps two " .. name .. " waiting", function()
      for delay, expected in pairs { [20000] = {}, [200000] = { 1 } } do
        local calls = 0
        local summary = summarize(simulate(steps, function(rank)
          calls = calls + (rank == 1 and 1 or 0)
          return rank == 1 and calls == (steps == GRID and 9 or 10) and delay or 0
        end))
        assert.same(expected, summary.stragglers)
        assert.near(delay, summary.ranks[2].late_us, 1000)
      end
    end)
  end

  it("passes over counters, but not over a call on the same line", function()
    local counter = '{"ph":"C","name":"%s","args":{"a":1}},'
    local lines =
      { "", counter:format "a", counter:format "}},", counter:format "b" .. json.encode(call(0, 0, 0, 1)) }
    local text =
      encode({ call(0, 1, 9, 1) }):gsub('"traceEvents": *%[', "%0" .. table.concat(lines, "\n") .. ",\n")
    assert.equal(2, traces.summary(save(text)).rows[1].calls)
  end)

  it("names two slow ranks, which would hide each other", function()
    assert.same(
      { 1, 3 },
      summarize(simulate({ { 0, 1, 2, 3 } }, function(rank)
        return rank % 2 * 10000
      end)).stragglers
    )
  end)

  it("names a rank that is slow in every step, whatever single delays the others have", function()
    local summary = summarize(rounds(20, function(round, rank)
      return rank == 1 and 20000 or round % 10 == rank and 200000 or 2000
    end))
    assert.same({ 1 }, summary.stragglers)
  end)

  it("names two slow ranks of three, and cannot tell if more are", function()
    local function work(rank)
      return rank == 0 and 2000 or 20000
    end
    assert.same({ 1, 2 }, summarize(simulate({ { 0, 1, 2 } }, work)).stragglers)
    assert.matches("3 of 4 ranks keep the rest waiting", summarize(simulate({ { 0, 1, 2, 3 } }, work)).reason)
  end)

  it("names none for a rank that is only a little faster than the rest", function()
    local summary = summarize(simulate({ { 0, 1, 2 } }, function(rank)
      return rank == 0 and 95000 or 100000
    end))
    assert.equal("none", summary.verdict)
  end)

  it("does not blame the root of broadcasts for waiting on after the others have left", function()
    local events, args = {}, { name = "broadcast" }
    for step = 1, 12 do
      local root, slow = (step - 1) * 30000 + 3000, step * 30000
      local quick = math.max(root - 27000, 3000)
      table.insert(events, call(0, step, root, slow - root + 10, args))
      table.insert(events, call(1, step, quick, root - quick + 10, args))
      table.insert(events, call(2, step, slow, 10, args))
    end
    local summary = summarize(events)
    assert.same({ { 2 }, 0 }, { summary.stragglers, summary.ranks[1].late_us })
  end)

  for reason, extra in pairs {
    ["9 earlier events were dropped"] = { { cat = "dropped", pid = 0, args = { events = 9 } } },
    ["1 of 4 calls have no measured time"] = { call(0, 7, 5e6, 0, { timing = "none", replayed = true }) },
    ["has 3 of at least 8 ranks"] = { call(0, 0, 5e6, 10, { comm = "wide", comm_size = 8 }) },
    ["1 calls failed"] = { call(0, 7, 5e6, 10, { status = "peer" }) },
    ["clocks differ"] = { call(0, 7, 5e6, 10), call(1, 7, 5e6, 10), call(2, 7, 6e6, 10) },
  } do
    it("says that it cannot tell: " .. reason, function()
      local events = rounds(1, function()
        return 0
      end)
      assert.equal("none", summarize(events).verdict)
      local summary = summarize(table.move(extra, 1, #extra, #events + 1, events))
      assert.same({ "unknown", json.null }, { summary.verdict, summary.straggler })
      local text = shell.xrun({ "trace", "summary", folder }).stdout
      assert.matches("\nCannot tell whether there is a straggler: [^\n]*" .. reason .. "[^\n]*\n$", text)
    end)
  end

  it("splits rows by communicator, size and region, and shows a kernel by its name", function()
    local path = save(encode {
      call(0, 0, 0, 10, { region = "a\27[2J" }),
      call(0, 1, 20, 10, { region = "a\27[2J", in_bytes = 4096 }),
      call(0, 0, 40, 10, { comm = "half" }),
      call(0, 2, 60, 10, { name = "my_sum", op = "from_a_later_release" }),
    })
    local function rows(by)
      local found = {}
      for i, row in ipairs(traces.summary("--by", by, path).rows) do
        found[i] = { row.name, row[by], row.calls }
      end
      return found
    end
    assert.same(
      { { "all_reduce", "half", 1 }, { "all_reduce", "world", 2 }, { "my_sum", "world", 1 } },
      rows "comm"
    )
    assert.same({ { "all_reduce", 1000, 2 }, { "all_reduce", 4096, 1 }, { "my_sum", 1000, 1 } }, rows "size")
    assert.same({ "all_reduce", "a\27[2J", 2 }, rows("region")[2])
    local text = shell.xrun({ "trace", "summary", "--by", "region,comm", "--by", "size", path }).stdout
    assert.matches("0 +all_reduce +world +4 KiB +a%?%[2J +1 ", text)
    assert.matches("not colour", shell.xrun({ "trace", "summary", "--by", "colour", path }).stderr)
  end)

  it("names a rank that is a little late every time", function()
    assert.equal(
      0,
      summarize(rounds(40, function(_, rank)
        return rank == 0 and 50 or 0
      end)).straggler
    )
  end)

  it("names the rank that the others timed out on, and does not count their calls", function()
    local events = rounds(1, function()
      return 0
    end)
    events[4] = call(0, 2, 2e6, 1e6, { status = "timeout" })
    events[5] = call(2, 2, 2e6, 1e6, { status = "timeout" })
    local summary = summarize(events)
    local op = summary.ranks[1].ops.all_reduce
    assert.same({ 1, 1, 1, 1000 }, { summary.straggler, op.calls, op.failed_calls, op.in_bytes })
  end)

  it("counts the wait for a group once, shared among its members", function()
    local events = {}
    for member = 0, 1 do
      local args = { timing = "shared", member = member, members = 2, comm_size = 2 }
      events[#events + 1] = call(0, member, member * 15010, 15010, args)
      events[#events + 1] = call(1, member, 30000 + member * 10, 10, args)
    end
    local summary = summarize(events)
    local op = summary.ranks[1].ops.all_reduce
    assert.same({ 30000, 20, 30000 }, { op.wait_us, op.transfer_us, summary.ranks[2].late_us })
  end)

  it("pairs a receive with its own send, and keeps communicators apart", function()
    local ranks = summarize({
      call(2, 0, 0, 400, { name = "recv", peer = 0 }),
      call(1, 0, 100, 5, { name = "send", peer = 2 }),
      call(0, 0, 200, 5, { name = "send", peer = 2, comm = "world/1.0" }),
      call(0, 0, 300, 5, { name = "send", peer = 2 }),
    }).ranks
    assert.equal(300, ranks[3].ops.recv.wait_us)
  end)

  it("lines up the files of several nodes by their origins", function()
    local first = save(encode({ call(0, 0, 0, 40010), call(1, 0, 0, 40010) }, "1700000000000000000"), "a")
    local second = save(encode({ call(2, 0, 0, 10) }, "1700000000040000000"), "b")
    local summary = traces.summary(first, second)
    assert.same({ 2, 40000 }, { summary.straggler, summary.ranks[1].ops.all_reduce.wait_us })
  end)

  it("reads a trace from a pipe, and as editors and formatters save it", function()
    local text = encode { call(0, 0, 1500, 10) }
    local expected = traces.summary(save(text))
    local piped = shell.xrun({ "trace", "summary", "--json", "-" }, { stdin = text })
    assert.same(expected, json.decode(piped.stdout))
    shell.run { "gzip", save(text, "zipped.json") }
    assert.same(expected, traces.summary(folder .. "/zipped.json.gz"))
    assert.same(expected, traces.summary(save("\239\187\191" .. text:gsub("\n", "\r\n") .. "\r\n")))
    assert.same(expected, traces.summary(save((text:gsub(":1500", ":1.5E+3"):gsub("all_", "\\u0061ll_")))))
  end)

  local whole = encode { call(0, 0, 1, 10) }
  for cause, text in pairs {
    ["it is empty"] = "",
    ["it is truncated"] = whole:sub(1, -20),
    ["compressed data is truncated"] = "\31\139\8",
    ["UTF%-16"] = "\255\254{\0",
    ["does not start with a JSON object"] = "# nThread 1 nGpus 8",
    ['no "traceEvents"'] = "{}",
    ["otherData.format"] = '{"traceEvents":[]}',
    ["format version 3"] = whole:gsub('"version":1', '"version":3'),
    ["nested more than 64 deep"] = '{"a":' .. ("["):rep(1e6),
    ["trailing garbage"] = whole .. whole,
    ['"pid" must be a number from 0 to 65535'] = whole:gsub('"pid":0', '"pid":65536'),
    ['"in_bytes" must be a number'] = whole:gsub('"in_bytes":1000', '"in_bytes":-1'),
    ['"out_bytes" must be a whole number'] = whole:gsub('"out_bytes":1000', '"out_bytes":0.5'),
    ['"dur" must be a number'] = whole:gsub('"dur":10', '"dur":1e999999'),
    ['has no "ts"'] = whole:gsub('"ts"', '"st"'),
    ["longer than 4 MiB"] = '{"a":"' .. ("a"):rep(5e6),
    ["`xrun trace hang` reads"] = '{"version":"2.10","pg_config":{}}',
    ["an event must be an object"] = encode { 1 },
  } do
    it("refuses a file with the message: " .. cause, function()
      local result = shell.xrun { "trace", "summary", save(text) }
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches("trace.json.*" .. cause, result.stderr)
    end)
  end
end)
