local shell = require "tests.cli.support.shell"

describe("the command line", function()
  it("prints its version", function()
    assert.same(
      { status = 0, stdout = "xrun " .. require("xrun").version() .. "\n", stderr = "" },
      shell.xrun { "--version" }
    )
  end)

  it("has help for itself and, once, for every subcommand", function()
    local help = shell.xrun { "--help" }
    assert.same({ 0, "" }, { help.status, help.stderr })
    for _, name in ipairs(require("xrun.cli.catalog").names()) do
      assert.matches("\n   " .. name .. "  ", help.stdout)
      local own = shell.xrun { name, "--help" }
      assert.same({ name, 0, 1 }, { name, own.status, shell.count(own.stdout, "Usage: xrun ") })
    end
  end)

  for _, case in ipairs {
    { "Did you mean '--timeout'", "--timeuot", "3" },
    { "Did you mean 'xrun test'", "tset" },
    { "--backend is an option of xrun itself", "bench", "all_reduce", "--backend=host" },
    { "xrun: doctor: -n is an option of xrun itself", "doctor", "-n", "4" },
    { "from 1 to 64, not '0'", "-n", "0" },
    { "from 1 to 64, not '65'", "-n", "65" },
    { "from 1 to 64, not '2.5'", "-n", "2.5" },
    { "requires an argument", "-n" },
    { "not '-1'", "--timeout", "-1" },
    { "not 'nan'", "--timeout", "nan" },
    { "auto, cuda or host, not 'rocm'", "--backend", "rocm" },
    { "'auto', 'none'", "--bind", "socket" },
    { "--inject", "--inject", "nothing:rank=0", "-e", "" },
    { "ranks are 0 to 1", "--inject", "alloc:rank=2", "-e", "" },
    { "cannot read missing.lua: No such file", "missing.lua" },
    { "cannot read /: Is a directory", "/" },
    { "larger than the limit", "/dev/zero" },
    { "--trace", "--trace", "/dev/null/trace.json", "-e", "" },
  } do
    it("refuses " .. table.concat(case, " ", 2), function()
      local result = shell.xrun { unpack(case, 2) }
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.is_truthy(result.stderr:find(case[1], 1, true), result.stderr)
    end)
  end

  it("takes its default backend from XRUN_BACKEND", function()
    local options = { env = { XRUN_BACKEND = "rocm" } }
    assert.matches("XRUN_BACKEND must be", shell.xrun({ "-e", "" }, options).stderr)
    assert.equal(0, shell.xrun({ "--backend", "host", "-e", "" }, options).status)
  end)

  it("fails once if cuda is asked for and no GPU is visible", function()
    local result = shell.xrun(
      { "--backend", "cuda", "-n", 2, "-e", "print(1)" },
      { env = { CUDA_VISIBLE_DEVICES = "" } }
    )
    assert.same({ 1, "", 1 }, { result.status, result.stdout, shell.count(result.stderr, "xrun: ") })
  end)

  it("passes the timeout to the library", function()
    for given, expected in pairs { ["0"] = "0\n", ["1.5"] = "1.5\n" } do
      assert.equal(
        expected,
        shell.xrun({ "-n1", "--timeout=" .. given, "-e", "print(xr.info().timeout)" }).stdout
      )
    end
  end)

  it("arms every --inject", function()
    local chunk = "for _ = 1, 3 do local ok, e = pcall(world.window, world, 'u8', 8)"
      .. " if world.rank == 0 then print(ok or e.ranks[1]) end end"
    local result = shell.xrun { "--inject", "alloc:rank=1", "--inject", "alloc:rank=0:nth=2", "-e", chunk }
    assert.equal("1\n0\ntrue\n", result.stdout)
  end)

  it("lists what was never closed on request only", function()
    local chunk = "w = world:window('u8', 8)"
    assert.equal("", shell.xrun({ "-e", chunk }).stderr)
    assert.matches("window", shell.xrun({ "--report-leaks", "-e", chunk }).stderr)
  end)
end)

describe("a script", function()
  local folder = shell.scratch_folder()

  it("gets its arguments untouched, in `arg` and `...`", function()
    local path = shell.write(folder .. "/a b.lua", "print(arg[0], #arg, arg[-1], ...)")
    assert.equal(path .. "\t3\t1\t-n\t\t--help\n", shell.xrun({ "-n", 1, path, "-n", "", "--help" }).stdout)
  end)

  it("may be -e chunks, with options after them", function()
    assert.equal("3\tx\n", shell.xrun({ "-e", "-- one\na = 3", "-n", 1, "-e", "print(a, ...)", "x" }).stdout)
  end)

  it("may come from stdin, and runs on every rank", function()
    assert.equal(("x\n"):rep(3), shell.xrun({ "-n", 3, "-", "x" }, { stdin = "print(...)" }).stdout)
  end)

  it("has stdin on rank 0 alone", function()
    local result = shell.xrun(
      { "-e", "local got = world:share(io.read '*a') assert(got[1] == 'hi' and got[2] == '')" },
      { stdin = "hi" }
    )
    assert.same({ 0, "" }, { result.status, result.stderr })
  end)

  it("may have a byte order mark, a #! line and CRLF, and keeps its line numbers", function()
    local path =
      shell.write(folder .. "/s.lua", "\239\187\191#!/usr/bin/env xrun\r\nprint 'hi'\r\nerror 'here'\r\n")
    local result = shell.xrun { "-n", 1, path }
    assert.equal("hi\n", result.stdout)
    assert.matches("s%.lua:3: here", result.stderr)
  end)

  it("is refused in UTF-16", function()
    local result = shell.xrun { shell.write(folder .. "/s.lua", "\255\254x\0=\0001\0") }
    assert.equal(2, result.status)
    assert.matches("UTF%-16", result.stderr)
  end)

  it("has its syntax error reported once", function()
    local result = shell.xrun { "-n", 4, shell.write(folder .. "/s.lua", "\nx = = 1") }
    assert.same({ 1, 1 }, { result.status, shell.count(result.stderr, "s.lua:2:") })
  end)

  it("requires modules that lie beside it", function()
    shell.write(folder .. "/beside.lua", "return 'found'")
    assert.equal(
      "found\n",
      shell.xrun({ "-n", 1, shell.write(folder .. "/s.lua", "print((require 'beside'))") }).stdout
    )
  end)

  it("runs on 64 ranks", function()
    local chunk = "local x = xr.tensor('i32', 1):fill(1) world:all_reduce(x) print(x:totable()[1])"
    assert.same({ status = 0, stdout = ("64\n"):rep(64), stderr = "" }, shell.xrun { "-n", 64, "-e", chunk })
  end)
end)
