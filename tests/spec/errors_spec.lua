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
