local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local world = xr.world()
local rank, size = world.rank, world.size
local right, left = (rank + 1) % size, (rank - 1) % size

describe("send and recv", function()
  for _, count in ipairs { 0, 1, 1000, 1500001 } do
    it(("pass %d elements round a ring in a group"):format(count), function()
      local mine, theirs = xr.tensor("i32", count):random(rank), xr.tensor("i32", count)
      xr.group(function()
        assert.equal(theirs, world:recv(theirs, left))
        world:send(mine, right)
      end)
      assert.equal(0, theirs:compare(xr.tensor("i32", count):random(left)).wrong)
    end)
  end

  it("take every dtype, and arrive in order", function()
    local received = {}
    xr.group(function()
      for i, dtype in ipairs(t.DTYPES) do
        world:send(xr.tensor(dtype, i):fill((rank + i) % 8), right)
        collectgarbage "step"
      end
      for i, dtype in ipairs(t.DTYPES) do
        received[i] = world:recv(world:window(dtype, i), left)
      end
    end)
    for i, tensor in ipairs(received) do
      t.holds(tensor, (left + i) % 8)
    end
  end)

  it("need no group along a chain", function()
    local x = xr.tensor("f32", 100):fill(rank == 0 and 42 or 0)
    if rank > 0 then
      world:recv(x, left)
    end
    if rank < size - 1 then
      world:send(x, right)
    end
    t.holds(x, 42)
  end)

  it("refuse a peer that does not exist", function()
    local x = xr.tensor("f32", 1)
    t.raises("argument", "the peer must be", world.send, world, x, size)
    t.raises("argument", "the peer must be", world.recv, world, x, -1)
    t.raises("argument", "the peer must be", world.recv, world, x)
  end)
end)

describe("a group", function()
  it("runs several collectives, nests, and passes results through", function()
    local x, y = xr.tensor("f32", 10):fill(rank + 1), world:window("i32", 10):fill(rank)
    local results = { xr.group(function(op)
      world:all_reduce(x)
      return xr.group(world.all_reduce, world, y, { op = op }), "second"
    end, "max") }
    assert.same({ true, "second" }, { results[1] == y, results[2] })
    t.holds(x, t.triangle(size))
    t.holds(y, size - 1)
  end)

  it("starts nothing if its function throws", function()
    local x = xr.tensor("f32", 4):fill(1)
    local _, caught = pcall(xr.group, function()
      world:all_reduce(x)
      world:send(x, right)
      error("changed my mind", 0)
    end)
    assert.equal("changed my mind", caught)
    t.holds(x, 1)
    t.works(world)
  end)

  it("keeps its own calls when an inner group throws", function()
    local kept, dropped = xr.tensor("f32", 4):fill(1), xr.tensor("f32", 4):fill(1)
    xr.group(function()
      world:all_reduce(kept)
      assert.is_false((pcall(xr.group, function()
        world:all_reduce(dropped)
        error "inner"
      end)))
    end)
    t.holds(kept, size)
    t.holds(dropped, 1)
  end)

  it("holds on to a tensor that is closed before it ends", function()
    local sum = xr.tensor("f32", 1000)
    local source, other = xr.tensor("f32", 1000):fill(1), nil
    xr.group(function()
      world:all_reduce(source, sum)
      source:close()
      other = xr.tensor("f32", 1000)
    end)
    other:fill(9)
    t.holds(sum, size)
  end)

  it("cannot wait, or close its communicator", function()
    t.raises("argument", "group", xr.group, world.close, world)
    t.raises("argument", "group", xr.group, xr.reset)
    t.raises("argument", "group", xr.group, xr.sync)
    t.raises("argument", "group", xr.group, xr.tensor("f32", 1).totable, xr.tensor("f32", 1))
    t.works(world)
  end)
end)

describe("an uneven all_to_all", function()
  local function count(from, to)
    return (2 * from + to) % 4 * 5
  end

  local function exchange(allocate)
    local sent, expected, options = {}, {}, { send_counts = {}, recv_counts = {} }
    for peer = 0, size - 1 do
      options.send_counts[peer + 1], options.recv_counts[peer + 1] = count(rank, peer), count(peer, rank)
      for i = 1, count(rank, peer) do
        sent[#sent + 1] = 10000 * rank + 100 * peer + i
      end
      for i = 1, count(peer, rank) do
        expected[#expected + 1] = 10000 * peer + 100 * rank + i
      end
    end
    local send, recv = allocate(#sent):set(sent), allocate(#expected)
    assert.equal(recv, world:all_to_all(send, recv, options))
    t.holds(recv, expected)
  end

  it("moves each pair's own count, which may be none", function()
    exchange(function(length)
      return xr.tensor("i32", length)
    end)
  end)

  it("works on views of windows", function()
    exchange(function(length)
      return world:window("f32", 15 * size):view(0, length)
    end)
  end)

  it("checks its counts", function()
    local x, y, ones = xr.tensor("f32", size), xr.tensor("f32", size), t.repeated(size, 1)
    local function refused(text, send_counts, recv_counts)
      local options = { send_counts = send_counts, recv_counts = recv_counts }
      t.raises("argument", text, world.all_to_all, world, x, y, options)
    end
    refused("one count for each", t.repeated(size + 1, 1), ones)
    refused("a whole number", t.repeated(size, -1), ones)
    refused("recv_counts", ones, nil)
    refused("", t.repeated(size, 2), t.repeated(size, 2))
    t.works(world)
  end)
end)
