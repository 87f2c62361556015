-- Users' kernels as work like any other. Each kernel costs a compilation, so the specs share a few.
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local world = xr.world()
local rank, size = world.rank, world.size
local it = t.scoped(it)

local SUM = [[
  __global__ void sum(xr::Comm comm, xr::Window<float> x, float *out, long n, float factor) {
    comm.barrier();
    for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
      float total = 0;
      for (int r = 0; r < comm.size; r++) total += x.peer(r)[i];
      out[i] = total * factor;
    }
    comm.barrier();
  }
]]
local GRID = { blocks = 2, threads = 64 }

local sum = xr.kernel(SUM)

local scalars = xr.kernel [[
  enum Colour : unsigned char { red, green };
  __global__ void scalars(double *out, const float4 *four, const void *any, int8_t a, unsigned b, long long c,
                          size_t d, bool e, half f, __nv_bfloat16 g, double h, Colour i) {
    double all[] = {four->w, double(*static_cast<const char *>(any)), double(a), double(b), double(c % 1000),
                    double(d % 1000), double(e), float(f), float(g), h, double(i)};
    for (int j = 0; j < 11; j++) out[j] = all[j];
  }
]]

local packets = xr.kernel [[
  // Passes a running total along the ranks. Rank 0 hears from nobody, so it could run far ahead.
  __global__ void relay(xr::Comm comm, long *totals, long term) {
    int slot = blockIdx.x * blockDim.x + threadIdx.x;
    long2 passed = comm.rank > 0 ? comm.recv<long2>(comm.rank - 1, slot) : make_long2(0, -1);
    passed.x += term + slot;
    if (comm.rank + 1 < comm.size) comm.send(comm.rank + 1, slot, passed);
    totals[slot] += passed.y == -1 ? passed.x : 0;
  }
]]

local signals_line = debug.getinfo(1, "l").currentline + 1
local signals = xr.kernel [[
  __global__ void signals(xr::Comm comm, int sent, int awaited, int peer) {
    for (int i = 0; i < sent; i++) comm.signal(peer);
    if (blockIdx.x + 1 < gridDim.x) return;
    for (int i = 0; i < awaited; i++) comm.wait((comm.rank + comm.size - 1) % comm.size);
  }
]]
local following = (rank + 1) % size

local function operands(comm, count)
  return comm:window("f32", count or 300):fill(rank + 1), xr.tensor("f32", count or 300)
end

-- Collective: gives the error with which `body` fails a communicator on every rank.
local function failure_of(kind, text, body)
  local failure
  t.with_spare(function(comm)
    failure = t.raises(kind, text, function()
      body(comm)
      xr.sync()
      comm:barrier()
    end)
    assert.equal(kind, comm:failure())
  end)
  return failure
end

