-- What a first session meets: a script's own modules, and help.
local lfs = require "lfs"
local shell = require "tests.cli.support.shell"

describe("a newcomer", function()
  it("can require what lies beside a script, however it is named", function()
    local folder = shell.tempdir()
    finally(function()
      shell.remove(folder)
    end)
    assert(lfs.mkdir(folder .. "/beside"))
    shell.write(folder .. "/beside/init.lua", "return 7")
    shell.write(folder .. "/job.lua", 'print((require "beside"))')
    for _, name in ipairs { "job.lua", "./job.lua", folder .. "/job.lua" } do
      assert.equal("7\n", shell.xrun({ "-n", 1, name }, { cwd = folder }).stdout, name)
    end
  end)

  it("gets a call's own text from help, not a link to it", function()
    for name, text in pairs { time = "`median`", bind = "`memory_bound`", info = "`allocated_bytes`" } do
      assert.matches(text, shell.xrun({ "-n", 1 }, { stdin = ("help %q"):format(name) }).stdout, 1, true)
    end
  end)

  it("sees an option's spellings on one line", function()
    assert.matches("-n, --ranks N ", shell.xrun({ "--help" }).stdout, 1, true)
    assert.matches("-o, --output FILE ", shell.xrun({ "trace", "record", "--help" }).stdout, 1, true)
  end)
end)
