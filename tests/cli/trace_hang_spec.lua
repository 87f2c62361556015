local json = require "xrun.util.json"
local shell = require "tests.cli.support.shell"
local tables = require "tests.cli.support.tables"
local traces = require "tests.cli.support.traces"

local FIXTURES = shell.source_dir .. "/tests/fixtures/traces"

-- Six ranks: two pipeline stages of three. As with NCCL, a dump lists the groups that its rank has used.
local GROUPS = { ["0"] = { 0, 1, 2, 3, 4, 5 }, ["1"] = { 0, 1, 2 }, ["2"] = { 3, 4, 5 } }
GROUPS["3"], GROUPS["4"], GROUPS["5"] = { 0, 3 }, { 1, 4 }, { 2, 5 }

local function entry(group, name, sequence, more)
  local is_p2p = name:find "^send" ~= nil or name:find "^recv" ~= nil
  return tables.merge({
    process_group = { tostring(group), group == 0 and "default_pg" or "undefined" },
    pg_id = group == 0 and 0 or group <= 2 and 1 or 2,
    profiling_name = "nccl:" .. name,
    collective_seq_id = is_p2p and 0 or sequence,
    p2p_seq_id = is_p2p and sequence or 0,
    is_p2p = is_p2p,
    input_sizes = { { 4, 8 } },
    output_sizes = { { 4, 8 } },
    input_dtypes = { "BFloat16" },
    output_dtypes = { "BFloat16" },
    state = "scheduled",
    retired = false,
  }, more)
end

local DONE = { state = "completed", retired = true }

