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

  it("lists an option's spellings on one line", function()
    assert.matches("-n, --ranks N ", shell.xrun({ "--help" }).stdout, 1, true)
    assert.matches("-o, --output FILE ", shell.xrun({ "trace", "record", "--help" }).stdout, 1, true)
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
    { "--trace does not apply to 'xrun doctor'", "--trace", "trace.json", "doctor" },
    { "--ranks does not apply to 'xrun topo'", "-n", "4", "topo" },
    { "--no-check does not apply to 'xrun net'", "--timeout", "5", "--no-check", "net" },
    { "--inject does not apply to 'xrun compare'", "--inject", "alloc:rank=0", "compare", "a", "b" },
    { "--interactive does not apply to 'xrun bench'", "-i", "bench", "all_reduce" },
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
