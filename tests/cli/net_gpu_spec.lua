local json = require "dkjson"
local network = require "tests.cli.support.network"
local shell = require "tests.cli.support.shell"
local tables = require "tests.cli.support.tables"

local FIRST_GPU = (os.getenv "CUDA_VISIBLE_DEVICES" or "0"):match "[^,]*"

local ALL_REDUCE = [[
  local xr = require "xrun"
  local world = xr.world()
  for _, count in ipairs { 1, 1000, 3000001 } do
    local x = world:all_reduce(xr.tensor("f32", count):random(world.rank), { algo = "nccl" })
    local sum, first, second = x:totable(), x:random(0):totable(), x:random(1):totable()
    for i = 1, count do
      assert(math.abs(sum[i] - first[i] - second[i]) < 1e-5, i)
    end
  end
]]

-- The machine's own driver and NCCL.
local function on_gpu(env)
  local libraries = { network.fixtures, shell.build_dir .. "/lib", os.getenv "LD_LIBRARY_PATH" }
  return tables.merge({
    LD_LIBRARY_PATH = table.concat(libraries, ":"),
    CUDA_VISIBLE_DEVICES = FIRST_GPU,
    XRUN_BACKEND = "cuda",
    XRUN_NCCL = os.getenv "XRUN_NCCL" or false,
  }, env)
end

local has_gpu = json.decode(network.xrun({ "net", "--json" }, on_gpu()).stdout).candidates[3].gdr.rows[1]
local with_gpu = has_gpu and it or pending

describe("on a GPU,", function()
  with_gpu("NCCL carries an all-reduce between two nodes over the example plugin", function()
    local env = { NCCL_NET_PLUGIN = "tcp", NCCL_NET = "TCP", NCCL_DEBUG = "INFO" }
    env.NCCL_MULTI_RANK_GPU_ENABLE = 0
    local result = network.xrun({ "-n", 2, "-e", ALL_REDUCE }, on_gpu(env))
    assert.equal(0, result.status, result.stderr)
    assert.matches("via NET/TCP/0", result.stdout .. result.stderr, 1, true)
  end)

  with_gpu("the GDR probe offers real GPU memory", function()
    local report = network.json("net", { "--plugin", "gdr,gdr_refused" }, on_gpu())
    local accepted, refused = report.candidates[1].gdr.rows[1], report.candidates[2].gdr.rows[1]
    assert.same({ true, false }, { accepted.registers, refused.registers })
  end)
end)
