local layers = require "tests.spec.support.layers"
local t = require "tests.spec.support.helpers"

-- Collective. A private cache and communicator keep the choice from the user's jobs and from other specs.
local function with_private_tuning(body)
  local folder = os.tmpname()
  os.remove(folder)
  finally(function()
    os.remove(folder .. "/gemm-tuning.json")
    os.remove(folder)
  end)
  t.with_variable("XRUN_CACHE_DIR", folder, function()
    t.with_spare(function(comm)
      body(comm, comm:workspace { size = "1M" })
    end)
  end)
end

describe("gemm:tune", function()
  for _, formats in ipairs { layers.FORMATS[1], { input = "bf16", weight = "bf16" } } do
    it(("agrees on the fastest for %s, uses it, and keeps no memory"):format(formats.input), function()
      with_private_tuning(function(comm, workspace)
        local types = { input = formats.input, workspace = workspace }
        local gemm = comm:gemm_allreduce(types)
        local a, b, expected = layers.random(comm, formats, 3, 16, 64)
        local before = gemm:run(a, b)

        local best, seconds = gemm:tune(a, b)
        t.agree(comm, { best, seconds })
        assert.equal(#gemm:configs(), #seconds)
        assert.is_true(seconds[best] > 0 and seconds[best] == math.min(unpack(seconds)))
        assert.same({ best, best }, { gemm:choose(a, b), comm:gemm_allreduce(types):choose(a, b) })
        assert.equal(1, comm:pool():stats().in_use)
        local after = gemm:run(a, b)
        assert.equal(0, after:compare(before, { relative = 0.02, absolute = 0.02 }).wrong)
        layers.near(after, expected)

        local bytes = t.allocated_bytes()
        comm:pool():freeze()
        gemm:tune(a, b)
        assert.equal(bytes, t.allocated_bytes())
      end)
    end)
  end
end)
