-- Copies between pinned host memory and the GPU, from each NUMA node in turn. The GPU's own node should be
-- the fastest. Ranks take turns, so that each has its link to itself.
--
--   xrun examples/host_bandwidth.lua [SIZE]
local xr = require "xrun"

local world, info = xr.world(), xr.info()
local bytes = xr.size(arg[1] or (info.backend == "cuda" and "256M" or "8M"))
local machine = xr.topology()

local own_gpu = {}
for _, gpu in ipairs(machine.gpus) do
  own_gpu = gpu.bus_id == info.bus_id and gpu or own_gpu
end

local function gigabytes_per_second(destination, source)
  local timing = xr.time(function()
    destination:copy(source)
  end, { eager = true, comm = false })
  return bytes / timing.median / 1e9
end

local function measure(numa)
  local host = xr.pinned("u8", bytes, { numa = numa })
  local device, expected = xr.tensor("u8", bytes), xr.tensor("u8", bytes):random(numa)
  local to_host = gigabytes_per_second(host, expected)
  local to_device = gigabytes_per_second(device, host)
  assert(device:compare(expected).wrong == 0, "the copies changed the data")
  local note = numa == own_gpu.numa and "  nearest" or numa == own_gpu.memory_numa and "  the GPU's own" or ""
  return ("%9.1f  %11.1f%s"):format(to_device, to_host, note)
end

local function measure_nodes()
  local lines = {}
  for _, node in ipairs(machine.nodes) do
    -- Nodes with no CPUs are other GPUs' memory, or empty.
    if node.cpu_count > 0 or node.numa == own_gpu.memory_numa then
      local measured, result = pcall(xr.scope, measure, node.numa)
      if not measured and not (xr.is_error(result) and result.kind == "unsupported") then
        error(result, 0)
      end
      lines[#lines + 1] = ("%4d  %4d  %s"):format(world.rank, node.numa, tostring(result))
    end
  end
  return table.concat(lines, "\n")
end

local report
for turn = 0, world.size - 1 do
  report = turn == world.rank and measure_nodes() or report
  world:barrier()
end

local reports = world:share(report)
if world.rank == 0 then
  print(("GB/s for %d bytes, on %s (%s backend)"):format(bytes, info.device_name, info.backend))
  print "rank  node  to device  from device"
  print(table.concat(reports, "\n"))
end
