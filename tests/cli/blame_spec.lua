-- Whom an error names when more than one thing is wrong.
local shell = require "tests.cli.support.shell"

-- Runs `code` with `rank` set, and returns rank 0's error. `stall` keeps a rank away until there is one.
local function failure(ranks, code)
  local script = [[
    local rank = world.rank
    local function stall() while not world:failure() do xr.sleep(0.01) end end
    world:window("f32", 4):close()
    world:barrier()
    xr.set_timeout(0.5)
    local _, e = pcall(function() %s world:barrier() end)
    if rank == 0 then print(e.kind .. " " .. table.concat(e.ranks, ",") .. ": " .. e.message) end]]
  local result = shell.xrun { "-n", ranks, "-e", script:format(code) }
  assert.equal("", result.stderr)
  return result.stdout
end

describe("the blame", function()
  it("goes to a mismatch, though a third rank is late", function()
    local text = failure(3, [[if rank == 2 then stall() end world:all_reduce(xr.tensor("f32", 8 + rank))]])
    assert.matches("^mismatch 1: .*8 x f32.*9 x f32.*rank 2: did not get this far", text)
  end)

  it("goes to every rank that is behind, at whichever call", function()
    local code = [[if rank == 1 then stall() end
      local w = world:window("f32", 4)
      if rank == 2 then stall() end
      world:all_reduce(w)]]
    assert.matches("^timeout 1,2: ", failure(3, code))
  end)

  it("shows the collective that a peer has made instead of a receive", function()
    local code = [[local x = xr.tensor("f32", 1)
      if rank == 0 then world:send(x, 1) else xr.set_timeout(30) world:all_reduce(x) end]]
    assert.matches("^timeout 1: .*rank 1 has made call %d+ instead: all_reduce", failure(2, code))
  end)

  it("goes to the odd one out of an uneven all_to_all", function()
    local code = [[local n = rank == 0 and 2 or 1
      local counts, send, recv = { n, n, n, n }, xr.tensor("f32", 4 * n), xr.tensor("f32", 4 * n)
      world:all_to_all(send, recv, { send_counts = counts, recv_counts = counts })]]
    assert.matches("^mismatch 0: .*all_to_all%(send_counts: .*all_to_all%(recv_counts: ", failure(4, code))
  end)
end)
