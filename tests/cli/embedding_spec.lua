-- The examples that embed xrun in a program of their own.
local shell = require "tests.cli.support.shell"

describe("examples/embed_c", function()
  it("sums a GEMM over two ranks that it starts itself", function()
    local result = shell.run({ shell.build_dir .. "/examples/embed_c/embed_c" })
    assert.same({ 0, "" }, { result.status, result.stderr })
    for rank = 0, 1 do -- 256 x (1 + 2) x 0.5
      assert.matches(("rank %d: out[0] = 384,"):format(rank), result.stdout, 1, true)
    end
  end)
end)

describe("examples/embed_lua", function()
  local folder = shell.scratch_folder()

  local function run(script)
    local path = ("%s/lua/?.lua;%s/lua/?/init.lua;%s/lua/?.lua;;"):format(
      shell.source_dir,
      shell.source_dir,
      shell.build_dir
    )
    local program = shell.build_dir .. "/examples/embed_lua/embed_lua"
    local file = shell.write(folder .. "/script.lua", script)
    return shell.run({ program, file }, { env = { LUA_PATH = path } })
  end

  it("runs a script on the program's context", function()
    local result = run [[
      local world = require("xrun").world()
      print(world:all_reduce(world:window("i32", 1):fill(7)):totable()[1])]]
    assert.same({ 0, "7\n", "" }, { result.status, result.stdout, result.stderr })
  end)

  it("reports an error, and still runs the clean-ups", function()
    local result = run [[
      local world = require("xrun").world()
      world:on_close("goodbye", function() print "cleaned" end)
      world:broadcast(world:window("f32", 1), { root = 3 })]]
    assert.same({ 1, "cleaned\n" }, { result.status, result.stdout })
    assert.matches("script.lua:3: argument error: root must be", result.stderr, 1, true)
  end)
end)
