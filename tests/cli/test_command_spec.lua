local shell = require "tests.cli.support.shell"

describe("xrun test", function()
  local folder = shell.scratch_folder()

  local function test(specs, ...)
    shell.write(folder .. "/spec/a_spec.lua", 'local xr = require "xrun" local world = xr.world()\n' .. specs)
    return shell.xrun({ "-n", 4, "--timeout", 0, "test", ... }, { cwd = folder })
  end

  local function assert_counts(counts, result)
    local passed, failed, skipped = unpack(counts)
    local expected = ("%d passed, %d failed, %d skipped"):format(passed, failed, skipped)
    assert.equal(expected, result.stdout:match("([^\n]*)\n$"), result.stdout .. result.stderr)
    assert.same({ failed > 0 and 1 or 0, "" }, { result.status, result.stderr })
  end

  local WORKS = [[
    it("works", function()
      local x = world:window("i32", 1):fill(1)
      assert.same({ 4 }, world:all_reduce(x):totable())
      x:close()
    end)]]

  before_each(function()
    shell.run { "mkdir", folder .. "/spec" }
  end)

  it("counts each spec once", function()
    local result = test(WORKS .. WORKS .. "pending 'later' it('not here', function() pending 'why' end)")
    assert_counts({ 2, 0, 2 }, result)
  end)

  it("names the ranks that failed, merging equal messages", function()
    local result =
      test "describe('ranks', function() it('are even', function() assert.equal(0, world.rank % 2) end) end)"
    assert_counts({ 0, 1, 0 }, result)
    assert.matches("FAILED ranks are even\n    ranks 1,3: spec/a_spec.lua:2: Expected", result.stdout)
    assert.equal(1, shell.count(result.stdout, "Expected objects"))
  end)

  it("releases ranks that wait for a failed one, blames it alone, and goes on", function()
    local result = test([[
      it("breaks", function()
        local sub, x = world:split(0), world:window("i32", 1)
        assert(world.rank ~= 2, "not interrupted")
        sub:all_reduce(x):totable()
      end)]] .. WORKS)
    assert_counts({ 1, 1, 0 }, result)
    assert.same({ "rank 2" }, { result.stdout:match("\n    (ranks? [%d,-]+):") })
    assert.equal(1, shell.count(result.stdout, "    rank"))
  end)

  it("keeps shared windows if the ranks are still in step", function()
    local result = test [[
      local shared = world:window("i32", 1):fill(3)
      it("fails late", function() world:barrier() assert(world.rank ~= 0) end)
      it("has the window", function() assert.same({ 12 }, world:all_reduce(shared):totable()) end)]]
    assert_counts({ 1, 1, 0 }, result)
  end)

  it("recovers when one rank has skipped a close or a call that does not block", function()
    local result = test([[
      it("a", function()
        local x = world:window("i32", 1) assert(world.rank ~= 1) x:close()
      end)]] .. WORKS .. [[
      it("b", function() assert(world.rank ~= 1) world:broadcast(xr.tensor("i32", 1)) end)]] .. WORKS)
    assert_counts({ 2, 2, 0 }, result)
  end)

  it("replaces a world that a passing spec has left failed", function()
    assert_counts({ 2, 0, 0 }, test("it('aborts', function() world:abort() end)" .. WORKS))
  end)

  it("lets a kernel take the world that a file kept from before that", function()
    assert_counts({ 2, 0, 0 }, test [[
      it("aborts", function() world:abort() end)
      it("launches", function()
        local xr = require "xrun"
        local size = xr.tensor("i32", 1)
        local kernel = xr.kernel "__global__ void k(xr::Comm comm, int *size) { *size = comm.size; }"
        kernel:launch({}, world, size)
        assert.same({ 4 }, size:totable())
      end)]])
  end)

  it("stays in step after a failure in a hook or at the top of a file", function()
    shell.write(
      folder .. "/spec/b_spec.lua",
      "assert(require('xrun').world().rank ~= 3) it('never', function() end)"
    )
    local result = test([[
      describe("hooked", function()
        setup(function() assert(world.rank ~= 1) end)
        it("never", function() world:barrier() end)
      end)]] .. WORKS)
    assert_counts({ 1, 2, 0 }, result)
  end)

  it("refuses specs that only some ranks define", function()
    local result =
      test("describe('uneven', function() if world.rank == 0 then it('x', function() end) end end)" .. WORKS)
    assert_counts({ 1, 1, 0 }, result)
    assert.matches("rank 0 and ranks 1%-3 define different specs", result.stdout)
  end)

  it("reports a spec file that does not compile", function()
    local result = test "it('x', function()"
    assert_counts({ 0, 1, 0 }, result)
    assert.matches("a_spec.lua:2:", result.stdout)
  end)

  it("fails when it finds no spec file", function()
    local result = test("", "--pattern", "nothing")
    assert_counts({ 0, 1, 0 }, result)
    assert.matches("No test files found", result.stdout)
  end)

  it("fails when a rank dies or leaves", function()
    local result = test [[it("leaves", function()
      if world.rank == 2 then require("xrun.host").exit(0) end end)]]
    assert.equal(1, result.status)
    assert.matches("in 'leaves' .*rank 2 has ended", result.stderr)
  end)

  it("takes busted's filters", function()
    local specs = "it('a #slow', function() end) it('b', function() end) it('c', error)"
    assert_counts({ 1, 0, 0 }, test(specs, "--filter", "^b"))
    assert_counts({ 1, 0, 0 }, test(specs, "--tags=slow", "spec/a_spec.lua"))
    assert_counts({ 1, 1, 0 }, test(specs, "--exclude-tags", "slow"))
    assert.equal(3, #shell.lines(test(specs, "--list").stdout))
  end)

  it("shuffles all ranks alike", function()
    local specs =
      "for i = 1, 20 do it('n' .. i, function() assert.same({ i, i, i, i }, world:share(i)) end) end"
    assert_counts({ 40, 0, 0 }, test(specs, "--shuffle", "--repeat=2"))
  end)

  it("gives the merged results to busted's other formats", function()
    local specs = WORKS .. "it('fails', function() assert(world.rank ~= 3, 'three') end)"
    local json = test(specs, "-o", "json")
    local report = require("dkjson").decode(json.stdout)
    assert.same({ 1, 1, 1 }, { json.status, #report.successes, #report.failures })
    assert.matches("^rank 3: ", report.failures[1].message)
    assert.equal("1 passed, 1 failed, 0 skipped\n", json.stderr)
    assert.matches(
      "^ok 1 %- works\nnot ok 2 %- fails\n.*rank 3: .*1%.%.2\n$",
      test(specs, "-o", "TAP").stdout
    )
  end)

  it("leaves ffi.typeof able to tell types apart", function()
    local result = test [[
      local ffi = require "ffi"
      it("x", function()
        assert(ffi.typeof("$*", ffi.typeof "float") ~= ffi.typeof("$*", ffi.typeof "int"))
      end)]]
    assert_counts({ 1, 0, 0 }, result)
  end)

  it("refuses bad usage once", function()
    for _, args in ipairs { { "--nonsense" }, { "missing_spec.lua" }, { "-o", "nonsense" } } do
      local result = test("", unpack(args))
      assert.same({ 2, 1 }, { result.status, shell.count(result.stderr, "xrun: test: ") })
    end
  end)

  it("stops at Ctrl-C, and names the spec", function()
    local specs =
      "for i = 1, 2 do it('sleeps ' .. i, function() print 'in' require('xrun').sleep(1000) end) end"
    local job = shell.start { "test", shell.write(folder .. "/b_spec.lua", specs) }
    job:await("stdout", "in\nin\n")
    shell.kill("INT", job.pid)
    local result = job:wait()
    assert.same({ 130, "in\nin\n" }, { result.status, result.stdout })
    assert.matches("in 'sleeps 1'", result.stderr)
  end)

  it("fails a spec that calls os.exit, even if it catches that, and goes on", function()
    local exits = [[it("exits", function() os.exit(0) end)
      it("hides it", function() if world.rank == 1 then pcall(os.exit, true) end end)]]
    local result = test(exits .. WORKS)
    assert_counts({ 1, 2, 0 }, result)
    assert.matches("rank 1: the spec called os.exit(0)", result.stdout, 1, true)
    assert.equal(5, test([[it("exits", function() if world.rank == 2 then os.exit(5) end end)]]).status)
  end)

  it("compares tensors and NVFP4 matrices by their values", function()
    local result = test [[
      local function f32(list) return xr.tensor("f32", #list):set(list) end
      local function fp4(value) return xr.nvfp4.quantize(xr.tensor("f32", { 2, 16 }):fill(value)) end
      local function u64(bytes) return xr.tensor("u64", 1):setbytes(bytes) end
      it("agrees", function()
        assert.same(f32 { 1, 0 / 0, 0 }, f32 { 1, 0 / 0, -1 / math.huge })
        assert.same({ x = f32 { 1 } }, { x = world:window("f32", 1):fill(1) })
        assert.same({ 1, 2 }, f32 { 1, 2 })
        assert.same(fp4(3), fp4(3))
        assert.near(f32 { 1, 2 }, f32({ 1.001, 2 }):to "bf16", 0.01)
        assert.near(1, 1.001, 0.01)
      end)
      it("differs", function()
        assert.not_same(f32 { 1 }, f32({ 1 }):to "f16")
        assert.not_same(xr.tensor("f32", { 2, 3 }), xr.tensor("f32", { 3, 2 }))
        assert.not_same(u64 "\0\0\0\0\0\0\0\64", u64 "\1\0\0\0\0\0\0\64")
        assert.not_same({ 1 }, f32 { 1, 2 })
        assert.not_near(f32 { 1 }, f32 { 1.1 }, 0.01)
      end)
      it("shows a long one", function()
        local x = xr.tensor("f32", 100000)
        x:view(70000, 1):fill(2.5)
        assert.same({ xr.tensor("f32", 100000) }, { x })
      end)
      it("shows a matrix", function() assert.same(fp4(3), fp4(6)) end)]]
    assert_counts({ 2, 2, 0 }, result)
    local long = "f32[100000] {..., 0, 0, 0, 0, *2.5, 0, 0, 0, ...}, first different at offset 70000"
    assert.matches(long, result.stdout, 1, true)
    assert.matches("nvfp4%[2, 16%] {%*6.*nvfp4%[2, 16%] {%*3", result.stdout)
  end)
end)
