-- Every collective once, with what each rank holds afterwards.
--
--   xrun -n 3 examples/collectives.lua
local xr = require "xrun"

local world = xr.world()
local rank, size = world.rank, world.size

local function show(title, tensor)
  local texts = world:share(tensor and table.concat(tensor:totable(), " ") or "-")
  if rank == 0 then
    print(("%-18s %s"):format(title, table.concat(texts, "  |  ")))
  end
end

-- Rank 1 counts 10, 11, 12 and so on.
local function numbers(count)
  local list = {}
  for i = 1, count do
    list[i] = 10 * rank + i - 1
  end
  return xr.tensor("i32", count):set(list)
end

local function room(count)
  return xr.tensor("i32", count)
end

-- Each call returns its destination. These three work in place when they are given none.
show("input", numbers(2))
show("all_reduce", world:all_reduce(numbers(2)))
show("broadcast", world:broadcast(numbers(2), { root = size - 1 }))
show("reduce, max", world:reduce(numbers(2), { op = "max", root = 0 }))

-- In these, one side has a chunk for each rank.
show("all_gather", world:all_gather(numbers(1), room(size)))
show("gather", world:gather(numbers(1), rank == 0 and room(size) or nil))
show("scatter", world:scatter(numbers(size), room(1)))
show("reduce_scatter", world:reduce_scatter(numbers(size), room(1)))
show("all_to_all", world:all_to_all(numbers(size), room(size)))

-- With counts, chunks may differ, as when tokens go to experts: here every rank sends r + 1 values to rank r.
local counts = { send_counts = {}, recv_counts = {} }
for peer = 0, size - 1 do
  counts.send_counts[peer + 1], counts.recv_counts[peer + 1] = peer + 1, rank + 1
end
show("uneven all_to_all", world:all_to_all(numbers(size * (size + 1) / 2), room(size * (rank + 1)), counts))

-- In a ring, every send waits for a receive that comes after another send. A group starts them together.
local mine, from_left = numbers(2), room(2)
xr.group(function()
  world:send(mine, (rank + 1) % size)
  world:recv(from_left, (rank - 1) % size)
end)
show("ring", from_left)

-- Ranks that give the same color form a communicator of their own.
local same_parity = world:split(rank % 2) --[[@as xrun.Communicator]]
show("sum by parity", same_parity:all_reduce(numbers(2)))
same_parity:close()
