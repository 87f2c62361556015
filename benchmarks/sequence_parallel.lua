-- gemm_reducescatter and allgather_gemm beside our GEMM with NCCL's collective, on the four projections of
-- a Llama-3-70B layer, with packed NVFP4 and with bf16 weights. The arguments are numbers of tokens.
--
--   xrun -n 8 benchmarks/sequence_parallel.lua [M...]
local xr = require "xrun"

local world, info = xr.world(), xr.info()
local SHRINK = info.backend == "host" and 32 or 1
local HIDDEN = 8192 / SHRINK

-- A name, and the extent that the ranks divide.
---@type table<xrun.GemmKind, [string, integer][]>
local LAYERS = {
  gemm_reducescatter = { { "o", 8192 }, { "down", 28672 } },
  allgather_gemm = { { "qkv", 10240 }, { "up", 28672 } },
}
local THROUGH_NCCL = { algo = "nccl" }

---Enough copies that each call reads its weights from memory, and not from the cache.
---@param gemm xrun.Gemm
---@param shape integer[]
---@return xrun.Matrix[]
local function weights_for(gemm, shape)
  local dense = xr.tensor("bf16", shape):random(world.rank)
  local source, copies = gemm.weight == "nvfp4" and xr.nvfp4.quantize(dense) or dense, {}
  repeat
    copies[#copies + 1] = gemm:pack(source)
  until #copies * copies[1].bytes * info.ranks_per_device >= 2 * info.l2_bytes or #copies == 8
  return copies
end

---@param kind xrun.GemmKind
---@param weight string
---@param divided integer
---@param m integer
---@return xrun.Timings
local function measure(kind, weight, divided, m)
  local gathers, rows = kind == "allgather_gemm", m / world.size
  local share = math.ceil(divided / SHRINK / world.size / 16) * 16
  local workspace = world:workspace { size = 2 * m * HIDDEN }
  local gemm = world[kind](world, { input = "bf16", weight = weight, workspace = workspace })
  local b = weights_for(gemm, gathers and { share, HIDDEN } or { HIDDEN, share })
  -- NCCL does best on windows.
  local a = world:window("bf16", gathers and { rows, HIDDEN } or { m, share }):random(world.rank)
  local between, shape = world:window("bf16", { m, HIDDEN }), gathers and { m, share } or { rows, HIDDEN }
  local ours, theirs = { out = world:window("bf16", shape) }, { out = world:window("bf16", shape) }
  local into_between = { out = between }
  local timings = xr.time({
    ours = function(call)
      gemm:run(a, b[call % #b + 1], ours)
    end,
    with_nccl = function(call)
      if gathers then
        gemm:multiply(world:all_gather(a, between, THROUGH_NCCL), b[call % #b + 1], theirs)
      else
        world:reduce_scatter(gemm:multiply(a, b[call % #b + 1], into_between), theirs.out, THROUGH_NCCL)
      end
    end,
    alone = function(call)
      gemm:multiply(gathers and between or a, b[call % #b + 1], gathers and theirs or into_between)
    end,
  }, { rotate = #b, budget = 0.03 })
  assert(ours.out:compare(theirs.out).relative_error < 1e-2, "the two ways gave different results")
  return timings --[[@as xrun.Timings]]
end

---@param format string
---@param ... any
local function say(format, ...)
  if world.rank == 0 then
    print(format:format(...))
  end
end

---@param kind xrun.GemmKind
---@param weight string
local function report(kind, weight)
  say("\n%s, %s weights", kind, weight)
  say("%-5s %6s %10s %10s %10s %9s %9s", "layer", "M", "xrun", "with NCCL", "GEMM alone", "speed-up", "limit")
  local speed_ups, limits, count = 1, 1, 0
  for _, layer in ipairs(LAYERS[kind]) do
    for _, tokens in ipairs(arg[1] and arg or { 16, 32, 64, 128, 256, 512, 1024, 2048 }) do
      local rows = math.ceil(assert(tonumber(tokens), "the arguments are numbers of tokens") / world.size)
      local m = rows * world.size
      local took = xr.scope(measure, kind, weight, layer[2], m)
      local ours, with_nccl = took.ours.median * 1e6, took.with_nccl.median * 1e6
      local alone = took.alone.median * 1e6
      local speed_up, limit = with_nccl / ours, with_nccl / alone
      say("%-5s %6d %10.1f %10.1f %10.1f %8.2fx %8.2fx", layer[1], m, ours, with_nccl, alone, speed_up, limit)
      speed_ups, limits, count = speed_ups * speed_up, limits * limit, count + 1
    end
  end
  say("%45s %8.2fx %8.2fx", "geometric mean", speed_ups ^ (1 / count), limits ^ (1 / count))
end

say("Microseconds on %d ranks, %s", world.size, info.device_name)
say "The limit is the speed-up that a free collective would give."
for _, kind in ipairs { "gemm_reducescatter", "allgather_gemm" } do
  report(kind, "nvfp4")
  report(kind, "bf16")
end