describe("a kernel", function()
  it("reads its peers' windows", function()
    local x, out = operands(world)
    assert.equal(sum, sum:launch(GRID, world, x, out, x.count, 0.5))
    t.holds(out, t.triangle(size) / 2)
    assert.equal("sum", xr.last_path())
    assert.equal("kernel sum", tostring(sum))
  end)

  it("takes a view of a window, a workspace's tensor, and a split", function()
    local x, out = operands(world)
    x:view(0, 100):fill(0)
    sum:launch(GRID, world, x:view(100, 200), out, 200, 1)
    t.holds(out:view(0, 200), t.triangle(size))
    local spread = world:workspace({ size = "1M" }):tensor("f32", 300):fill(2)
    sum:launch(GRID, world, spread, out, 300, 1)
    t.holds(out, 2 * size)
    local alone = world:split(rank)
    sum:launch(GRID, alone, operands(alone), out, 300, 1)
    t.holds(out, rank + 1)
  end)

  it("is one of hundreds that are loaded at once", function()
    local count = xr.tensor("i32", 1)
    for _ = 1, 200 do
      xr.kernel("__global__ void count(int *x) { ++*x; }"):launch({ blocks = 1, threads = 1 }, count)
    end
    t.holds(count, 200)
  end)

  it("gets each scalar in its own type", function()
    local out, four, any = xr.tensor("f64", 11), xr.tensor("f32", 4):fill(7), xr.tensor("i32", 1):fill(9)
    local huge = require("ffi").new("uint64_t", 0) - 1
    scalars:launch({}, out, four, any, -128, 2 ^ 32 - 1, -(2 ^ 53), huge, true, 0.1, 0.1, 0.1, 1)
    t.holds(out, { 7, 9, -128, 2 ^ 32 - 1, -992, 615, 1, 0.0999755859375, 0.10009765625, 0.1, 1 })
  end)

  it("keeps the packets of its launches apart, however far a rank runs ahead", function()
    for _, count in ipairs { 64, 8192 } do -- the second needs more room than a communicator has at first
      local totals, launches = xr.tensor("i64", count), count == 64 and 40 or 2
      xr.sleep(rank == size - 1 and 0.01 or 0)
      for term = 1, launches do
        packets:launch({ blocks = count / 64, threads = 64, slots = count }, world, totals, term)
      end
      t.holds(totals, t.list(count, function(slot)
        return (rank + 1) * (t.triangle(launches) + launches * slot)
      end))
    end
  end)

  it("counts signals", function()
    signals:launch({ blocks = 3, threads = 1 }, world, 5, 5, following)
    signals:launch({ blocks = 1, threads = 33 }, world, 2, 1, following)
    t.works(world)
  end)

  it("runs in a graph, also as its communicator's first, and after it is closed", function()
    local comm, own = world:split(0), xr.kernel(SUM)
    local x, out = operands(comm)
    local graph = xr.graph(function()
      own:launch(GRID, comm, x, out, x.count, 1)
      x:copy(out)
    end)
    t.holds(out, 0)
    own:close()
    t.raises("closed", "the kernel is closed", own.launch, own, GRID, comm, x, out, x.count, 1)
    graph:launch()
    graph:launch()
    t.holds(out, t.triangle(size) * size)
  end)

  it("is ordered on its stream, and writes only what is not const", function()
    local side = xr.stream()
    local out, four = xr.tensor("f64", 11), xr.tensor("f32", 4):fill(7)
    xr.sync()
    scalars:launch({ stream = side }, out, four, four, 0, 0, 0, 0, 0, 0, 0, 0, 0)
    xr.tensor("f32", 4):copy(four)
    t.raises("race", "", out.fill, out, 1)
    t.raises("race", "", four.fill, four, 1)
    side:sync()
    assert.equal(7, out:get(0))
  end)

  it("is timed, and counted in traces", function()
    local x, out = operands(world)
    local function launch()
      sum:launch(GRID, world, x, out, x.count, 1)
    end
    assert.is_true(xr.time(launch, { iterations = 2, repeats = 2, warmup = 1 }).median > 0)
    xr.trace.start()
    launch()
    xr.graph(launch):launch()
    local calls = xr.trace.counters().ops.kernel.calls
    xr.trace.stop()
    assert.equal(2, calls)
  end)
end)

describe("a launch is refused", function()
  it("for an argument that does not suit its parameter", function()
    local x, out = operands(world)
    local function refused(text, ...)
      t.raises("argument", text, sum.launch, sum, GRID, ...)
    end
    refused("sum(comm, x, out, n, factor) takes 5 arguments, not 4", world, x, out, 1)
    refused("takes 5 arguments, not 6", world, x, out, 1, 1, 1)
    refused("parameter 1 (comm) of sum: it must be a communicator, not a tensor", x, x, out, 1, 1)
    refused("(x) of sum: it must be a window, not a tensor that only this rank has", world, out, out, 1, 1)
    refused("it must be a window of world, not of world/", world, operands(world:split(0)), out, 1, 1)
    refused("(out) of sum: it must be a tensor of f32, not of i32", world, x, xr.tensor("i32", 1), 1, 1)
    refused("(out) of sum: it must be a tensor, not a number", world, x, 0, 1, 1)
    refused("parameter 3 (out) of sum must be", world, x, nil, 1, 1)
    refused("(n) of sum: it must be a whole number from", world, x, out, 1.5, 1)
    refused("(n) of sum: it must be a whole number from", world, x, out, 2 ^ 63, 1)
    refused("(n) of sum: it must be a whole number from", world, x, out, 0 / 0, 1)
    refused("(factor) of sum: it must be a number, not a boolean", world, x, out, 1, true)
    refused('not "1"', world, x, out, 1, "1")
    out:close()
    t.raises("closed", "parameter 3 (out) of sum is closed", sum.launch, sum, GRID, world, x, out, 1, 1)

    local wide, eight = xr.tensor("f64", 11), xr.tensor("f32", 8)
    local function scalar(text, four, a, b)
      t.raises("argument", text, scalars.launch, scalars, {}, wide, four, wide, a, b, 0, 0, 0, 0, 0, 0, 0)
    end
    scalar("(four) of scalars: it must start at a multiple of 16 bytes", eight:view(1, 4), 0, 0)
    scalar("from -128 to 127, not 128", eight, 128, 0)
    scalar("from 0 to 4294967295, not -1", eight, 0, -1)
    refused("(factor) of sum: it must be within the range of f32, not -1e+300", world, x, eight, 1, -1e300)
    local function with_half(value)
      scalars:launch({}, wide, eight, eight, 0, 0, 0, 0, 0, value, 0, 0, 0)
      return wide:get(7)
    end
    t.raises("argument", "within the range of f16, not 65520", with_half, 65520)
    assert.same({ 65504, math.huge }, { with_half(65519), with_half(math.huge) })
    t.works(world)
  end)

  it("for a grid that cannot run, or not all at once", function()
    local function refused(text, grid)
      t.raises("argument", text, signals.launch, signals, grid, world, 0, 0, 0)
    end
    refused("blocks must be a whole number from 1", { blocks = 0 })
    refused("threads must be one to three numbers, not 4", { threads = { 1, 1, 1, 1 } })
    refused("at most 1024 threads, not 2048", { threads = { 32, 64 } })
    refused("at most 65535 blocks along y", { blocks = { 1, 65536 } })
    refused("shared memory", { shared = "1M" })
    refused("at most 1048576 slots", { slots = 2 ^ 21 })
    refused('no option "block"', { block = 1 })
    refused("the 2000 blocks of signals could deadlock", { blocks = 2000, threads = 1024 })
    xr.group(function()
      refused("inside a group", {})
    end)
    t.works(world)
  end)
end)

