local errors = require "xrun.errors"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

describe("an error", function()
  it("is a table that prints as one message with the script's line", function()
    local line = t.here(2)
    local _, failure = pcall(function()
      xr.tensor("f32", -1)
    end)
    local message = "the element count must be a whole number of at least 0, not -1"
    assert.same({ kind = "argument", message = message, ranks = {}, where = line }, failure)
    assert.equal(line .. ": argument error: " .. message, tostring(failure))
    assert.equal("<" .. tostring(failure) .. ">", "<" .. failure .. ">")
    assert.is_true(xr.is_error(failure))
    assert.is_false(xr.is_error { kind = "argument" })
  end)

  it("has the script's line when it comes from C, or through a tail call", function()
    local function through_tail_call()
      return xr.size "lots"
    end
    local line, _, failure = t.here(), pcall(through_tail_call)
    assert.equal(line, failure.where)
    line, _, failure = t.here(), pcall(xr.scope, xr.dtype, "f33")
    assert.equal(line, failure.where)
  end)

  it("has the line of a script that lies in a folder named xrun", function()
    local script = assert(loadstring("require('xrun').size 'lots'", "@xrun/examples/script.lua"))
    assert.equal("xrun/examples/script.lua:1", select(2, pcall(script)).where)
  end)

  it("keeps its first traceback when a scope throws it on", function()
    local line = t.here(2)
    local _, failure = pcall(xr.scope, xr.group, function()
      error "deep inside"
    end)
    assert.matches(line:match "[^/]*$", errors.traceback(failure), 1, true)
    assert.is_nil(errors.traceback "another")
  end)

  it("suggests the nearest option, or lists them all", function()
    local world = xr.world()
    t.raises("argument", 'did you mean "size"?', world.workspace, world, { szie = 1 })
    t.raises("argument", "use default, multicast or size", world.workspace, world, { bytes = 1 })
    local many = { op = "sum", algo = "auto", stream = xr.default_stream, residual = 1, norm = 1, extra = 1 }
    t.raises("argument", 'no option "extra"', world.all_reduce, world, xr.tensor("f32", 1), many)
    t.raises("argument", "has no option 1", world.workspace, world, { "1M" })
    t.raises("argument", 'must be a table, not "1M"', world.workspace, world, "1M")
  end)
end)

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
