-- xrun doctor: the node's health on one screen, or as a gate for CI.
local JSON_VERSION = 1

local ALIASES = { nvls = "multicast", gpu = "gpus", p2p = "peer_access", net = "network" }

---@param args string[]
---@return table given
---@return table<string, string> required the word that was typed, by the name of the check
local function parse(args)
  local names = require("xrun.doctor").names
  local parser = require "xrun.cli.parser"(
    "xrun doctor",
    "Checks the driver, NCCL, the GPUs, xrun's kernels, the network and the limits, with real trials.",
    "The options -n and --backend, before the command, set the trial job."
  )
  parser:option("--report", "Also write a file for a bug report, with a short benchmark."):argname "FILE"
  local given = require("xrun.cli.diagnostic_options").parse(parser, args, {
    require = ("Exit with 1 unless these are ok: nvls, %s."):format(table.concat(names, ", ")),
    timeout = "Longest wait in any one trial; 0 is no limit. Default: 20.",
  })
  local known, required = require("xrun.check").keys(names), {}
  for alias in pairs(ALIASES) do
    known[alias] = true
  end
  for _, word in ipairs(given.require) do
    local name = word:lower():gsub("-", "_")
    if not known[name] then
      parser:error(("cannot require '%s': %s"):format(word, require("xrun.spelling").hint(name, known)))
    end
    required[ALIASES[name] or name] = word
  end
  return given, required
end

---@param diagnosis xrun.Diagnosis
---@param healthy boolean
---@return table
local function to_document(diagnosis, healthy)
  local json = require "xrun.util.json"
  local checks = {}
  for i, found in ipairs(diagnosis.checks) do
    checks[i] = json.object({
      name = found.name,
      status = found.status,
      summary = found.summary,
      why = json.or_null(found.why),
      remedy = json.or_null(found.remedy),
      details = found.details or {},
    }, { "name", "status", "summary" })
  end
  return { version = JSON_VERSION, ok = healthy, checks = checks, facts = diagnosis.facts }
end

return {
  summary = "Check this node: driver, NCCL, GPUs, kernels, network and limits",
  on_ranks = false,
  takes = { ["--ranks"] = true, ["--nccl"] = true, ["--timeout"] = true },
  main = function(args)
    local given, required = parse(args)
    local options = require("xrun.cli.host").options
    local bug_report = require "xrun.doctor.bug_report"
    local report_path = given.report and bug_report.reserve(given.report)
    local diagnosis = require "xrun.doctor" {
      ranks = options.ranks,
      backend = options.backend,
      nccl = given.nccl,
      timeout = given.timeout,
      benchmark = report_path ~= nil,
    }
    local complaints = {}
    for _, found in ipairs(diagnosis.checks) do
      local asked_as = required[found.name]
      if asked_as and found.status ~= "ok" then
        table.insert(complaints, ("xrun: doctor: %s is required, but %s\n"):format(asked_as, found.why))
      elseif found.status == "fail" then
        table.insert(complaints, ("xrun: doctor: the check of %s failed\n"):format(found.name))
      end
    end
    local healthy = #complaints == 0
    local screen = require "xrun.doctor.screen"
    local document = to_document(diagnosis, healthy)
    print(given.json and require("xrun.util.json").encode(document) or screen(diagnosis.checks, required))
    io.stdout:flush()
    if report_path then
      bug_report.write(report_path, document, given.timeout)
      require("xrun.cli.message").say("doctor: wrote the report to %s", report_path)
    end
    io.stderr:write(unpack(complaints))
    return healthy and 0 or 1
  end,
}
