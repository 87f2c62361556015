-- The prompt and the ranks' output, in a real terminal.
local shell = require "tests.cli.support.shell"
local Terminal = require "tests.cli.support.terminal"

describe("a terminal", function()
  if not shell.has "tmux" then
    pending("needs tmux")
    return
  end

  local folder = shell.scratch_folder()
  local terminal

  after_each(function()
    terminal:close()
  end)

  it("edits, completes and recalls lines, across sessions", function()
    terminal = Terminal.open({ "-n", 4 }, folder .. "/history")
    terminal:await("4 ranks on the host backend.*xrun>$")
    terminal:type("wor\t:all_\t")
    terminal:await("all_gather +all_reduce +all_to_all\nxrun> world:all_$")
    terminal:press("C-u")
    terminal:type("+ wor\t.si\t")
    terminal:press("C-a", "6", "Enter")
    terminal:await("%[0%-3%] 10\nxrun>$")
    terminal:press("C-d")
    terminal:await("status 0\ncooked")
    terminal:close()

    terminal = Terminal.open({}, folder .. "/history")
    terminal:await("xrun>$")
    terminal:press("Up", "Enter")
    terminal:await("6%+ world.size\n%[0%-1%] 8")
  end)

  it("cancels a stuck collective with Ctrl-C, and says what that closed", function()
    terminal = Terminal.open { "-n", 3, "--timeout", 0 }
    terminal:enter "mine, w, old = xr.tensor('i32', 1):fill(1), world:window('i32', 1), world"
    terminal:enter "if world.rank > 0 then print 'IN' world:barrier() end"
    terminal:await("\nIN\nIN")
    terminal:press("C-c")
    terminal:await("%[1%-2%] interrupted\nxr.reset%(%) has closed the old world, window")
    terminal:enter "old:all_reduce(mine):totable(), select(2, pcall(w.totable, w)).kind"
    terminal:await("%[0%-2%] { 3 }%s+closed")
  end)

  it("keeps the windows when Ctrl-C drops a line, and stops a loop", function()
    terminal = Terminal.open {}
    terminal:enter "w = world:window('i32', 1):fill(5)"
    terminal:enter "for i = 1, 2 do"
    terminal:await("%.%.%.$")
    terminal:press("C-c")
    terminal:await("\nxrun>$")
    terminal:enter "w:totable()"
    terminal:await("%[0%-1%] { 5 }")
    terminal:enter "print 'IN' while true do end"
    terminal:await("\nIN\nIN")
    terminal:press("C-c")
    terminal:await("%[0%-1%] interrupted.*xrun>$")
  end)

  it("ends the session at a second Ctrl-C if a compiled loop cannot be stopped", function()
    terminal = Terminal.open {}
    terminal:enter [[loadstring "for i = 1, 1e6 do end print 'IN' while true do end"()]]
    terminal:await("\nIN\nIN")
    terminal:press("C-c")
    terminal:await("Ctrl%-C again")
    terminal:press("C-c")
    terminal:await("status 130\ncooked")
  end)

  it("never times out at the prompt", function()
    terminal = Terminal.open { "--timeout", 1 }
    terminal:await("xrun>$")
    require("system").sleep(1.5)
    terminal:enter "#world:share(1)"
    terminal:await("%[0%-1%] 2")
  end)

  it("is left usable when the editing rank is killed", function()
    terminal = Terminal.open {}
    terminal:enter "@0 io.open('/proc/self/stat'):read '*n'"
    shell.kill("KILL", tonumber(terminal:await("%[0%] (%d+)\nxrun>$")))
    terminal:await("rank 0 was killed.*status 1\ncooked")
  end)

  it("shows rank 0's progress line at once, and keeps it whole", function()
    local chunk = [[
      if world.rank == 0 then io.write("\rstep 1") io.flush() io.write("\rstep 2") io.flush() io.read() end
      world:barrier()]]
    terminal = Terminal.open { "-e", chunk }
    terminal:await("^step 2$")
    terminal:close()

    chunk = [[
      if world.rank == 0 then io.write("working") io.flush() end world:barrier()
      if world.rank == 1 then print(require("term").isatty(io.stdout)) end world:barrier()
      if world.rank == 0 then print(", done") end]]
    terminal = Terminal.open { "-e", chunk }
    terminal:await("^true\nworking, done\nstatus 0")
  end)
end)