describe("xrun trace hang", function()
  local folder = shell.scratch_folder()

  -- `calls` has each rank's entries, or false for no dump. `completed` has its three groups' counters.
  local function dump(calls, completed)
    for rank = 0, 5 do
      local config, status = {}, {}
      for id, name in ipairs { "0", rank < 3 and "1" or "2", tostring(3 + rank % 3) } do
        config[name] = { name = name, desc = "", ranks = "[" .. table.concat(GROUPS[name], ", ") .. "]" }
        local counters = completed and completed[rank] or {}
        status[tostring(id - 1)] = { last_completed_collective = tostring(counters[id] or -1) }
      end
      local entries = calls[rank]
      if entries ~= false then
        local text =
          json.encode { version = "2.10", pg_config = config, pg_status = status, entries = entries }
        shell.write(("%s/job7_rank_%d.json"):format(folder, rank), text)
      end
    end
    local hang = traces.hang(folder)
    return { hang.culprits, hang.chain[1] and hang.chain[1].state }
  end

  -- The second stage waits in an all-reduce, and the first for the second, but for what `odd` says.
  local function with(odd)
    local calls = {}
    for rank = 0, 2 do
      calls[rank], calls[rank + 3] = { entry(3 + rank, "recv 0<-1", 9) }, { entry(2, "all_reduce", 7) }
    end
    return tables.merge(calls, odd)
  end

  it("follows sends and collectives to a rank that makes no call, and shows the chain", function()
    assert.same({ { 4 }, "idle" }, dump(with { [4] = {} }))
    shell.write(folder .. "/notes 2.txt", "not a dump")
    shell.write(folder .. "/config1.json", '{"version": 1}')
    local result = shell.xrun { "trace", "hang", folder }
    assert.same({
      "Culprit: rank 4",
      "  rank 4: in no call, and had not made the one awaited",
      "Held up, nearest first:",
      "  rank 1: in recv #9 of 32 x BFloat16 on group 4, waiting for rank 4",
      "  ranks 3,5: in all_reduce #7 of 32 x BFloat16 on group 2, waiting for rank 4",
      "  ranks 0,2: in recv #9 on 2 groups, waiting for ranks 3,5",
    }, shell.lines(result.stdout))
    assert.equal("", result.stderr)
  end)

  it("names a rank that holds a call which its peers have finished, though it has made all since", function()
    assert.same(
      { { 5 }, "stalled" },
      dump(with { [5] = { entry(2, "all_gather", 6), entry(2, "all_reduce", 7) } })
    )
  end)

  it(
    "knows from the counters that peers have finished a call, when they have none left on its group",
    function()
      local calls = { [0] = { entry(1, "all_reduce", 5), entry(0, "all_reduce", 2) } }
      for rank = 1, 5 do
        calls[rank] = { entry(0, "all_reduce", 2) }
      end
      assert.same({ { 0 }, "stalled" }, dump(calls, { { 1, 5 }, { 1, 5 } }))
    end
  )

  it("names a rank without a dump only if the waits lead to it", function()
    assert.same({ { 5 }, "missing" }, dump(with { [5] = false, [0] = false }))
    assert.same({ 0, 5 }, traces.hang(folder).missing)
  end)

  it("takes a half-written dump for a missing one, and says so", function()
    dump(with { [5] = false })
    shell.write(folder .. "/job7_rank_5", "\128\2}q\0(X\7\0\0\0ver")
    local result = shell.xrun { "trace", "hang", folder }
    assert.matches("^Culprit: rank 5\n", result.stdout)
    assert.matches("job7_rank_5: the pickle is truncated", result.stderr)
  end)

  it("does not name a rank whose dump is only unreadable beside another culprit", function()
    assert.same({ 4, 5 }, dump(with { [4] = {}, [5] = false })[1])
    shell.write(folder .. "/job7_rank_5", "\128\2}q\0(X\7\0\0\0ver")
    local hang = traces.hang(folder)
    assert.same({ { 4 }, { 5 } }, { hang.culprits, hang.missing })
  end)

  for what, odd in pairs {
    operation = entry(2, "broadcast", 7),
    size = entry(2, "all_reduce", 7, { input_sizes = { { 4, 4 } }, state = "completed" }),
    dtype = entry(2, "all_reduce", 7, { input_dtypes = { "Float" } }),
  } do
    it("names the rank whose call has another " .. what, function()
      assert.same({ { 3 }, "mismatch" }, dump(with { [3] = { odd } }))
    end)
  end

  it("lets all-to-alls be uneven", function()
    local uneven = entry(2, "all_to_all", 7, { input_sizes = { { 1 } } })
    assert.same(
      { { 5 }, "idle" },
      dump(with { [3] = { uneven }, [4] = { entry(2, "all_to_all", 7) }, [5] = {} })
    )
  end)

  it("names the rank that strayed from the order of the others, and both of a pair", function()
    assert.same(
      { { 3 }, "deadlock" },
      dump {
        [0] = { entry(0, "all_reduce", 1) },
        { entry(0, "all_reduce", 1) },
        { entry(0, "all_reduce", 1) },
        { entry(2, "all_reduce", 1) },
        { entry(0, "all_reduce", 1) },
        { entry(0, "all_reduce", 1) },
      }
    )
    assert.same(
      { { 0, 3 }, "deadlock" },
      dump { [0] = { entry(3, "recv 0<-1", 1) }, [3] = { entry(3, "recv 1<-0", 1) } }
    )
  end)

  it("names only the stray rank of a circle of two, if the other is where the rest are", function()
    local usual = { entry(0, "all_reduce", 1) }
    assert.same(
      { { 3 }, "deadlock" },
      dump { [0] = usual, usual, usual, { entry(3, "all_reduce", 1) }, usual, usual }
    )
  end)

  it("names only the rank whose call every circle leads through", function()
    local function on(group)
      return { entry(group, "all_reduce", 1) }
    end
    assert.same(
      { { 2 }, "deadlock" },
      dump { [0] = on(1), on(1), on(0), on(3), on(4), on(5) }
    )
  end)

  it("names two ranks that strayed into different calls, and not the rest", function()
    local usual = { entry(0, "all_reduce", 1) }
    assert.same(
      { { 3, 4 }, "deadlock" },
      dump { [0] = usual, usual, usual, { entry(3, "all_reduce", 1) }, { entry(4, "all_reduce", 1) }, usual }
    )
  end)

  it("takes the state of a batch's sends from the entry that ends it", function()
    local function batch(send, state)
      return {
        entry(3, send, 1),
        entry(3, "coalesced", 0, tables.merge({ p2p_seq_id = 1, is_p2p = true }, state)),
      }
    end
    assert.same({ {} }, dump { [0] = batch("send 0->1", DONE), [3] = batch("recv 1<-0", DONE) })
    assert.same({ { 3 }, "idle" }, dump { [0] = batch "send 0->1" })
  end)

  it("points at a call that all its ranks are in, if others wait for that", function()
    assert.same({ { 3, 4, 5 }, "stuck" }, dump(with {}))
    local all = { entry(0, "all_reduce", 1) }
    assert.same({ {}, "stuck" }, dump { [0] = all, all, all, all, all, all })
    assert.matches("Suspect the network", shell.xrun({ "trace", "hang", folder }).stdout)
  end)

  -- PyTorch 2.11 wrote these, with gloo: they list no groups, and calls that timed out look like the rest.
  it("reads pickles, with the line of the user's call", function()
    local hang = traces.hang(FIXTURES .. "/gloo_timeout")
    assert.same({ 1, { 3 } }, { hang.version, hang.culprits })
    local farthest = hang.chain[#hang.chain]
    assert.same({ { 0 }, { 2 }, 2 }, { farthest.ranks, farthest.waits_for, farthest.distance })
    assert.matches("job%.py:%d+$", farthest.site)
  end)

  it("takes a retired call for finished only if some rank has gone on from it", function()
    local retired, calls = { retired = true }, {}
    for rank = 0, 4 do
      calls[rank] =
        { entry(0, "all_reduce", 1, retired), rank ~= 2 and entry(0, "all_reduce", 2, retired) or nil }
    end
    calls[5] = false
    assert.same({ { 2 }, "idle" }, dump(calls))
    calls[2][2] = entry(0, "all_reduce", 2)
    assert.same({ { 5 }, "missing" }, dump(calls))
  end)

  it("names a rank whose GPU never started the call that the others are running", function()
    local events = {}
    for rank = 0, 2 do
      local args = { comm = "c0ffee", comm_rank = rank, comm_size = 3, sequence = 0 }
      args.timing = rank == 1 and "host" or "running"
      events[rank + 1] = { cat = "call", name = "all_reduce", pid = rank, ts = 0, dur = 9, args = args }
    end
    local trace = { otherData = { format = "xrun-trace", version = 2 }, traceEvents = events }
    local hang = traces.hang(shell.write(folder .. "/trace.json", json.encode(trace)))
    assert.same({ { 1 }, "stalled", { 1 } }, { hang.culprits, hang.chain[1].state, hang.chain[2].waits_for })
  end)

  it("does not suspect the network for a mismatch in a trace that blames no rank", function()
    local events = {}
    for rank = 0, 2 do
      local args = { comm = "world", comm_rank = rank, comm_size = 3, sequence = 0, status = "mismatch" }
      events[rank + 1] = { cat = "call", name = "all_reduce", pid = rank, ts = 0, dur = 9, args = args }
    end
    local trace = { otherData = { format = "xrun-trace", version = 1 }, traceEvents = events }
    local result = shell.xrun { "trace", "hang", shell.write(folder .. "/trace.json", json.encode(trace)) }
    assert.matches("^Cannot tell", result.stdout)
    assert.matches("failed with a mismatch", result.stderr)
  end)

  -- Three ranks finish an all-reduce. Each of `failures` is { rank, name, peer }, with a peer error.
  local function blame_ending(header, failures)
    local events = {}
    for i, call in ipairs { { 0 }, { 1 }, { 2 }, unpack(failures) } do
      local args = { comm = "world", comm_rank = call[1], comm_size = 3, timing = "device", peer = call[3] }
      args.sequence, args.status = i > 3 and 1 or 0, i > 3 and "peer" or nil
      local name, ts = call[2] or "all_reduce", args.sequence * 20
      events[i] = { cat = "call", name = name, pid = call[1], ts = ts, dur = 9, args = args }
    end
    header = tables.merge({ format = "xrun-trace", version = 2, first_failed_rank = 1 }, header)
    local text = json.encode { otherData = header, traceEvents = events }
    return traces.hang(shell.write(folder .. "/trace.json", text)).culprits
  end

  it("names the rank that ended early, and not one that had yet to make the call", function()
    assert.same({ 2 }, blame_ending({ ended_ranks = { 2 } }, { { 1 } }))
  end)

  it("names the rank that ended early, though the first to fail has no failed call", function()
    assert.same({ 2 }, blame_ending({ ended_ranks = { 2 } }, { { 0, "recv", 2 } }))
  end)

  it("does not name a rank that ended when no call needed it", function()
    assert.same({ 2 }, blame_ending({ ended_ranks = { 0, 2 } }, { { 1, "recv", 2 } }))
    assert.same({ 1 }, blame_ending({ ended_ranks = { 2 } }, { { 0, "recv", 1 } }))
  end)

  it("names the rank that failed while no other was in a call", function()
    assert.same({ 1 }, blame_ending({}, {}))
  end)

  it("names a rank whose call is only scheduled, where its peers' have started", function()
    local started = { entry(2, "all_reduce", 7, { state = "started" }) }
    assert.same({ { 4 }, "stalled" }, dump(with { [3] = started, [5] = started }))
  end)

  -- All ranks follow one order of calls. One stops posting them, and the others' hosts run a little ahead.
  it("names the rank that stopped in a random job, whether or not dumps keep finished calls", function()
    for seed = 1, tonumber(os.getenv "XRUN_FUZZ_ROUNDS") or 40 do
      math.randomseed(seed)
      local victim, stop, keeps_finished = math.random(0, 5), math.random(5, 25), seed % 2 == 0
      local calls, completed, ahead, sequences = {}, {}, {}, {}
      for rank = 0, 5 do
        calls[rank], completed[rank] = {}, {}
      end
      for step = 1, 40 do
        local group = step == 40 and 0 or math.random(0, 5)
        local members, can_finish = GROUPS[tostring(group)], true
        sequences[group] = (sequences[group] or 0) + 1
        ahead[victim] = step >= stop and 0 or nil
        for _, rank in ipairs(members) do
          can_finish = can_finish and not ahead[rank]
        end
        for position, rank in ipairs(members) do
          local name = group <= 2 and "all_reduce" or position == 1 and "send 0->1" or "recv 1<-0"
          local made = entry(group, name, sequences[group], can_finish and DONE or nil)
          if can_finish then
            completed[rank][made.pg_id + 1] = sequences[group]
            calls[rank][#calls[rank] + 1] = keeps_finished and made or nil
          elseif ahead[rank] ~= 0 then
            table.insert(calls[rank], made)
            ahead[rank] = (ahead[rank] or math.random(1, 6)) - 1
          end
        end
      end
      assert.same({ { victim }, "idle" }, dump(calls, completed), "seed " .. seed)
    end
  end)

  -- Gloo's dumps list no groups. Each item of `calls` is { group, sequence, is_retired }, and may have `at`,
  -- in seconds, and `op_id`. `made` is the rank's count of calls on the world.
  local function dump_gloo(by_rank)
    for rank, calls in pairs(by_rank) do
      local entries = {}
      for i, call in ipairs(calls) do
        entries[i] = entry(call[1], "", call[2], {
          profiling_name = "gloo:all_reduce",
          retired = call[3],
          op_id = call.op_id,
          time_created_ns = call.at and (1000 + call.at) * 1e9,
          timeout_ms = 10000,
        })
      end
      local status = { ["0"] = { last_completed_collective = 99, last_enqueued_collective = calls.made } }
      local text = json.encode { version = "2.10", pg_status = status, entries = entries }
      shell.write(("%s/rank_%d.json"):format(folder, rank), text)
    end
    return traces.hang(folder)
  end

  local function assert_headline(pattern)
    assert.matches("^" .. pattern, shell.xrun({ "trace", "hang", folder }).stdout)
  end

  local FIRST, SECOND = { 0, 1, true }, { 0, 2, true }

  it("takes a call that has left the buffer for made, if the counter says so", function()
    local busy, quiet = { { 1, 2099, true }, { 1, 2100, true }, made = 1 }, { FIRST, { 2, 4, true } }
    dump_gloo { [0] = busy, busy, quiet, quiet }
    assert_headline "No hang"
    assert.same({ 3 }, dump_gloo({ [2] = { FIRST, { 2, 4, true }, { 2, 5, false } } }).culprits)
    assert.same({ 0, 1 }, dump_gloo({ [2] = { FIRST, SECOND }, [3] = { FIRST, SECOND } }).culprits)
    dump_gloo { [2] = { { 0, 1, true, op_id = 3 } }, [3] = { FIRST } }
    assert_headline "Cannot tell"
  end)

  it("invents no rank for groups of one", function()
    local calls = {}
    for rank = 0, 3 do
      calls[rank] = { { 1 + rank, 1, true }, FIRST, { 1 + rank, 2, rank ~= 1 } }
    end
    local hang = dump_gloo(calls)
    assert.same({ 4, {}, {} }, { hang.ranks, hang.culprits, hang.chain })
    for rank = 0, 3 do
      calls[rank][4] = rank ~= 2 and SECOND or nil
    end
    assert.same({ 2 }, dump_gloo(calls).culprits)
  end)

  it("takes a rank that ends alone for one that lost its partner only beside pairs", function()
    local three = { { 1, 1, true }, { 1, 2, true } }
    assert.same({}, dump_gloo({ [0] = three, three, three, { { 2, 1, true }, { 2, 2, true } } }).culprits)
    assert_headline "Cannot tell"
    os.remove(folder .. "/rank_3.json")
    local calls = { [0] = { { 1, 2, true }, { 3, 2, true } }, { { 1, 2, true }, { 4, 2, true } } }
    calls[2] = { { 3, 1, true }, { 2, 2, true } }
    assert.same({ 3 }, dump_gloo(calls).culprits)
  end)

  it("does not take a real group for one more group of one", function()
    -- Each rank has a group of its own. Rank 3 then stops, or leaves no dump, before its pair's call.
    local calls = {
      [0] = { { 7, 1, true }, { 1, 1, true }, { 5, 1, true }, { 7, 2, false } },
      { { 8, 1, true }, { 2, 1, true }, { 5, 1, true }, { 8, 2, false } },
      { { 7, 1, true }, { 3, 1, true }, { 6, 1, false } },
    }
    assert.same({ 3 }, dump_gloo(calls).culprits)
    assert.same({ 3 }, dump_gloo({ [3] = { { 8, 1, true }, { 4, 1, true } } }).culprits)
  end)

  it("takes ranks that end in a group that is one short for ones that lost the last rank", function()
    local calls = {}
    for rank = 0, 7 do
      local row, column = 1 + math.floor(rank / 3), 4 + rank % 3
      calls[rank] = { { column, 8, true }, { row, 9, true }, rank < 6 and { column, 9, true } or nil }
    end
    assert.same({ 8 }, dump_gloo(calls).culprits)
    assert.same({ 6, 7, 8 }, dump_gloo({ [8] = { { 6, 8, true }, { 3, 9, true } } }).culprits)
  end)

  it("does not take an entry that gloo has yet to retire for a stall", function()
    local whole = { FIRST, SECOND, { 0, 3, true } }
    dump_gloo { [0] = whole, { FIRST, { 0, 2, false }, { 0, 3, true } }, whole }
    assert_headline "No hang"
    assert.same({}, dump_gloo({ { FIRST, SECOND, { 0, 3, false } } }).culprits)
    assert_headline "Cannot tell"
  end)

  -- Three ranks' retired calls. `delay(sequence, rank)` is in seconds, by that rank's clock.
  local function timed(count, delay)
    local calls = { [0] = {}, {}, {} }
    for rank = 0, 2 do
      for sequence = 1, count do
        calls[rank][sequence] = { 0, sequence, true, at = 20 * sequence + delay(sequence, rank) }
      end
    end
    return dump_gloo(calls).culprits
  end

  for _, skew in ipairs { 0, 600, -12 } do
    it("names the rank that came after the timeout, with its clock off by " .. skew .. " s", function()
      for late, expected in pairs { [12] = { 1 }, [8] = {} } do
        local culprits = timed(4, function(sequence, rank)
          return rank == 1 and skew + (sequence == 4 and late or 0) or 0
        end)
        assert.same(expected, culprits)
      end
    end)
  end

  it("names no latecomer where a few calls cannot tell slowness from a clock", function()
    for count, delay in pairs { [1] = 12, [3] = 8 } do
      local culprits = timed(count, function(sequence, rank)
        return sequence == rank + 1 and delay or 0
      end)
      assert.same({}, culprits)
      assert_headline "Cannot tell"
    end
  end)

  it("names the rank that stopped before its group's first call", function()
    local held, ahead = { FIRST, { 1, 1, true } }, { FIRST, { 2, 1, true }, SECOND }
    assert.same({ 2 }, dump_gloo({ [0] = held, held, { FIRST }, ahead, ahead, ahead }).culprits)
    -- A group's later calls can lack only those who have made its earlier ones.
    held[3] = { 1, 2, true }
    assert.same({ 0, 1, 2 }, dump_gloo({ [0] = held, held }).culprits)
  end)

  for killed = 4, 5 do
    it("does not blame those whose call gloo ended when rank " .. killed .. " was killed", function()
      local calls = {}
      for rank = 0, 2 do
        calls[rank] = { { 3 + rank, 1, true }, { 1, 2, true }, { 3 + rank, 2, false } }
        calls[rank + 3] = { { 3 + rank, 1, true }, { 2, 2, true } }
      end
      calls[killed] = nil
      assert.same({ killed }, dump_gloo(calls).culprits)
    end)
  end

  it("does not trust gloo's counter, and warns that its sends and receives are unseen", function()
    local waiting, idle = { { 0, 1, true }, { 0, 2, false } }, { { 0, 1, true } }
    assert.same({ 3 }, dump_gloo({ [0] = waiting, waiting, waiting }).culprits)
    assert.same({}, dump_gloo({ idle }).warnings)
    assert.matches("no sends or receives", dump_gloo({ idle, idle }).warnings[1])
  end)

  it("infers a last rank that left no dump", function()
    local prefix = FIXTURES .. "/gloo_timeout/trace_"
    assert.same({ 3 }, traces.hang(prefix .. 0, prefix .. 1, prefix .. 2).culprits)
  end)

  for cause, file in pairs {
    ["would import or call code"] = { "dump_0", "\128\2cos\nsystem\nX\9\0\0\0touch ran\133R." },
    ["must end with it"] = { "dump", '{"version":"2.10","entries":[]}' },
    ['has no "process_group"'] = { "dump_0", '{"version":"2.10","entries":[1]}' },
    ["ranks must be from 0 to 65535"] = {
      "dump_0",
      '{"version":"2.10","pg_config":{"0":{"ranks":"[65536]"}}}',
    },
    ["not a flight%-recorder dump"] = { "dump_0", "{}" },
  } do
    it("refuses a file with the message: " .. cause, function()
      local result = shell.xrun(
        { "trace", "hang", shell.write(folder .. "/" .. file[1], file[2]) },
        { cwd = folder }
      )
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches(cause, result.stderr)
      assert.same({ file[1] }, traces.files_in(folder))
    end)
  end

  it("refuses an empty folder, and the dumps of two jobs", function()
    assert.matches("found no flight%-recorder dump", shell.xrun({ "trace", "hang", folder }).stderr)
    dump {}
    assert.matches(
      "a dump of rank 0 too",
      shell.xrun({ "trace", "hang", folder, FIXTURES .. "/gloo_timeout" }).stderr
    )
  end)
end)
