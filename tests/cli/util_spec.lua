local files = require "xrun.util.files"
local json = require "xrun.util.json"
local lfs = require "lfs"
local shell = require "tests.cli.support.shell"
local table_text = require "xrun.util.table_text"
local utf8 = require "xrun.util.utf8"

local function compact(value)
  return json.encode(value, { indent = false })
end

describe("util.json", function()
  it("writes the version first and the other keys in order", function()
    assert.equal(
      '{"version":1,"a":[],"b":{},"z":null}',
      compact { z = json.null, b = json.object(), a = {}, version = 1 }
    )
    assert.equal('{"z":1,"a":2,"b":3}', compact(json.object({ a = 2, b = 3, z = 1 }, { "z" })))
  end)

  it("keeps large integers exact, and writes no NaN", function()
    assert.equal("[9007199254740991,null]", compact { 2 ^ 53 - 1, 0 / 0 })
  end)

  it("keeps any text as valid text", function()
    assert.same({ '"\\\n\0é', "a\239\191\189" }, json.decode(compact { '"\\\n\0é', "a\255" }))
  end)

  it("refuses deep nesting, but not brackets in strings", function()
    assert.matches("nested more than 64", select(2, json.decode(("["):rep(100000))))
    assert.same({ '"' .. ("["):rep(100) }, json.decode('["\\"' .. ("["):rep(100) .. '"]'))
  end)

  it("refuses a cut document, and text after a whole one", function()
    assert.is_nil(json.decode '{"a": [1, 2')
    assert.is_nil(json.decode '{"a": 1} {"a": 2}')
  end)
end)

describe("util.table_text", function()
  it("aligns by characters, not bytes", function()
    local text = table_text.render({ { "é", 1 }, { "abc", 200 } }, { header = { "n", "v" }, align = "lr" })
    assert.equal("n      v\né      1\nabc  200", text)
  end)
end)

describe("util.utf8", function()
  it("reads byte-order marks, UTF-16 and every kind of line end", function()
    assert.equal("a\nb\nc\n", utf8.from_saved "\239\187\191a\r\nb\rc\r\r\n")
    assert.equal("a\n", utf8.from_saved "\255\254a\0\r\0\n\0")
    assert.equal("a?", utf8.from_saved "\254\255\0a\32\172")
  end)
end)

describe("util.files", function()
  local folder = shell.scratch_folder()

  it("stops reading at the limit", function()
    local path = shell.write(folder .. "/five", "12345")
    assert.equal("12345", files.read(path, 5))
    assert.matches("larger than the limit of 4 bytes", select(2, files.read(path, 4)))
    assert.matches("larger than the limit", select(2, files.read("/dev/zero", 100)))
  end)

  it("replaces a file whole, so that a reader keeps the old contents", function()
    local path = shell.write(folder .. "/result", "old")
    local reader = io.open(path)
    assert.is_true(files.write(path, "new"))
    assert.equal("old", reader:read "*a")
    reader:close()
    assert.equal("new", shell.read(path))
    assert.equal("result\n", shell.run({ "ls", "-A", folder }).stdout)
  end)

  it("keeps a symbolic link and the file's permissions", function()
    local path = shell.write(folder .. "/result", "old")
    shell.run { "chmod", "600", path }
    lfs.link(path, folder .. "/link", true)
    assert.is_true(files.write(folder .. "/link", "new"))
    assert.equal("new", shell.read(path))
    assert.equal("rw-------", lfs.attributes(path, "permissions"))
  end)

  it("names the file and the cause of a failure", function()
    local missing = folder .. "/no/file"
    assert.equal(
      "cannot write " .. missing .. ": No such file or directory",
      select(2, files.can_write(missing))
    )
    assert.matches("Is a directory", select(2, files.write(folder, "")))
    assert.matches("Is a directory", select(2, files.read(folder, 10)))
  end)
end)
