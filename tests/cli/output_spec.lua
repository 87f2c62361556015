local shell = require "tests.cli.support.shell"

local function in_shell(command, chunk)
  return shell.run { "sh", "-c", command, shell.executable, chunk }
end

describe("the ranks' output", function()
  it("never mixes lines, even when they are flushed in pieces to one file", function()
    local chunk = [[
      local file = world.rank % 2 == 0 and io.stdout or io.stderr
      for _ = 1, 20 do
        for _ = 1, 5 do file:write(world.rank) file:flush() world:barrier() end
        file:write "\n"
      end]]
    local output = in_shell('"$0" --backend host -n 4 -e "$1" 2>&1', chunk).stdout
    for rank = 0, 3 do
      assert.equal(20, shell.count(output, tostring(rank):rep(5) .. "\n"))
    end
  end)

  it("keeps lines of megabytes whole in a pipe", function()
    local chunk = "for _ = 1, 3 do print(tostring(world.rank):rep(2e6)) end"
    local lines = shell.lines(in_shell('"$0" --backend host -n 3 -e "$1" | cat', chunk).stdout)
    assert.equal(9, #lines)
    for _, line in ipairs(lines) do
      assert.is_true(line == line:sub(1, 1):rep(2e6))
    end
  end)

  it("keeps the order that barriers give, also around other programs", function()
    local chunk = [[
      for turn = 30, 1, -1 do
        if turn % 3 == world.rank then io.write(turn, "\n") os.execute("echo .") end
        world:barrier()
      end]]
    local expected = {}
    for turn = 30, 1, -1 do
      expected[#expected + 1] = turn .. "\n.\n"
    end
    assert.equal(table.concat(expected), shell.xrun({ "-n", 3, "-e", chunk }).stdout)
  end)

  it("tags every line of both streams", function()
    local result =
      shell.xrun { "--tag", "-e", [[io.write("a\nb") io.write("c\n") io.stderr:write("d", "\n")]] }
    assert.same({ "[0] a", "[0] bc", "[1] a", "[1] bc" }, shell.sorted_lines(result.stdout))
    assert.same({ "[0] d", "[1] d" }, shell.sorted_lines(result.stderr))
  end)

  it("keeps unfinished last lines, and keeps them apart", function()
    local result = shell.xrun { "-n", 3, "-e", "io.write(world.rank)" }
    assert.same({ "0", "1", "2" }, shell.sorted_lines(result.stdout))
  end)

  it("passes one writer's bytes on unchanged", function()
    local chunk = [[if world.rank == 0 then io.write("\0\r\n\255\rend") end]]
    for ranks = 1, 2 do
      assert.equal("\0\r\n\255\rend", shell.xrun({ "-n", ranks, "-e", chunk }).stdout)
    end
  end)

  it("ends the job quietly when its reader has gone", function()
    local chunk = "world:on_close('c', function() io.stderr:write 'cleaned\\n' end) world:barrier()"
      .. " while true do print 'y' world:barrier() end"
    local result = in_shell('{ "$0" --backend host -e "$1"; echo $? >&2; } | head -1', chunk)
    assert.same({ status = 0, stdout = "y\n", stderr = "cleaned\ncleaned\n141\n" }, result)
  end)

  it("fails the job if it cannot be written", function()
    local result = in_shell('"$0" --backend host -e "$1" >/dev/full', "print 'lost'")
    assert.same({ 1, 1 }, { result.status, shell.count(result.stderr, "cannot write to standard output") })
  end)
end)
