-- The faults that the host backend finds in users' kernels, each beside its corrected form. A parameter
-- chooses between the two, so that they share a compilation. Only the right ones run on a GPU.
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local world = xr.world()
local rank, size = world.rank, world.size
local it = t.only_if(size > 1, t.scoped(it))
local it_on_host = t.only_if(t.on_host, it)

local first_line = debug.getinfo(1, "l").currentline + 1
local SOURCE = [[
  #define ALL(i) for (int i = threadIdx.x; i < 64; i += blockDim.x)
  #define SIGNATURE xr::Comm comm, xr::Window<int> x, int *out, bool right
  #define NEXT ((comm.rank + 1) % comm.size)
  #define PREVIOUS ((comm.rank + comm.size - 1) % comm.size)

  __device__ void no_entry_barrier(SIGNATURE) {
    if (right) comm.barrier();
    ALL(i) out[i] = x.peer(NEXT)[i]; // early
    comm.barrier();
  }

  __device__ void no_exit_barrier(SIGNATURE) {
    comm.barrier();
    ALL(i) out[i] = x.peer(NEXT)[i]; // late
    if (right) comm.barrier();
  }

  // Of three buffers that take turns, the one to clear is the last, not the next.
  __device__ void rotating(SIGNATURE) {
    comm.barrier();
    for (int turn = 0; turn < 4; turn++) {
      ALL(i) x.peer(NEXT)[turn % 3 * 64 + i] = NEXT + 1; // push
      comm.barrier();
      ALL(i) out[i] = x.local()[turn % 3 * 64 + i] % comm.size + 1;
      ALL(i) x.local()[(turn + (right ? 2 : 1)) % 3 * 64 + i] = 0; // clear
    }
  }

  // A flag of the kernel's own, with a fence of the given scope before it.
  __device__ void flagged(SIGNATURE, int scope) {
    comm.barrier();
    ALL(i) x.peer(PREVIOUS)[64 + i] = comm.rank + 1; // payload
    __syncthreads();
    if (threadIdx.x == 0) {
      if (scope == 1) __threadfence();
      if (scope == 2) __threadfence_system();
      *(volatile int *)&x.peer(PREVIOUS)[128] = -1;
      while (*(volatile int *)&x.local()[128] != -1) {}
      __threadfence_system();
      x.local()[128] = 0;
    }
    __syncthreads();
    ALL(i) out[i] = x.local()[64 + i]; // consume
  }

  __device__ void packet_as_flag(SIGNATURE) {
    comm.barrier();
    ALL(i) x.peer(PREVIOUS)[64 + i] = comm.rank + 1;
    if (right) __threadfence_system();
    comm.send(PREVIOUS, threadIdx.x, 1);
    comm.recv<int>(NEXT, threadIdx.x);
    __threadfence_system();
    ALL(i) out[i] = x.local()[64 + i];
  }

  // A packet does show that its sender has started.
  __device__ void packet_as_start(SIGNATURE) {
    if (threadIdx.x == 0) comm.send(PREVIOUS, 0, 1), comm.recv<int>(NEXT, 0);
    if (right) __syncthreads();
    ALL(i) out[i] = x.peer(NEXT)[i];
    comm.barrier();
  }

  // Two stages that count on one signal.
  __device__ void shared_counter(SIGNATURE) {
    comm.signal(PREVIOUS);
    comm.wait(NEXT);
    ALL(i) out[i] = x.peer(NEXT)[i];
    if (right) comm.signal(NEXT);
    comm.wait(PREVIOUS); // second stage
  }

  __device__ void sentinel(SIGNATURE) {
    comm.barrier();
    if (right || comm.rank > 0) *(volatile int *)&x.peer(PREVIOUS)[64 + threadIdx.x] = -comm.rank - 1;
    while (*(volatile int *)&x.local()[64 + threadIdx.x] >= 0) {} // spin
    ALL(i) out[i] = NEXT + 1;
  }

  __device__ void one_slot(SIGNATURE) {
    comm.send(PREVIOUS, right ? threadIdx.x : threadIdx.x / 2, comm.rank + 1);
    int got = comm.recv<int>(NEXT, right ? threadIdx.x : threadIdx.x / 2);
    ALL(i) out[i] = got;
  }

  // Block b of a peer is paired with block b alone. The last block to finish may read what all have written.
  __device__ void across_blocks(SIGNATURE) {
    __shared__ bool is_last;
    comm.barrier();
    if (threadIdx.x == 0) x.local()[64 + blockIdx.x] = x.peer(NEXT)[0];
    comm.barrier();
    if (threadIdx.x == 0 && right) {
      __threadfence();
      is_last = atomicAdd(&x.local()[128], 1) == comm.rank + gridDim.x;
    }
    __syncthreads();
    if (right ? is_last : blockIdx.x == 0) ALL(i) out[i] = x.local()[64 + i % gridDim.x];
  }

  __device__ void by_one_thread(SIGNATURE) {
    if (right || threadIdx.x == 0) comm.barrier();
    ALL(i) out[i] = NEXT + 1;
  }

  // An atomic whose result is not used has read nothing, so it does not show that the peer's has happened.
  __device__ void atomic_sum(SIGNATURE) {
    comm.barrier();
    ALL(i) for (int r = 0; r < comm.size; r++) atomicAdd(&x.peer(r)[i], 1); // add
    if (right) comm.barrier();
    ALL(i) out[i] = x.local()[i] - comm.size - comm.rank + NEXT; // total
    comm.barrier();
  }

  __device__ void flag_reset(SIGNATURE) {
    if (right && threadIdx.x == 0) x.local()[128] = 0;
    comm.barrier();
    if (threadIdx.x == 0) {
      if (!right) x.local()[128] = 0; // reset
      *(volatile int *)&x.peer(NEXT)[128] = -1; // raise
      for (int i = 0; i < 100 && *(volatile int *)&x.local()[128] != -1; i++) {}
    }
    comm.barrier();
    ALL(i) out[i] = NEXT + 1;
  }

  __global__ void faults(xr::Comm comm, xr::Window<int> x, int *out, bool right, int which) {
    switch (which) {
    case 1: return no_entry_barrier(comm, x, out, right);
    case 2: return no_exit_barrier(comm, x, out, right);
    case 3: return rotating(comm, x, out, right);
    case 4: return flagged(comm, x, out, right, right ? 2 : 0);
    case 5: return flagged(comm, x, out, right, right ? 2 : 1);
    case 6: return packet_as_flag(comm, x, out, right);
    case 7: return packet_as_start(comm, x, out, right);
    case 8: return shared_counter(comm, x, out, right);
    case 9: return sentinel(comm, x, out, right);
    case 10: return one_slot(comm, x, out, right);
    case 11: return across_blocks(comm, x, out, right);
    case 12: return by_one_thread(comm, x, out, right);
    case 13: return atomic_sum(comm, x, out, right);
    case 14: return flag_reset(comm, x, out, right);
    }
  }

  __global__ void stray(xr::Window<int> x, int *out, int rank, long index, int how) {
    __shared__ int fixed[4];
    extern __shared__ int dynamic[];
    switch (how) {
    case 1: out[index] = 7; break; // store
    case 2: out[0] = x.peer(rank)[index]; break;
    case 3: *reinterpret_cast<int4 *>(out + index) = make_int4(7, 7, 7, 7); break;
    case 4: memset(out, 7, index * sizeof(int)); break;
    case 5: atomicAdd(&out[index], 7); break;
    case 6: fixed[index] = 7; out[0] = fixed[rank]; break;
    case 7: dynamic[index] = 7; break;
    case 8: out[0] = rank / index; break;
    case 9: assert(index > 0); break;
    case 10: x.local()[blockIdx.x * index] = 7; break;
    case 11: out[0] = x.multicast()[index]; break;
    }
  }
]]

