local shell = require "tests.cli.support.shell"
local traces = require "tests.cli.support.traces"

local FIXTURES = shell.source_dir .. "/tests/fixtures/traces"

local PRELUDE = [[
  local xr, ffi = require "xrun", require "ffi"
  ffi.cdef "int raise(int); int kill(int, int); int getppid(void);"
  local world = xr.world()
  local x = xr.tensor("f32", 256)
  if ... then xr.trace.start((...)) end
  xr.trace.push "job"
  world:all_reduce(x)
  world:barrier()
]]

-- What rank 1 does while the others enter a second all-reduce, and how their call then ends.
local ENDINGS = {
  { "throws", "error 'no'", status = 1, call = "peer" },
  { "exits", "os.exit(3)", status = 3, call = "peer" },
  { "is killed", "ffi.C.raise(9)", status = 1, call = "peer" },
  { "freezes", "ffi.C.raise(19)", status = 1, call = "timeout", timeout = 0.5, straggler = 1 },
  { "presses Ctrl-C", "ffi.C.kill(ffi.C.getppid(), 2) xr.sleep(30)", status = 130, call = "interrupted" },
}

describe("a traced job", function()
  local folder = shell.scratch_folder()
  local path = folder .. "/trace.json"

  local starters = {
    ["--trace"] = function(script)
      return shell.xrun({ "-n", 3, "--trace", "trace.json", "-e", script }, { cwd = folder })
    end,
    ["xr.trace.start"] = function(script)
      return shell.xrun({ "-n", 3, "-e", script, "trace.json" }, { cwd = folder })
    end,
  }

  for how, run in pairs(starters) do
    it("under " .. how .. " writes one file for all ranks, wherever the script has moved", function()
      local result = run(PRELUDE .. "require('lfs').chdir '/' xr.trace.pop()")
      assert.same({ 0, "" }, { result.status, result.stderr })
      assert.same({ "trace.json" }, traces.files_in(folder))
      local slices = traces.select(traces.read(path), { name = "all_reduce" })
      assert.equal(3, #slices)
      for _, a in ipairs(slices) do
        for _, b in ipairs(slices) do
          assert.is_true(a.ts < b.ts + b.dur, "an all-reduce ended before a rank had begun it")
        end
      end
    end)

    for _, ending in ipairs(ENDINGS) do
      it(("under %s leaves a trace when a rank %s"):format(how, ending[1]), function()
        local script = "xr.set_timeout(%g) if world.rank == 1 then xr.sleep(0.3) %s end world:all_reduce(x)"
        assert.equal(ending.status, run(PRELUDE .. script:format(ending.timeout or 60, ending[2])).status)
        assert.same({ "trace.json" }, traces.files_in(folder))
        local trace, summary = traces.read(path), traces.summary(path)
        assert.equal(ending.call, traces.select(trace, { name = "all_reduce", pid = 0 })[2].args.status)
        assert.equal("unfinished", traces.select(trace, { name = "job", pid = 1 })[1].args.status)
        for rank = 1, 3 do
          assert.same({ 1, 1024, 1024, 1365, 1365 }, traces.counts(summary.ranks[rank].ops.all_reduce))
        end
        assert.same({ 1 }, traces.hang(path).culprits)
        if ending.straggler then
          assert.equal(ending.straggler, summary.straggler)
        end
      end)
    end
  end

  it("writes the file at xr.trace.stop after a caught mismatch", function()
    local script = [[
      assert(not pcall(function() world:all_reduce(x:view(0, world.rank + 1)) xr.sync() end))
      xr.trace.stop()
      assert(#xr.trace.summary((...)).ranks == 3)]]
    local result = starters["xr.trace.start"](PRELUDE .. script)
    assert.equal(0, result.status, result.stderr)
    assert.same({ "trace.json" }, traces.files_in(folder))
  end)

  it("has a trace that names the rank that ended early, and not one that had finished before", function()
    local script = [[
      if world.rank == 2 then xr.sleep(0.3) elseif world.rank == 1 then world:recv(x, 2) xr.sync() end]]
    assert.equal(1, starters["--trace"](PRELUDE .. "xr.trace.pop()" .. script).status)
    assert.same({ 2 }, traces.hang(path).culprits)
  end)

  -- What rank 3 does in place of the third step.
  local STEPS = [[
    local xr = require "xrun"
    local world, x = xr.world(), xr.tensor("f32", 8)
    local tp, dp = world:split(math.floor(world.rank / 2)), world:split(world.rank %% 2)
    local function step() %s end
    step() step() world:barrier() xr.set_timeout(1)
    if world.rank == 3 then %s else step() end
    world:barrier()]]
  local BOTH = "tp:all_reduce(x) dp:all_reduce(x)"
  for what, case in pairs {
    ["stops, behind two communicators"] = { BOTH, "xr.sleep(30)", "idle" },
    ["stops, behind barriers"] = { "tp:barrier() dp:barrier()", "xr.sleep(30)", "idle" },
    ["stops, behind replays"] = {
      "g = g or xr.graph(function() " .. BOTH .. " end) g:launch()",
      "xr.sleep(30)",
      "idle",
    },
    ["stops at the start of a pipeline"] = {
      "if world.rank < 3 then world:recv(x, world.rank + 1) end "
        .. "if world.rank > 0 then world:send(x, world.rank - 1) end",
      "xr.sleep(30)",
      "idle",
    },
    ["gives another count"] = { "world:all_reduce(x)", "world:all_reduce(x:view(0, 4))", "mismatch" },
    ["makes another call"] = { "world:all_reduce(x)", "world:broadcast(x)", "mismatch" },
    ["adds a residual"] = {
      "world:all_reduce(x)",
      "world:all_reduce(x, { residual = xr.tensor('f32', 8) })",
      "mismatch",
    },
    ["asks for another window"] = { "world:window('f32', 4)", "world:window('f32', 8)", "mismatch" },
    ["gives another reduction"] = {
      "world:all_reduce(x)",
      "world:all_reduce(x, { op = 'max' })",
      "mismatch",
      { "max", "sum" },
    },
    ["gives another root"] = {
      "world:reduce(x)",
      "world:reduce(x, { root = 1 })",
      "mismatch",
      { "sum, root 1", "sum, root 0" },
    },
  } do
    it("has a trace that names the rank that " .. what, function()
      local script = STEPS:format(case[1], case[2])
      assert.equal(1, shell.xrun({ "-n", 4, "--trace", path, "-e", script }).status)
      local hang = traces.hang(folder)
      assert.same({ { 3 }, case[3] }, { hang.culprits, hang.chain[1].state })
      for i, options in ipairs(case[4] or {}) do
        assert.equal(options, hang.chain[i].options)
        assert.matches("f32 %(" .. options .. "%) on", shell.xrun({ "trace", "hang", path }).stdout)
      end
    end)
  end

  for how, run in pairs(starters) do
    it("under " .. how .. " replaces only a trace, and keeps its mode", function()
      shell.write(path, "notes")
      assert.matches("not a trace", run(PRELUDE).stderr)
      assert.equal("notes", shell.read(path))
      shell.write(path, "")
      shell.run { "chmod", "600", path }
      for _ = 1, 2 do
        assert.equal(0, run(PRELUDE).status)
      end
      assert.equal("600\n", shell.run({ "stat", "-c", "%a", path }).stdout)
      assert.same({ "trace.json" }, traces.files_in(folder))
    end)

    it("under " .. how .. " is refused while another job records the same file", function()
      local live = shell.start {
        "-n",
        2,
        "--trace",
        path,
        "-e",
        PRELUDE .. "print 'ready' io.stdout:flush() xr.sleep(60)",
      }
      live:await("stdout", "ready")
      local result = run(PRELUDE .. "print 'ran'")
      shell.kill("TERM", live.pid)
      live:wait()
      assert.equal("", result.stdout)
      assert.matches("another job is recording", result.stderr)
      assert.equal(2, #traces.summary(path).ranks)
    end)
  end

  it("opens a trace of version 1, and takes no times from its replays", function()
    local summary = traces.summary(FIXTURES .. "/version_1.json")
    local ops = summary.ranks[1].ops
    assert.same({ 4, 4096, 4096, 4096, 4096 }, traces.counts(ops.all_reduce))
    assert.same({ 3, 0, 1 }, { ops.all_reduce.timed_calls, ops.broadcast.timed_calls, ops.send.timed_calls })
    assert.equal(1, summary.straggler)
  end)

  it("keeps and recovers the parts that version 1 left when its job was killed", function()
    shell.run { "cp", "-r", FIXTURES .. "/version_1_killed.json.parts", path .. ".parts" }
    assert.matches("job that was killed", starters["--trace"](PRELUDE).stderr)
    assert.equal(0, shell.xrun({ "trace", "recover", path }).status)
    local ops = traces.summary(path).ranks[1].ops
    assert.same({ 4, 4096, 4096, 4096, 4096 }, traces.counts(ops.all_reduce))
    assert.same({ 3, 1, 1 }, { ops.all_reduce.timed_calls, ops.all_reduce.failed_calls, ops.recv.calls })
    assert.equal("none", traces.select(traces.read(path), { name = "broadcast" })[1].args.timing)
    assert.same({ 1 }, traces.hang(path).culprits)
  end)

  it("is refused before it starts if the file cannot be written", function()
    local result = shell.xrun { "--trace", folder .. "/absent/trace.json", "-e", "print 'ran'" }
    assert.same({ 2, "" }, { result.status, result.stdout })
    assert.matches("absent/trace.json: No such file", result.stderr)
  end)
end)
