-- The file of `xrun doctor --report`: all that a maintainer needs of a node, and nothing private.
local child = require "xrun.doctor.child"
local errors = require "xrun.errors"
local files = require "xrun.util.files"
local json = require "xrun.util.json"
local nccl_settings = require "xrun.nccl_settings"

local bug_report = {}

local FORMAT = "xrun doctor report"
local ORDER = { "format", "version", "ok", "versions", "checks", "benchmarks", "nccl_settings", "topology" }
local WITHHELD = "(withheld)"
local TOPOLOGY_TIMEOUT = 20
local MAX_FILE_BYTES = 65536
local LONGEST_NUMBER = 20 -- of 64 bits; more digits make a key
local MAX_ENVIRONMENT_BYTES = 2 ^ 22
-- A shorter value would also be found in text that has nothing to do with it.
local SHORTEST_SOUGHT_SECRET = 6

-- Patterns. NCCL_IB_PKEY is a partition's number, and BYPASS no password.
local SECRET_NAMES =
  { "SECRET", "TOKEN", "%f[%a]PASS", "PASSW", "CRED", "AUTH", "PRIVATE", "_KEY", "[^P]KEY", "_PWD" }

-- Plugins and sites bring settings of their own, which may hold anything. So text is shown only if the name
-- ends like that of a setting of NCCL's which takes text.
local TEXT_ENDINGS = [[
  ALGO COMM_ID DEBUG DEV DIR FAMILY FILE FORCE_MERGE HCA HOME HOSTID IFNAME LEVEL MODE NET PATH PLUGIN POLICY
  PROTO PROTOCOL RANGE RAS_ADDR SUBSYS THRESHOLDS TIMESTAMP_FORMAT TIMESTAMP_LEVELS VERSION
]]

---@type xrun.OutputKind
local KIND = {
  name = "a doctor's report",
  recognize = function(head)
    return head:find('^%s*{%s*"format"%s*:%s*"' .. FORMAT .. '"')
  end,
}

---@param path string
---@param pattern string
---@return string?
local function match_in_file(path, pattern)
  return (files.read(path, MAX_FILE_BYTES) or ""):match(pattern)
end

---@param facts xrun.Facts
---@return table<string, any>
local function versions(facts)
  return {
    xrun = require("xrun").version(),
    luajit = jit.version,
    architecture = jit.arch,
    system = json.or_null(match_in_file("/etc/os-release", 'PRETTY_NAME="?([^"\n]*)')),
    kernel = json.or_null(match_in_file("/proc/sys/kernel/osrelease", "%S+")),
    driver = json.or_null(facts.gpu.driver and facts.gpu.driver.version),
    cuda = json.or_null(facts.gpu.driver and facts.gpu.driver.cuda_version),
    nccl = json.or_null(facts.nccl[1].version),
  }
end

---@param name string
---@return boolean
local function suggests_secret(name)
  for _, pattern in ipairs(SECRET_NAMES) do
    if name:upper():find(pattern) then
      return true
    end
  end
  return false
end

---@param setting xrun.NcclSetting
---@return boolean
local function is_public(setting)
  local is_plain = setting.value == "" or #setting.value <= LONGEST_NUMBER and tonumber(setting.value) ~= nil
  for ending in TEXT_ENDINGS:gmatch "%S+" do
    is_plain = is_plain or setting.name:find("_" .. ending .. "$") ~= nil
  end
  return is_plain and not suggests_secret(setting.name)
end

---@return xrun.NcclSetting[]
local function public_settings()
  local settings = nccl_settings.list()
  for _, setting in ipairs(settings) do
    setting.value = is_public(setting) and setting.value or WITHHELD
  end
  return settings
end

