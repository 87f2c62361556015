-- gemm_reducescatter and allgather_gemm, where the ranks divide the rows.
local layers = require "tests.spec.support.layers"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local world = xr.world()
local rank, size = world.rank, world.size
local it_with_peers, it_on_gpus = t.only_if(size > 1, it), t.only_if(not t.on_host and size > 1, it)
local NVFP4, BF16_NVFP4, BF16 = layers.FORMATS[1], layers.FORMATS[2], layers.FORMATS[4]

-- Each rank's rows, N and K. On a GPU, the last is too large for the mailboxes.
local SHAPES = { { 1, 8, 16 }, { 3, 200, 112 }, { 17, 72, 256 } }
SHAPES[#SHAPES + 1] = not t.on_host and { 130, 4104, 4128 } or nil

teardown(function()
  t.clear_pool(world)
end)

local function plan(comm, kind, formats, options)
  options = options or {}
  options.input, options.weight = formats.input, formats.weight
  return comm[kind](comm, options)
end

local function own_rows(comm, matrix)
  return matrix:shard(comm.rank, comm.size, { dim = 1 })
end

-- Each gives `a`, `b` and what this rank should get.
local PROBLEMS = {}

function PROBLEMS.gemm_reducescatter(comm, formats, rows, n, k, layout)
  local a, b, sum = layers.random(comm, formats, rows * comm.size, n, k, layout)
  return a, b, own_rows(comm, sum)
end

function PROBLEMS.allgather_gemm(comm, formats, rows, n, k, layout)
  local a, a_values = layers.matrix(formats.input, { rows * comm.size, k }, 1, layout)
  local b, b_values = layers.matrix(formats.weight, { n, k }, 2 + comm.rank, layout)
  return own_rows(comm, a), b, xr.matmul(a_values, b_values)
end

local function check_every_config(comm, gemm, a, b, expected)
  local memory = xr.tensor(gemm.output, expected.count + 16)
  local out = memory:view(8, expected.shape)
  for config, name in ipairs(gemm:configs(b)) do
    layers.poison(memory)
    gemm:run(a, b, { out = out, config = config })
    layers.near(out, expected, name, xr.last_path() == "gemm then nccl" and comm.size or nil)
    t.holds(memory:view(0, 16, "u8"), 0xFF, name)
    t.holds(memory:view(8 + out.count, 16, "u8"), 0xFF, name)
  end
end

for _, kind in ipairs(t.keys(PROBLEMS)) do
  local problem = PROBLEMS[kind]

  describe(kind, function()
    for _, formats in ipairs(layers.FORMATS) do
      it(("multiplies %s by %s in every configuration"):format(formats.input, formats.weight), function()
        for i, shape in ipairs(SHAPES) do
          xr.scope(function()
            local gemm = plan(world, kind, formats, { output = i == 2 and "f16" or "bf16" })
            local layout = i == 3 and "swizzled" or "linear"
            local a, b, expected = problem(world, formats, shape[1], shape[2], shape[3], layout)
            check_every_config(world, gemm, a, b, expected)
            if formats.weight == "nvfp4" then
              check_every_config(world, gemm, a, gemm:pack(b), expected)
            end
          end)
        end
      end)
    end

    it("gives a new window of its shape, takes no rows, and follows its operands in a graph", function()
      local gemm = plan(world, kind, BF16_NVFP4)
      local a, b, expected = problem(world, BF16_NVFP4, 2, 40, 64)
      local out = gemm:run(a, b)
      assert.same(expected.shape, out.shape)
      assert.same({ 0, 40 }, gemm:run(xr.tensor("bf16", { 0, 64 }), b).shape)
      local graph = xr.graph(gemm.run, gemm, a, b, { out = out })
      a:mul(-2)
      graph:launch()
      layers.near(out, expected:mul(-2))
    end)

    it("applies the whole epilogue to the rows that it gives", function()
      local gemm = plan(world, kind, BF16)
      local a, b = problem(world, BF16, 3, 48, 32)
      local plain = gemm:run(a, b)
      local residual, weight = xr.tensor("bf16", plain.shape):random(rank), xr.tensor("bf16", 48):random(1)
      local expected = plain:to("bf16"):add(residual)
      local normalised, z = gemm:run(a, b, { residual = residual, norm = { weight = weight } })
      assert.equal(0, z:compare(expected).wrong)
      layers.near(normalised, layers.normalised(expected:totable(), weight:totable(), 1e-6))
      gemm:run(a, b, { out = residual, residual = residual, bias = xr.tensor("bf16", 48):fill(0.5) })
      layers.near(residual, expected:to("f32"):add(0.5))
    end)

    it("gives a row the same bits in any batch, if asked", function()
      local gemm = plan(world, kind, BF16_NVFP4, { batch_invariant = true })
      local a, b = problem(world, BF16_NVFP4, 40, 72, 512)
      local few = a:view(0, { kind == "allgather_gemm" and 1 or size, 512 })
      for config in ipairs(gemm:configs()) do
        local first_rows = world:share {
          gemm:run(a, b, { config = config }):view(0, 72):tobytes(),
          gemm:run(few, b):view(0, 72):tobytes(),
        }
        assert.is_true(first_rows[1][1] == first_rows[1][2])
      end
    end)

    it("is tuned apart from the other kinds", function()
      local folder = world:share(rank == 0 and os.tmpname())[1]
      os.remove(folder)
      t.with_variable("XRUN_CACHE_DIR", folder, function()
        t.with_spare(function(comm)
          local gemm = plan(comm, kind, BF16)
          local a, b, expected = problem(comm, BF16, 2, 16, 32)
          assert.equal(gemm:tune(a, b), gemm:choose(a, b))
          layers.near(gemm:run(a, b), expected)
        end)
      end)
      if rank == 0 then
        local file = assert(io.open(folder .. "/gemm-tuning.json"))
        assert.matches(('"operation": "%s"'):format(kind), file:read "*a")
        file:close()
        os.execute(("rm -r '%s'"):format(folder))
      end
    end)

    it_on_gpus("falls back to NCCL without peer access, and says so", function()
      t.with_variable("XRUN_PEER_ACCESS", "0", function()
        t.with_spare(function(comm)
          local a, b, expected = problem(comm, NVFP4, 5, 264, 96)
          check_every_config(comm, plan(comm, kind, NVFP4), a, b, expected)
          assert.equal(kind == "allgather_gemm" and "nccl then gemm" or "gemm then nccl", xr.last_path())
        end)
      end)
    end)
  end)
end

describe("a layer with its rows divided", function()
  it("is counted in traces as its collective is", function()
    local scatter, gather = plan(world, "gemm_reducescatter", BF16), plan(world, "allgather_gemm", BF16)
    local a, b = xr.tensor("bf16", { 2 * size, 32 }), xr.tensor("bf16", { 64, 32 })
    xr.trace.start()
    gather:run(scatter:run(a, b), xr.tensor("bf16", { 8, 64 }))
    local counts, share = xr.trace.stop().ops, 2 * 64 * 2
    local first, second = counts.gemm_reducescatter, counts.allgather_gemm
    assert.same({ size * share, share }, { first.in_bytes, first.out_bytes })
    assert.equal((size - 1) * share, first.sent_bytes)
    assert.same({ share, size * share }, { second.in_bytes, second.out_bytes })
  end)

  it_with_peers("is refused if the ranks do not divide M, or `out` or the workspace is too small", function()
    local small = world:workspace { size = 64 * size - 1 }
    local scatter = plan(world, "gemm_reducescatter", BF16)
    local gather = plan(world, "allgather_gemm", BF16, { workspace = small })
    local a, b = xr.tensor("bf16", { size, 32 }), xr.tensor("bf16", { 8, 32 })
    local one_row = a:view(0, { 1, 32 })
    t.raises("argument", "cannot divide the 1 rows of a among", scatter.run, scatter, one_row, b)
    local for_all_rows = { out = xr.tensor("bf16", 8 * size) }
    t.raises("argument", "the result is 1 x 8", scatter.run, scatter, a, b, for_all_rows)
    t.raises("argument", ("gathered a needs %d bytes"):format(64 * size), gather.run, gather, one_row, b)
    t.works(world)
  end)

  it_with_peers("is refused if `a` has a batch and tokens, since either might be divided", function()
    local a, b = xr.tensor("bf16", { 2, size, 32 }), xr.tensor("bf16", { 8, 32 })
    local scatter, gather = plan(world, "gemm_reducescatter", BF16), plan(world, "allgather_gemm", BF16)
    t.raises("argument", "the ranks divide one extent", scatter.run, scatter, a, b)
    t.raises("argument", "the ranks divide one extent", gather.run, gather, a, b)
    assert.same({ 1, 8 }, scatter:run(a:view(0, { 1, size, 32 }), b).shape)
  end)

  it("takes each rank's own chunk of a window", function()
    local window = world:window("bf16", { size, 32 }):fill(rank + 1)
    local own, ones = window:view(rank * 32, { 1, 32 }), xr.tensor("bf16", { 32, 32 }):fill(1 / 32)
    local gathered = plan(world, "allgather_gemm", BF16):run(own, ones)
    t.holds(gathered:view((size - 1) * 32, 32), size)
    plan(world, "gemm_reducescatter", BF16):run(gathered, ones, { out = own })
    t.holds(own, size * (rank + 1))
  end)

  it("lets each rank lay out its scales as it likes", function()
    local layout = rank == 0 and "swizzled" or "linear"
    for _, kind in ipairs(t.keys(PROBLEMS)) do
      local a, b, expected = PROBLEMS[kind](world, NVFP4, 3, 72, 192, layout)
      check_every_config(world, plan(world, kind, NVFP4), a, b, expected)
    end
  end)

  local function mismatches(text, run)
    t.with_spare(function(comm)
      t.raises("mismatch", text, function()
        run(comm, { out = xr.tensor("bf16", { size, 8 }) })
        xr.sync()
      end)
    end)
  end

  it_with_peers("is a mismatch if the gathered rows have different global scales", function()
    mismatches("give quantize a global_scale", function(comm, options)
      local a = xr.nvfp4.quantize(xr.tensor("bf16", { 1, 32 }):fill(rank == 0 and 1 or 2))
      plan(comm, "allgather_gemm", NVFP4):run(a, xr.nvfp4.new { 8, 32 }, options)
    end)
  end)

  it_with_peers("is a mismatch by name if the rows differ, also where it takes a window", function()
    for _, text in ipairs { "in rows\n", "rank 0: allgather_gemm(2 rows, into a window of" } do
      mismatches(text, function(comm)
        local a = xr.tensor("bf16", { rank == 0 and 2 or 1, 32 })
        plan(comm, "allgather_gemm", BF16):run(a, xr.tensor("bf16", { 8, 32 }))
      end)
    end
  end)

  it_with_peers("says nothing of scratch memory in a mismatch of something else", function()
    t.with_spare(function(comm)
      local failure = t.raises("mismatch", "the bias", function()
        local a, b = xr.tensor("bf16", { 1, 32 }), xr.tensor("bf16", { 8, 32 })
        plan(comm, "gemm_allreduce", BF16):run(a, b, { bias = rank == 0 and xr.tensor("bf16", 8) or nil })
        xr.sync()
      end)
      assert.is_nil(failure.message:find "scratch")
    end)
  end)

  it_with_peers("is a mismatch if another kind of GEMM is tuned", function()
    mismatches("the kind of GEMM", function(comm)
      local gemm = plan(comm, rank == 0 and "gemm_reducescatter" or "gemm_allreduce", BF16)
      gemm:tune(xr.tensor("bf16", { size, 32 }), xr.tensor("bf16", { 8, 32 }))
    end)
  end)

  it_with_peers("is a mismatch against another kind of GEMM", function()
    mismatches("allgather_gemm(M " .. size, function(comm, options)
      local gemm = plan(comm, rank == 0 and "allgather_gemm" or "gemm_allreduce", BF16)
      gemm:run(xr.tensor("bf16", { rank == 0 and 1 or size, 32 }), xr.tensor("bf16", { 8, 32 }), options)
    end)
  end)
end)
