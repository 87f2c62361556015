-- The verdict on GPUDirect RDMA, from rows as the probe would report them.
local gdr = require "xrun.net.gdr"

describe("GPUDirect RDMA", function()
  local PLUGIN, IB = { name = "Fabric", plugin = "fabric", verdict = "ok" }, { name = "IB", verdict = "ok" }

  local function row(index, fields)
    fields.gpu, fields.device = index, 0
    fields.driver, fields.advertised = fields.driver or { rdma = true }, fields.advertised or {}
    return fields
  end

  it("is on only if every GPU has a device that registers its memory", function()
    local rows = { row(0, {}), row(0, { registers = false, why = "x", registers_dma_buf = true }) }
    assert.equal("on", gdr.judge(rows, nil, PLUGIN).state)
    rows[3], rows[4] = row(1, { registers = false, why = "regMr failed" }), row(1, {})
    local found = gdr.judge(rows, nil, PLUGIN)
    assert.equal("off", found.state)
    assert.matches("GPU 1's memory .*regMr failed", found.why)
    assert.equal("off", gdr.judge({ row(0, { registers = true, driver = {} }) }, nil, PLUGIN).state)
  end)

  it("says when the caller's own use of CUDA kept it from being tried", function()
    local found = gdr.judge({}, "cuInit failed: (CUDA_ERROR_NOT_INITIALIZED, 3)", PLUGIN)
    assert.matches("before the probe forked", found.why)
  end)

  it("is never called on for NCCL's own IB, which cannot be tried", function()
    local function judge(fields, module)
      return gdr.judge({ row(0, fields) }, nil, IB, module)
    end
    assert.equal("likely", judge({ advertised = { gpu = true } }, "nv_peer_mem").state)
    assert.equal("unknown", judge({ driver = { rdma = true, dma_buf = true } }).state)
    assert.matches("modprobe", judge({}).remedy)
    assert.matches("does not look for nvidia_peermem", judge({}, "nvidia_peermem").why)
  end)
end)
