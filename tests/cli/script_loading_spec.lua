local shell = require "tests.cli.support.shell"

describe("a script", function()
  local folder = shell.scratch_folder()

  it("gets its arguments untouched, in `arg` and `...`", function()
    local path = shell.write(folder .. "/a b.lua", "print(arg[0], #arg, arg[-1], ...)")
    assert.equal(path .. "\t3\t1\t-n\t\t--help\n", shell.xrun({ "-n", 1, path, "-n", "", "--help" }).stdout)
  end)

  it("tells decoded numbers apart in a compiled loop, as comm:share needs", function()
    local result = shell.xrun({ "-n", 1, "-" }, {
      stdin = [[
        local buffer = require "string.buffer"
        local one, two, sum = buffer.encode(1.5), buffer.encode(2.5), 0
        for i = 1, 300 do
          local first, second = buffer.decode(one), buffer.decode(two)
          sum = sum + (second * i + first)
        end
        print(sum)]],
    })
    assert.equal(2.5 * 300 * 301 / 2 + 1.5 * 300, tonumber(result.stdout))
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

  it("runs in UTF-16, from a file or piped into the prompt, unless it is cut off", function()
    local text = "\255\254" .. ("x = 7\r\n\r\nprint(x)"):gsub(".", "%0\0")
    assert.equal("7\n", shell.xrun({ "-n", 1, shell.write(folder .. "/s.lua", text) }).stdout)
    assert.equal("7\n", shell.xrun({ "-n", 1 }, { stdin = text }).stdout)
    local result = shell.xrun { shell.write(folder .. "/s.lua", text:sub(1, -2)) }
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

  it("requires a folder beside it, however it is named", function()
    shell.write_tree(folder, { ["beside/init.lua"] = "return 7", ["job.lua"] = 'print((require "beside"))' })
    for _, name in ipairs { "job.lua", "./job.lua", folder .. "/job.lua" } do
      assert.equal("7\n", shell.xrun({ "-n", 1, name }, { cwd = folder }).stdout, name)
    end
  end)

  it("runs on 64 ranks", function()
    local chunk = "local x = xr.tensor('i32', 1):fill(1) world:all_reduce(x) print(x:totable()[1])"
    assert.same({ status = 0, stdout = ("64\n"):rep(64), stderr = "" }, shell.xrun { "-n", 64, "-e", chunk })
  end)
end)

describe("a chunk of -e", function()
  for _, opener in ipairs { "xr.group(%s)", "xr.graph(%s):launch()" } do
    it("may first use the world inside " .. opener:format "", function()
      local body = "function() world:all_reduce(x) end"
      local chunk = 'x = xr.tensor("i32", 1):fill(1) ' .. opener:format(body) .. " print(x:totable()[1])"
      assert.equal("2\n2\n", shell.xrun({ "-n", 2, "-e", chunk }).stdout)
    end)
  end
end)
