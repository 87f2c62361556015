-- What orders the threads of a block for the race check: a fence and a flag serve one thread, and no more.
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local world = xr.world()
local rank, size = world.rank, world.size
local it = t.only_if(size > 1, t.scoped(it))
local it_on_host = t.only_if(t.on_host, it)

-- Every thread writes to the next rank. The thread `who` tells that rank, where `who` listens for all.
local SOURCE = [[
  enum { NOTHING, WARP, BLOCK, OWN_FENCES, ONE_FENCE, GPU_FENCES, COUNTER, BARE_COUNTER };

  __device__ void gather(int how, int who, int *count) {
    if (how == OWN_FENCES || (how == ONE_FENCE && threadIdx.x == who)) __threadfence_system();
    if (how == GPU_FENCES) __threadfence();
    if (how == WARP) __syncwarp();
    if (how >= BLOCK && how <= GPU_FENCES) __syncthreads();
    if (how == COUNTER) __threadfence_block();
    if (how >= COUNTER) atomicAdd(count, 1);
    if (how >= COUNTER && threadIdx.x == who) while (*(volatile int *)count < blockDim.x) {}
  }

  __global__ void pass(xr::Comm comm, xr::Window<int> x, xr::Window<int> flag, int *out, int who, int before,
                       int after, bool by_packet) {
    __shared__ int count;
    int next = (comm.rank + 1) % comm.size, previous = (comm.rank + comm.size - 1) % comm.size;
    if (threadIdx.x == 0) count = 0;
    comm.barrier();
    x.peer(next)[threadIdx.x] = next + 1;
    gather(before, who, &count);
    if (threadIdx.x == who) {
      if (before < OWN_FENCES || before > GPU_FENCES) __threadfence_system();
      if (by_packet) comm.send(next, 0, 1), comm.recv<int>(previous, 0);
      if (!by_packet) *(volatile int *)flag.peer(next) = 1;
      if (!by_packet) while (*(volatile int *)flag.local() == 0) {}
      __threadfence_system();
    }
    gather(after, who, &count);
    out[threadIdx.x] = x.local()[threadIdx.x];
  }
]]
local NOTHING, WARP, BLOCK, OWN_FENCES, ONE_FENCE, GPU_FENCES, COUNTER, BARE_COUNTER = 0, 1, 2, 3, 4, 5, 6, 7

local pass = size > 1 and xr.kernel(SOURCE, { name = "pass" })

local function launch(comm, threads, ...)
  local x, flag, out = comm:window("i32", threads), comm:window("i32", 1):fill(0), xr.tensor("i32", threads)
  pass:launch({ threads = threads, slots = 1 }, comm, x, flag, out, ...)
  return out
end

-- Collective: the message of the race that `body` has.
local function race_of(body, ...)
  local message
  local arguments = { ... }
  t.with_spare(function(comm)
    message = t.raises("race", "", body, comm, unpack(arguments)).message
  end)
  return message
end

for _, by_packet in ipairs { true, false } do
  describe(by_packet and "a packet after a fence" or "a flag after a fence", function()
    it("orders the threads that have met the one that sends it", function()
      for _, who in ipairs { 0, 31 } do
        t.holds(launch(world, 32, who, WARP, WARP, by_packet), rank + 1)
        for _, before in ipairs { BLOCK, OWN_FENCES, COUNTER } do
          t.holds(launch(world, 96, who, before, BLOCK, by_packet), rank + 1)
        end
      end
    end)

    it_on_host("orders no other thread, whichever runs first", function()
      for _, case in ipairs {
        { 0, NOTHING, BLOCK, "x[1]" },
        { 95, NOTHING, BLOCK, "x[0]" },
        { 0, WARP, BLOCK, "x[32]" },
        { 95, WARP, BLOCK, "x[0]" },
        { 0, ONE_FENCE, BLOCK, "x[1]" },
        { 0, GPU_FENCES, BLOCK, "x[0]" },
        { 0, BARE_COUNTER, BLOCK, "x[1]" },
        { 0, BLOCK, NOTHING, "x[1]" },
        { 0, BLOCK, WARP, "x[32]" },
      } do
        local message = race_of(launch, 96, case[1], case[2], case[3], by_packet)
        assert.matches("rank 0, block 0 reads " .. case[4], message, 1, true)
        assert.matches("the others need a __syncthreads()", message, 1, true)
      end
    end)

    it_on_host("gives one message whichever rank is late", function()
      local function late(comm, which)
        launch(comm, 32, 0, BLOCK, BLOCK, by_packet)
        xr.sleep(rank == which and 0.005 or 0)
        launch(comm, 64, 0, NOTHING, BLOCK, by_packet)
      end
      local expected = race_of(late, 0)
      for which = 1, 2 * size do
        assert.equal(expected, race_of(late, which % size))
      end
    end)
  end)
end

describe("an atomic", function()
  local add = size > 1 and xr.kernel [[
    __global__ void add(xr::Comm comm, xr::Window<float> x, int owner, bool in_block) {
      comm.barrier();
      if (in_block) atomicAdd_block(x.peer(owner), 1.0f);
      else atomicAdd(x.peer(owner), 1.0f);
      comm.barrier();
    }
  ]]
  local function sum(comm, blocks, owner, in_block)
    local x = comm:window("f32", 1):fill(0)
    add:launch({ blocks = blocks, threads = 64 }, comm, x, owner, in_block)
    return x
  end

  it("serves the threads of its scope", function()
    t.holds(sum(world, 1, rank, true), 64)
    t.holds(sum(world, 2, 0, false), rank == 0 and 128 * size or 0)
  end)

  it_on_host("for one block races with other blocks and ranks", function()
    assert.matches("atomic only within its block", race_of(sum, 2, rank, true), 1, true)
    assert.matches("atomic only within its block", race_of(sum, 1, 0, true), 1, true)
  end)
end)
