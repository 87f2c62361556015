-- A tensor-parallel layer in NVFP4. Each rank multiplies its slice of K, and the same kernel sums the
-- products over the ranks. The script checks the result, and times it beside a GEMM and then an all-reduce.
--
--   xrun -n 4 examples/fused_gemm.lua -m 128
--   xrun examples/fused_gemm.lua --transpose model.safetensors transformer.h.0.mlp.c_proj.weight
local argparse = require "argparse"
local xr = require "xrun"

local world, info = xr.world(), xr.info()

-- Llama-3-70B's down projection on a GPU; a CPU gets a smaller layer.
local DEFAULT_N, DEFAULT_K = 8192, 28672
if info.backend == "host" then
  DEFAULT_N, DEFAULT_K = 1024, 3584
end

-- The fused kernel takes N in multiples of 8, and each rank's K in multiples of 32.
local N_STEP, K_STEP = 8, 32 * world.size

local function say(format, ...)
  if world.rank == 0 then
    print(format:format(...))
  end
end

-- Every rank comes here with the same complaint, and one of them makes it.
local function give_up(status, format, ...)
  if world.rank == 0 then
    io.stderr:write("fused_gemm: ", format:format(...), "\n")
  end
  world:barrier()
  os.exit(status)
end

local function parse_arguments()
  local function positive(text)
    return text:find "^[1-9]%d*$" and tonumber(text) or nil, ("'%s' is not a positive number"):format(text)
  end
  local parser = argparse("fused_gemm.lua", "Runs, checks and times a tensor-parallel layer.")
  parser:add_help(false)
  parser:argument("file", "A safetensors file; without it the weights are random."):args "?"
  parser:argument("tensor", "A dense matrix in that file, or an NVFP4 layer."):args "?"
  parser:option("-m", "Tokens.", "16", positive)
  parser:option("-n", "Outputs of a random layer.", tostring(DEFAULT_N), positive)
  parser:option("-k", "Inputs of a random layer, over all ranks.", tostring(DEFAULT_K), positive)
  parser:flag("--transpose", "The dense matrix is stored [inputs, outputs], as in GPT-2.")
  parser:flag("-h --help", "Show this help.")

  local parsed, options = parser:pparse(arg)
  if not parsed then
    give_up(2, "%s\n%s", options, parser:get_usage())
  elseif options.help then
    say("%s", parser:get_help())
    os.exit(0)
  elseif options.file and not options.tensor then
    give_up(2, "name a tensor of %s after it", options.file)
  end
  return options
end

-- Zero rows and columns leave the product as it is, so they can round any matrix up to the kernel's steps.
local function pad(matrix)
  local function pad_rows(source, step)
    local rows, columns = source.shape[1], source.shape[2]
    local padded = xr.tensor(source.dtype, { math.ceil(rows / step) * step, columns })
    padded:view(0, source.shape):copy(source)
    return padded
  end
  local n, k = matrix.shape[1], matrix.shape[2]
  if n % N_STEP == 0 and k % K_STEP == 0 then
    return matrix
  end
  say("padding  N %d, K %d with zeros, to multiples of %d and %d", n, k, N_STEP, K_STEP)
  return pad_rows(pad_rows(matrix, N_STEP):transpose(), K_STEP):transpose()
end

local function read_weights(file, options)
  local layer = options.tensor:gsub("%.weight$", ""):gsub("%.weight_packed$", "")
  for _, name in ipairs(file:names()) do
    if name == layer .. ".weight_scale" then
      return file:nvfp4(layer)
    end
  end
  local dense = file:tensor(options.tensor)
  if #dense.shape ~= 2 then
    give_up(2, "%s is not a matrix: its shape is [%s]", options.tensor, table.concat(dense.shape, ", "))
  end
  return xr.nvfp4.quantize(pad((options.transpose and dense:transpose() or dense):to "f32"))
end

local function load_weights(options)
  local file = xr.safetensors(options.file)
  local weights = read_weights(file, options)
  file:close()
  return weights
