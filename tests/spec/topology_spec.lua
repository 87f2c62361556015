local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)

describe("topology", function()
  local machine, own_gpu

  setup(function()
    machine = xr.topology()
    for _, gpu in ipairs(machine.gpus) do
      own_gpu = gpu.bus_id == xr.info().bus_id and gpu or own_gpu
    end
  end)

  local function allowed_cpus()
    local file = assert(io.popen "taskset -cp $$")
    local list = file:read("*a"):match "(%S+)%s*$"
    file:close()
    local count = 0
    for first, last in list:gmatch "(%d+)%-?(%d*)" do
      count = count + (tonumber(last) or first) - first + 1
    end
    return count
  end

  it("describes this machine", function()
    assert.equal("live", machine.source)
    assert.equal(({ x64 = "x86_64", arm64 = "aarch64" })[jit.arch], machine.architecture)
    assert.equal(allowed_cpus(), machine.allowed_cpu_count)
    local cpu_count = 0
    for _, node in ipairs(machine.nodes) do
      cpu_count = cpu_count + node.cpu_count
    end
    assert.equal(machine.cpu_count, cpu_count)
    assert.equal(t.on_host, own_gpu == nil)
    assert.matches("NUMA node", tostring(machine))
  end)

  it("binds to this rank's GPU, or says why not", function()
    local binding = xr.bind()
    assert.equal(allowed_cpus(), binding.cpu_count)
    assert.equal(binding.bound and own_gpu.cpus or machine.allowed_cpus, binding.cpus)
    assert.equal(binding.bound, binding.why == nil)
    assert.equal(binding.memory_bound, binding.memory_why == nil)
    assert.equal(own_gpu and own_gpu.numa, binding.numa)
  end)

  it("refuses bad options", function()
    t.raises("argument", "cpuset", xr.topology, { cpuest = "0" })
    t.raises("file", "No such file", xr.topology, { from = "/no/such.xml" })
    t.raises("argument", "not both", xr.bind, { gpu = 0, numa = 0 })
    t.raises("argument", "no GPU 99", xr.bind, { gpu = 99, topology = machine })
    t.raises("argument", "no NUMA node 1000", xr.bind, { numa = 1000, topology = machine })
    t.raises("argument", "a result of xr.topology", xr.bind, { numa = 0, topology = {} })
  end)

  describe("a pinned tensor", function()
    it("starts zeroed, and copies to and from the backend's memory", function()
      local source, destination = xr.pinned("f32", 3000), xr.pinned("f32", 3000)
      t.holds(source, 0)
      local values = t.list(3000, function(i)
        return i
      end)
      t.holds(destination:copy(xr.tensor("f32", 3000):copy(source:set(values))), values)
      assert.equal(2999, require("ffi").cast("float *", destination:ptr())[2999])
    end)

    it("lies on the node that was asked for", function()
      local numa = machine.nodes[1].numa
      local made, pinned = pcall(xr.pinned, "u8", 2 ^ 20, { numa = numa })
      if made and pinned.numa then
        assert.equal(numa, pinned.numa)
      else
        assert.is_true(made or pinned.kind == "unsupported", tostring(pinned))
        pending "the kernel refuses memory policies"
      end
    end)

    it("goes on the GPU's own memory node only where there is one", function()
      if own_gpu and own_gpu.memory_numa then
        assert.equal(own_gpu.memory_numa, xr.pinned("u8", 64, { numa = "gpu" }).numa)
      else
        t.raises("unsupported", "memory", xr.pinned, "u8", 64, { numa = "gpu" })
      end
    end)

    it("is refused on a node that is missing or too small", function()
      t.raises("argument", "no NUMA node 1000", xr.pinned, "u8", 64, { numa = 1000 })
      t.raises("argument", "nearest", xr.pinned, "u8", 64, { numa = "near" })
      t.raises("memory", "cannot", xr.pinned, "u8", 2 ^ 47, { numa = machine.nodes[1].numa })
    end)

    it("gives its memory back when it is closed", function()
      local function mapped_pages()
        local file = assert(io.open "/proc/self/statm")
        local pages = file:read "*n"
        file:close()
        return pages
      end
      local pinned = xr.pinned("u8", 2 ^ 24)
      xr.sync()
      local while_open = mapped_pages()
      pinned:close()
      xr.sync()
      assert.is_true(mapped_pages() < while_open)
      t.raises("closed", "", pinned.totable, pinned)
    end)
  end)
end)
