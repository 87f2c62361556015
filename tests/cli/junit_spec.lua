local lfs = require "lfs"
local shell = require "tests.cli.support.shell"

describe("the file of xrun test -o junit", function()
  local folder = shell.scratch_folder()
  local SPEC = 'it("runs", function() print "ran" require("lfs").chdir "/" end)'

  before_each(function()
    shell.write(folder .. "/a_spec.lua", SPEC)
  end)

  local function run(path, ...)
    local args = { ... }
    for _, word in ipairs { "test", "-o", "junit", "-Xoutput", path, "a_spec.lua" } do
      args[#args + 1] = word
    end
    return shell.xrun(args, { cwd = folder })
  end

  it("replaces an earlier report and keeps its mode, after a failure too", function()
    local path = folder .. "/r.xml"
    assert.equal(0, run("r.xml").status)
    assert.matches("name=.runs.", shell.read(path))
    shell.run { "chmod", "640", path }
    shell.write(folder .. "/a_spec.lua", 'it("breaks", function() error "no" end)')
    assert.equal(1, run("r.xml").status)
    assert.matches("name=.breaks.", shell.read(path))
    assert.equal("rw-r-----", lfs.attributes(path, "permissions"))
  end)

  it("is refused before the run if it is of another kind, cannot be made, or is the trace", function()
    for cause, result in pairs {
      ["is not a JUnit report"] = run "a_spec.lua",
      ["No such file"] = run "missing/r.xml",
      ["goes to the same file"] = run("same", "--trace", "./same"),
    } do
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches(cause, result.stderr)
    end
    assert.same({ SPEC, false }, { shell.read(folder .. "/a_spec.lua"), shell.exists(folder .. "/same") })
  end)

  it("gives status 1 if writing it fails", function()
    local result = run "/dev/full"
    assert.equal(1, result.status)
    assert.matches("cannot write /dev/full: No space left", result.stderr)
  end)
end)
