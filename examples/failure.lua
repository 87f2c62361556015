-- Rehearses three failures that would hang a plain NCCL job. Each becomes the same error on every rank.
--
--   xrun -n 4 examples/failure.lua
local xr = require "xrun"

local world = xr.world()
local culprit = world.size - 1

local function rehearse(title, fn)
  local succeeded, failure = pcall(fn)
  assert(not succeeded and xr.is_error(failure), "the rehearsal did not fail as planned")
  ---@cast failure xrun.Error
  if world.rank == 0 then
    print(("-- %s: kind %q, ranks {%s}"):format(title, failure.kind, table.concat(failure.ranks, ", ")))
    print(failure .. "\n")
  end
end

-- `--inject alloc:rank=R` does the same from the command line, with no change to a script.
rehearse("one rank runs out of memory", function()
  xr.inject("alloc:rank=" .. culprit)
  world:window("f32", 1024)
end)

-- An allocation is all or nothing, so the world still works.
local x = world:window("f32", 1024):fill(1)
assert(world:all_reduce(x):totable()[1] == world.size)
x:close()

if world.size == 1 then
  print "The other two failures need a second rank."
  return
end

-- A mismatch or a timeout fails its communicator for good, so these are rehearsed on copies of the world.
local comm = world:split(0) --[[@as xrun.Communicator]]
rehearse("ranks disagree", function()
  comm:window("f32", comm.rank == culprit and 512 or 1024)
end)
comm:close()

comm = world:split(0) --[[@as xrun.Communicator]]
xr.set_timeout(0.3)
rehearse("one rank is late", function()
  xr.sleep(comm.rank == culprit and 0.6 or 0)
  comm:barrier()
end)
comm:close()