end

-- The whole layer [N, K] in NVFP4, the same on every rank.
local function make_weights(options)
  if not options.file then
    return xr.nvfp4.quantize(pad(xr.tensor("bf16", { options.n, options.k }):random(1)))
  end
  local loaded, weights = pcall(load_weights, options)
  if not loaded then
    give_up(2, "%s", weights.message or weights)
  elseif weights.shape[1] % N_STEP ~= 0 or weights.shape[2] % K_STEP ~= 0 then
    local needs = ("%d ranks need multiples of %d and %d"):format(world.size, N_STEP, K_STEP)
    give_up(2, "%s has N %d and K %d, but %s", options.tensor, weights.shape[1], weights.shape[2], needs)
  end
  return weights
end

-- A real model's weights come from memory, not from the cache, so the timing cycles through copies of them.
local function shard_copies(weights)
  local copies = { weights:shard(world.rank, world.size) }
  local bytes_on_device = copies[1].codes.bytes * info.ranks_per_device
  while #copies * bytes_on_device < 2 * info.l2_bytes and #copies < 32 do
    copies[#copies + 1] = weights:shard(world.rank, world.size)
  end
  return copies
end

-- The same product by another route: decoded to f32, multiplied densely, and summed in f32.
local function reference(a, b)
  local product = xr.matmul(a:dequantize "f32", b:dequantize "f32")
  return world:all_reduce(product, { algo = "nccl" })
end

-- Rounding to bf16 costs 2^-8 of a value at a time; a wrong element or a missing rank costs far more.
local function verify(name, result, expected)
  local largest = expected:compare(xr.tensor("f32", expected.shape)).max_error
  local worst = 0
  for rank, found in ipairs(world:share(result:compare(expected, { absolute = largest / 64 }))) do
    if found.wrong > 0 or found.relative_error > 1e-2 then
      local detail = ("%d elements off, relative error %.1e"):format(found.wrong, found.relative_error)
      give_up(1, "the %s result is WRONG on rank %d: %s", name, rank - 1, detail)
    end
    worst = math.max(worst, found.relative_error)
  end
  return worst
end

local options = parse_arguments()
say("backend  %s: %d rank%s on %s", info.backend, world.size, world.size == 1 and "" or "s", info.device_name)

local weights = make_weights(options)
local m, n, k = options.m, weights.shape[1], weights.shape[2]
say("layer    %s: M %d, N %d, K %d (%d per rank)", options.tensor or "random", m, n, k, k / world.size)

local a = xr.nvfp4.quantize(xr.tensor("bf16", { m, k }):random(2)):shard(world.rank, world.size)
local b = shard_copies(weights)

local workspace = world:workspace { size = m * n * 2 }
local gemm = world:gemm_allreduce { input = "nvfp4", output = "bf16", workspace = workspace }
say("kernel   %s, NVFP4 x NVFP4 -> bf16, %s workspace", gemm:configs()[gemm:choose(a, b[1])], workspace.mode)

local outputs = { fused = world:window("bf16", { m, n }), unfused = world:window("bf16", { m, n }) }
local timings = xr.time({
  fused = function(call)
    gemm:run(a, b[call % #b + 1], { out = outputs.fused })
  end,
  unfused = function(call)
    gemm:multiply(a, b[call % #b + 1], { out = outputs.unfused })
    world:all_reduce(outputs.unfused, { algo = "nccl" })
  end,
}, { rotate = #b })

-- The outputs hold what the timed calls left there.
local expected = reference(a, b[1])
for _, name in ipairs { "fused", "unfused" } do
  local timing, deviation = timings[name], verify(name, outputs[name], expected)
  say("%-8s %.1f us, path %s, relative error %.1e: ok", name, timing.median * 1e6, timing.path, deviation)
end

local caveat = timings.fused.label and (" (%s timings)"):format(timings.fused.label) or ""
say("speed-up %.2fx%s", timings.unfused.median / timings.fused.median, caveat)