local faults = size > 1 and xr.kernel(SOURCE, { name = "faults" })
local stray = size > 1 and t.on_host and xr.kernel(SOURCE, { name = "stray" })

-- The place of the line that ends in this comment.
local function at(comment)
  local _, newlines = SOURCE:sub(1, SOURCE:find("// " .. comment .. "\n", 1, true)):gsub("\n", "")
  return " at tests/spec/kernel_race_spec.lua:" .. first_line + 1 + newlines
end

local function launch(comm, which, right, blocks)
  local x, out = comm:window("i32", 192):fill(rank + 1), xr.tensor("i32", 64)
  faults:launch({ blocks = blocks, threads = 32, slots = 32 }, comm, x, out, right, which)
  return out
end

-- Collective: the error with which `body` fails a communicator, which every rank has to get.
local function failure_of(kind, body)
  local failure
  t.with_spare(function(comm)
    failure = t.raises(kind, "", function()
      body(comm)
      xr.sync()
      comm:barrier()
    end)
    assert.equal(kind, comm:failure())
  end)
  t.agree(world, failure.message)
  return failure
end

local last = size - 1
local CASES = {
  { "a read before the peer has started", "race", { 0, last },
    "kernel faults races on rank 0's window",
    ("rank %d, block 0 reads x[0] (byte 0)%s\n"):format(last, at "early"),
    "rank 0 may not have started", "missing: comm.barrier() before" },
  { "no barrier at the end", "race", { 0, last }, at "late", "rank 0 may have ended" },
  { "clearing the next buffer", "race", { 0, last },
    ("rank 0, block 0 writes x[0] (byte 0)%s\n"):format(at "clear"),
    ("rank %d, block 0 writes x[0] (byte 0)%s\n"):format(last, at "push"),
    "missing: comm.barrier() between" },
  { "a flag without a release", "race", { 0, 1 }, at "payload", at "consume", "__threadfence_system()" },
  { "a release for one GPU only", "race", { 0, 1 }, at "payload", at "consume" },
  { "a packet as the flag of other data", "race", { 0, 1 }, "a packet orders nothing but its own value" },
  { "a packet that only one thread has seen", "race", { 0, last }, "reads x[1]", "may not have started" },
  { "two stages on one signal", "timeout", false,
    "block 0 waits for rank 0 in comm.wait" .. at "second stage" },
  { "a sentinel that never comes", "timeout", { last }, "thread 0 polls memory" .. at "spin", timeout = 0.2 },
  { "two packets in one slot", "race", false, "sends twice to slot 0", "thread 0 sends", "thread 1 sends" },
  { "a read of another block's bytes", "race", { 0 },
    "block 1 writes x[65]", "different blocks", blocks = 3 },
  { "a barrier that only one thread calls", "argument", false,
    "all threads of the block", "thread 1 has ended" },
  { "a sum of atomics that is read too early", "race", false, at "add", at "total" },
  { "a flag that is reset after a peer may have raised it", "race", false, at "reset", at "raise" },
}

