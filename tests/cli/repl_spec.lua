local shell = require "tests.cli.support.shell"

describe("the prompt, with piped input,", function()
  local function pipe(text, ...)
    local result = shell.xrun({ "-n", 4, "--timeout", 0, ... }, { stdin = text })
    assert.equal(result.stderr == "" and 0 or 1, result.status, result.stderr)
    return result.stdout, result.stderr
  end

  it("merges equal answers and shows different ones by rank", function()
    assert.equal("[0-3] 10\n[0,2] 0\n[1,3] 1\n[0-3] a\tnil\n", (pipe "5 + 5\nworld.rank % 2\n='a', nil"))
  end)

  it("keeps names, local ones too, through errors", function()
    local out, err =
      pipe "local a = 2\nw = world:window('i32', 2):fill(a)\nerror 'boom'\nx = = 1\nw:totable()\n"
    assert.equal("[0-3] { 2, 2 }\n", out)
    assert.matches("^%[0%-3%] error: boom\nsyntax error: [^\n]*\n$", err)
  end)

  it("sets a local without a value to nil", function()
    local text = "local a, b, c = 1, 2, 3\nlocal a\nlocal b ,\nc; d = 4 -- note\na, b, c, d"
    assert.equal("[0-3] nil\tnil\tnil\t4\n", (pipe(text)))
  end)

  it("reads chunks of several lines, with CRLF and a byte order mark", function()
    local text = "\239\187\191local function f(x)\r\n\r\n  return x +\r\n1\r\nend\r\n"
      .. "f(1) +\r\n2\r\nlocal t\r\nlocal u = {\r\n3 }\r\nu"
    assert.equal("[0-3] 4\n[0-3] { 3 }\n", (pipe(text)))
  end)

  it("has status 1 after an error, unless the input sets another that is not 0", function()
    assert.equal(1, shell.xrun({ "-n", 2 }, { stdin = "@1 error 'x'\nos.exit(0)" }).status)
    assert.equal(4, shell.xrun({ "-n", 2 }, { stdin = "error 'x'\nos.exit(4)" }).status)
  end)

  it("reports input that ends inside a chunk", function()
    assert.matches("syntax error: .*'end' expected", select(2, pipe "if true then"))
  end)

  it("shows tables, cycles, tensors and pools", function()
    local out =
      pipe "t = { 1, b = { 'x' }, ['a b'] = true } t.t = t\nt\nxr.tensor('f32', 2):fill(3)\nworld:pool()"
    assert.matches(
      '^%[0%-3%] { 1, %["a b"%] = true, b = { "x" }, t = {%.%.%.} }\n%[0%-3%] tensor f32.*3.*\n%[0%-3%] pool',
      out
    )
  end)

  it("runs @ lines on the chosen ranks", function()
    assert.equal(
      "[2] 2\n[0,2-3] 7\n[1] nil\n[0-3] 4\n",
      (pipe "@2 xr.sync() return world.rank\n@0,2-3 v = 7\nv\n@0-3 #world:share(1)")
    )
    assert.matches("does not name ranks from 0 to 3", select(2, pipe "@4 1"))
  end)

  it("refuses a collective on some ranks, and keeps the world", function()
    local out, err = pipe [[
      w = world:window('i32', 1):fill(1)
      @2 world:all_reduce(w)
      @1 world:barrier()
      world:all_reduce(w):totable()]]
    assert.equal("[0-3] { 4 }\n", out)
    assert.same({ 2, 2 }, { #shell.lines(err), shell.count(err, "collective") })
  end)

  it("refuses to close what the ranks hold together on some of them", function()
    local out, err = pipe [[
      w, c, s = world:window('i32', 1):fill(1), world:split(0), world:workspace { size = "1M" }
      g = xr.graph(function() world:all_reduce(w) end)
      m = world:gemm_allreduce { input = "bf16", output = "bf16" }
      @2 w:close()
      @2 c:close()
      @2 s:close()
      @2 g:close()
      @2 m:close()
      @2 xr.tensor('i32', 1):close() w:view(0, 1):close()
      g:launch() return c:all_reduce(w):totable()]]
    assert.equal("[0-3] { 16 }\n", out)
    assert.same({ 5, 5 }, { #shell.lines(err), shell.count(err, "collective") })
  end)

  it("refuses a reset on some ranks before it changes anything", function()
    local out, err = pipe [[
      w = world:window('i32', 1):fill(1)
      world:on_close("note", function() cleaned = true end)
      @1 xr.reset()
      @1 xr.sync() xr.group(function() end)
      world:all_reduce(w):totable()[1], cleaned]]
    assert.equal("[0-3] 4\tnil\n", out)
    assert.matches("^%[1%] argument error: this call is collective[^\n]*\n$", err)
  end)

  it("releases ranks that wait for one with an error", function()
    local out, err = pipe "assert(world.rank ~= 1, 'one') world:barrier()\n#world:share(1)"
    assert.equal("[0-3] 4\n", out)
    assert.matches("%[1%] error: one.*xr.reset", err)
  end)

  it("replaces the world after a mismatch", function()
    local out, err =
      pipe "world:all_reduce(xr.tensor('f32', world.rank == 1 and 2 or 1)):totable()\n#world:share(1)"
    assert.equal("[0-3] 4\n", out)
    assert.matches("mismatch.*xr.reset", err)
  end)

  it("comes after a script with -i, even a failed one", function()
    local out, err = pipe("kept", "-i", "-e", "kept = 3 error 'boom'")
    assert.equal("[0-3] 3\n", out)
    assert.matches("boom", err)
  end)

  it("leaves on os.exit with its status, after the clean-ups", function()
    local result = shell.xrun(
      {},
      { stdin = "world:on_close('c', function() print 'cleaned' end)\nos.exit(4)\n1" }
    )
    assert.same({ status = 4, stdout = "cleaned\ncleaned\n", stderr = "" }, result)
  end)

  it("gives help once, by name or by value", function()
    assert.equal(1, shell.count(pipe "help", "Ctrl-D leaves"))
    assert.matches("all_reduce.*docs/lua.md", (pipe "help 'world:all_reduce'"))
    assert.equal(pipe "help 'xr.tensor'", (pipe "help(xr.tensor)"))
    assert.matches("Did you mean 'all_reduce'", (pipe "help 'allreduce'"))
    assert.matches("^`xr.nvfp4.wrap", (pipe "help 'xr.nvfp4.wrap'"))
    assert.matches("^`xr.nvfp4.wrap", (pipe "help(xr.nvfp4.wrap)"))
    assert.matches("^xr.time\n.*`median`", (pipe "help 'xr.time'"))
    assert.matches("^`xr.safetensors%(path%)`\n", (pipe "help(xr.safetensors)"))
    assert.matches("^`xr.trace.start.*`xr.trace.summary", (pipe "help(xr.trace)"))
    local prose = pipe("help(xr.tensor('f32', 1))"):match("^Tensors\n\n(.-)\n`xr.tensor")
    assert.is_nil(prose:find(("[^\n]"):rep(100)))
  end)

  it("gives a call's own text as help, not a link to it", function()
    for name, text in pairs { time = "`median`", bind = "`memory_bound`", info = "`allocated_bytes`" } do
      assert.matches(text, shell.xrun({ "-n", 1 }, { stdin = ("help %q"):format(name) }).stdout, 1, true)
    end
  end)
end)
