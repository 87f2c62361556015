local shell = require "tests.cli.support.shell"
local traces = require "tests.cli.support.traces"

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

  it("is refused before it starts if the file cannot be written", function()
    local result = shell.xrun { "--trace", folder .. "/absent/trace.json", "-e", "print 'ran'" }
    assert.same({ 2, "" }, { result.status, result.stdout })
    assert.matches("absent/trace.json: No such file", result.stderr)
  end)
end)