describe("recv_all into an array that is too short", function()
  it("is an argument error", function()
    local kernel = xr.kernel "__global__ void k(xr::Comm comm) { int values[1]; comm.recv_all(0, values); }"
    local failure = failure_of("argument", function(comm)
      kernel:launch({ slots = 1 }, comm)
    end)
    assert.matches("shorter than the number of ranks", failure.message, 1, true)
  end)
end)

for which, case in ipairs(CASES) do
  describe(case[1], function()
    it_on_host("is a " .. case[2] .. " error", function()
      local failure = failure_of(case[2], function(comm)
        launch(comm, 1, true) -- what a communicator's first kernel waits for must not meet a short deadline
        t.with_timeout(case.timeout and rank == last and case.timeout or 60, function()
          launch(comm, which, false, case.blocks)
        end)
      end)
      for index = 4, #case do
        assert.matches(case[index], failure.message, 1, true)
      end
      if case[3] then
        assert.same(case[3], failure.ranks)
      end
    end)

    it("passes once it is corrected", function()
      t.holds(launch(world, which, true, case.blocks), (rank + 1) % size + 1)
    end)
  end)
end

describe("a race", function()
  it_on_host("gets the same message whichever rank is late, and in a graph", function()
    local function message(late, body)
      return failure_of("race", function(comm)
        xr.sleep(rank == late and 0.02 or 0)
        body(comm)
      end).message
    end
    local function eager(comm)
      launch(comm, 3, false)
    end
    local expected = message(0, eager)
    assert.equal(expected, message(last, eager))
    assert.equal(expected, message(1, function(comm)
      local x, out = comm:window("i32", 192), xr.tensor("i32", 64)
      xr.graph(function()
        faults:launch({ threads = 32, slots = 32 }, comm, x, out, false, 3)
      end):launch()
    end))
  end)

  it_on_host("is found in a kernel without a communicator", function()
    local function run(comm, ...)
      stray:launch({ blocks = 2 }, comm:window("i32", 4), xr.tensor("i32", 1), ...)
    end
    run(world, 0, 1, 10)
    run(world, rank, 0, 2)
    local between_blocks = failure_of("race", function(comm)
      run(comm, 0, rank == last and 0 or 1, 10)
    end)
    assert.same({ last }, between_blocks.ranks)
    assert.matches(("rank %d, block 1 writes x[0]"):format(last), between_blocks.message, 1, true)
    local on_a_peer = failure_of("race", function(comm)
      run(comm, 0, 0, rank == last and 2 or 0)
    end)
    assert.same({ 0, last }, on_a_peer.ranks)
    assert.matches("give the kernel an xr::Comm", on_a_peer.message, 1, true)
  end)
end)

describe("a stray access", function()
  it_on_host("is an argument error, and writes nothing", function()
    local x, whole = world:window("i32", 1024), xr.tensor("i32", 24)
    local function refused(text, how, index, peer)
      local part = whole:view(8, 8)
      t.raises("argument", text, stray.launch, stray, { shared = 8 }, x, part, peer or rank, index, how)
    end
    refused("kernel stray, block 0, thread 0," .. at "store" .. ", writes 4 bytes at out[8] (byte 32)", 1, 8)
    refused("out[-1] (byte -4), out of bounds: the tensor has 8 elements", 1, -1)
    refused("outside all of its arguments", 1, 2 ^ 50)
    refused("reads 4 bytes at x[1024]", 2, 1024) -- where the next rank's part could start
    refused("a rank that the communicator does not have", 2, 0, size)
    refused("accesses out[1] (byte 4) as a type that it is not aligned for", 3, 1)
    refused("writes 36 bytes at out[0]", 4, 9)
    refused("writes 4 bytes at out[8]", 5, 8)
    refused("indexes an array out of its bounds", 6, 4, 0)
    refused("the option `shared` is 8", 7, 2)
    refused("divides an integer by zero", 8, 0)
    refused("fails the assertion index > 0", 9, 0)
    refused("reads the address 0x4,", 11, 1)
    t.holds(whole, 0)
    t.works(world)
  end)

  it_on_host("in a graph fails the graph's communicators", function()
    failure_of("argument", function(comm)
      local x, out = comm:window("i32", 4), xr.tensor("i32", 4)
      xr.graph(function()
        stray:launch({}, x, out, 0, rank == 0 and 4 or 0, 1)
        comm:all_reduce(out)
      end):launch()
    end)
  end)
end)