describe("a kernel fails its communicator #gpu_fault", function()
  local with_peers = t.only_if(size > 1, it)

  with_peers("if ranks differ in source, grid or windows", function()
    local is_odd = rank == size - 1
    local function mismatch(text, body)
      assert.same({ size - 1 }, failure_of("mismatch", text, body).ranks)
    end
    mismatch("in the kernel, its source or its defines", function(comm)
      if is_odd then
        packets:launch(GRID, comm, xr.tensor("i64", 128), 0)
      else
        signals:launch(GRID, comm, 0, 0, 0)
      end
    end)
    mismatch("3 blocks of 1 threads", function(comm)
      signals:launch({ blocks = is_odd and 3 or 2 }, comm, 0, 0, 0)
    end)
    mismatch("in windows", function(comm)
      local x, out = operands(comm)
      local other = operands(comm)
      sum:launch(GRID, comm, x, out, 1, 1)
      sum:launch(GRID, comm, is_odd and other or x, out, 1, 1)
    end)
  end)

  it("if a wait is never met, though an earlier launch had a signal to spare", function()
    local text = "rank 0, block 1 waits for rank " .. size - 1 .. " in comm.wait"
    local failure = failure_of("timeout", text, function(comm)
      signals:launch({ blocks = 2 }, comm, 2, 0, following)
      xr.sync()
      comm:barrier()
      t.with_timeout(t.on_host and 60 or 0.5, function() -- the host sees at once that it is hopeless
        signals:launch({ blocks = 2 }, comm, 1, rank == 0 and 2 or 1, following)
        xr.sync()
        xr.set_timeout(60)
      end)
    end)
    assert.matches("kernel_spec.lua:" .. signals_line + 4, failure.message, 1, true)
    assert.same({ size - 1 }, failure.ranks)
  end)

  with_peers("if the rank that it waits for aborts", function()
    local failure = failure_of("peer", "aborted", function(comm)
      signals:launch({}, comm, 0, 0, 0)
      if rank == size - 1 then
        xr.sync()
        xr.sleep(0.05)
        comm:abort()
      end
      signals:launch({}, comm, 1, 1, following)
    end)
    assert.same({ size - 1 }, failure.ranks)
  end)

  it("if it names a peer or a slot that there is not", function()
    local failure = failure_of("argument", "names the peer " .. size, function(comm)
      signals:launch({}, comm, 1, 0, rank == 0 and size or 0)
    end)
    assert.same({ 0 }, failure.ranks)
    if size > 1 then
      failure_of("argument", "uses slot 3", function(comm)
        packets:launch({ threads = 4, slots = 3 }, comm, xr.tensor("i64", 4), 0)
      end)
    end
  end)
end)