---A verdict quotes its plugin's warnings, and those may quote a secret that the plugin was given.
---@return string[] patterns
local function known_secrets()
  local variables, patterns = nccl_settings.list(), {}
  local environment = files.read("/proc/self/environ", MAX_ENVIRONMENT_BYTES) or ""
  for name, value in environment:gmatch "([^=%z]+)=(%Z*)" do
    variables[#variables + 1] = { name = name, value = value }
  end
  for _, variable in ipairs(variables) do
    if suggests_secret(variable.name) and #variable.value >= SHORTEST_SOUGHT_SECRET then
      patterns[#patterns + 1] = variable.value:gsub("%p", "%%%0")
    end
  end
  return patterns
end

---@param facts xrun.Facts
---@return table[]
local function benchmarks(facts)
  local rows = {}
  for _, self_check in ipairs(facts.job.kernels or {}) do
    for _, case in ipairs(self_check.cases or {}) do
      rows[#rows + 1] = case.microseconds
        and {
          case = case.name,
          path = case.path,
          workspace = self_check.mode,
          microseconds = case.microseconds,
          label = case.label,
        }
    end
  end
  return rows
end

---Readers look entries up by these, which xrun has chosen itself, whatever word a secret happens to be.
---@param document table
---@return table<table, table<string, true>> keys by the entry that has them
local function own_words(document)
  local own = {}
  for _, check in ipairs(document.checks) do
    own[check] = { name = true, status = true }
  end
  for _, self_check in ipairs(document.facts.job.kernels or {}) do
    own[self_check] = { mode = true }
    for _, case in ipairs(self_check.cases or {}) do
      own[case] = { name = true, path = true, label = true }
    end
  end
  return own
end

---Takes out secrets, the user's name in paths, and the passwords and queries of addresses, in place.
---@param value any
---@param secrets string[] patterns
---@param own table<table, table<string, true>> what to leave
---@return any value
local function scrub(value, secrets, own)
  if type(value) == "table" then
    for key, item in pairs(value) do
      value[key] = own[value] and own[value][key] and item or scrub(item, secrets, own)
    end
  elseif type(value) == "string" then
    for _, secret in ipairs(secrets) do
      value = value:gsub(secret, WITHHELD)
    end
    local home = (os.getenv "HOME" or ""):match "^(/.*[^/])"
    value = home and value:gsub("%f[%w/]" .. home:gsub("%p", "%%%0") .. "%f[^%w._-]", "~") or value
    value = value:gsub("(://)%S*@", "%1" .. WITHHELD .. "@"):gsub("(://%S-%?)%S+", "%1" .. WITHHELD)
  end
  return value
end

---Raises now what writing would raise after the checks. Under a launcher, each node gets a file of its own.
---@param path string
---@return string path
function bug_report.reserve(path)
  if require("xrun.cli.host").launcher and not path:find "^/dev/" then
    local stem, extension = path:match "^(.*[^/])(%.[^./]*)$"
    path = ("%s.%s%s"):format(stem or path, require("xrun.bench.machine").hostname(), extension or "")
  end
  local ok, problem = files.can_write { { path = path, kind = KIND } }
  if not ok then
    errors.raise("file", "%s", problem)
  end
  return path
end

---@param path string
---@param document table what --json prints; this call changes it
---@param timeout number?
function bug_report.write(path, document, timeout)
  local facts = document.facts
  for _, candidate in ipairs(facts.net.candidates) do
    candidate.log = nil -- a plugin may print anything, its whole environment included
  end
  local job = { ranks = 1, backend = "host", timeout = timeout or TOPOLOGY_TIMEOUT }
  local found = child.collect("xrun.doctor.topology_facts", job)
  document.topology = found.topology or found
  document.versions, document.nccl_settings = versions(facts), public_settings()
  scrub(document, known_secrets(), own_words(document))
  document.benchmarks = benchmarks(facts)
  document.format = FORMAT -- after scrubbing, as a later report must recognise it
  local ok, problem = files.write(path, KIND, json.encode(json.object(document, ORDER)) .. "\n")
  if not ok then
    errors.raise("file", "%s", problem)
  end
end

return bug_report
