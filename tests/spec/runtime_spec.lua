local t = require "tests.spec.support.helpers"
local xr = require "xrun"

describe("the runtime", function()
  it("reads sizes exactly", function()
    assert.equal(3 * 2 ^ 30, xr.size "3GiB")
    assert.equal(1.5 * 2 ^ 30, xr.size "1.5 g")
    assert.equal(512 * 2 ^ 20, xr.size "512M")
    assert.equal(4096, xr.size(4096))
    for _, bad in ipairs { "", "-1M", "1.5", "12 parsecs", "1M\0junk", -1, 0.5, true } do
      t.raises("argument", "size", xr.size, bad)
    end
  end)

  it("says what it runs on", function()
    local info = xr.info()
    assert.equal(xr.backend(), info.backend)
    assert.equal(t.on_host, info.nccl_version == 0)
    assert.is_true(info.memory_bytes > 0 and #info.device_name > 0)
    assert.matches("^%d+%.%d+%.%d+$", xr.version())
  end)

  it("changes its timeout, and gives the previous one", function()
    local previous = xr.set_timeout(123)
    assert.equal(123, xr.set_timeout(0))
    assert.equal(0, xr.set_timeout(previous))
  end)

  it("refuses bad times and faults", function()
    t.raises("argument", "at least 0", xr.set_timeout, -1)
    t.raises("argument", "finite", xr.sleep, 0 / 0)
    t.raises("argument", "meteor", xr.inject, "meteor:rank=0")
    t.raises("argument", "a function", xr.scope, 1)
  end)

  it("exports every function that its headers declare", function()
    local native, found = require "xrun.native", 0
    local declarations = require("xrun.declarations"):gsub("/%*.-%*/", ""):gsub("typedef[^;{]*;", "")
    for name in declarations:gmatch "(xrun_[%w_]+)%(" do
      assert.equal("cdata", type(native[name]), name)
      found = found + 1
    end
    assert.is_true(found > 80)
  end)
end)
