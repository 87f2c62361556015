-- xrun net: which network NCCL would use, and what is wrong with the others.
local JSON_VERSION = 1

-- JSON has null where the Lua tables have nothing.
local NULLABLE = {
  report = { "selected", "wanted", "peer_memory", "cannot_start" },
  nccl = { "version", "code", "why", "network", "candidate" },
  candidate = { "plugin", "path", "abi", "nccl_abi", "why", "remedy", "collnet", "log" },
  device = { "pci_path", "address", "loopback" },
  gdr = { "why", "remedy" },
  row = { "registers", "registers_dma_buf", "why" },
}

---@param args string[]
---@return table given
local function parse(args)
  local parser = require "xrun.cli.parser"(
    "xrun net",
    "Tries each network that NCCL would consider, in a child process, and says which one it would use."
  )
  parser:option("--plugin", "Plugin names or paths, in place of NCCL_NET_PLUGIN."):argname("LIST"):count "*"
  parser
    :option("--abi", "Load plugins at this ABI version. Default: the newest that each exports.")
    :choices { "6", "7", "8", "9", "10", "11", "12" }
  parser:option("--sysroot", "Read /sys and /dev below this folder."):argname "FOLDER"
  parser:flag("--rccl", "Answer for RCCL. That is the default if --nccl names it, or if only it loads.")
  parser:flag("--verbose", "Show what each plugin logged.")
  return require("xrun.cli.diagnostic_options").parse(parser, args, {
    require = "Exit with 1 unless NCCL would get this: gdr, a network's name, or both.",
    timeout = "Longest time for one step of a probe; 0 is no limit. Default: 10.",
  })
end

---@param report xrun.NetReport
---@return string
local function to_json(report)
  local json = require "xrun.util.json"
  local copy = { version = JSON_VERSION }
  for key, value in pairs(report) do
    copy[key] = value
  end
  json.fill_nulls({ copy }, NULLABLE.report)
  json.fill_nulls({ report.nccl }, NULLABLE.nccl)
  json.fill_nulls(report.candidates, NULLABLE.candidate)
  for _, candidate in ipairs(report.candidates) do
    json.fill_nulls(candidate.devices, NULLABLE.device)
    json.fill_nulls({ candidate.gdr }, NULLABLE.gdr)
    json.fill_nulls(candidate.gdr.rows, NULLABLE.row)
  end
  return json.encode(copy)
end

return {
  summary = "Probe NCCL's network plugins and GPUDirect RDMA",
  on_ranks = false,
  takes = { ["--nccl"] = true, ["--timeout"] = true },
  main = function(args)
    local given = parse(args)
    local report = require "xrun.net.probe" {
      plugin = given.plugin[1] and table.concat(given.plugin, ","),
      abi = tonumber(given.abi),
      sysroot = given.sysroot,
      nccl = given.nccl,
      rccl = given.rccl,
      timeout = given.timeout,
    }
    local complaints = {}
    for _, what in ipairs(given.require) do
      local met, why = report:meets(what)
      if not met then
        table.insert(complaints, ("xrun: net: %s is required, but %s\n"):format(what, why))
      end
    end
    print(given.json and to_json(report) or require "xrun.net.report_text"(report, given.verbose))
    io.stdout:flush()
    io.stderr:write(unpack(complaints))
    return #complaints > 0 and 1 or 0
  end,
}
