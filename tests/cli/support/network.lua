-- Runs xrun with the fixture plugins on its library path, and with none of this machine's NCCL settings.
local json = require "dkjson"
local shell = require "tests.cli.support.shell"
local tables = require "tests.cli.support.tables"

local network = { fixtures = shell.build_dir .. "/tests/net_plugins" }

function network.nccl(version)
  return ("%s/nccl-%d/libnccl.so.2"):format(network.fixtures, version)
end

function network.xrun(args, changes)
  local env = {
    LD_LIBRARY_PATH = network.fixtures .. ":" .. shell.build_dir .. "/lib",
    XRUN_NCCL = network.nccl(23007),
    CUDA_VISIBLE_DEVICES = "",
    NCCL_CONF_FILE = "/dev/null",
    NCCL_IB_DISABLE = "1",
    NCCL_SOCKET_IFNAME = "=lo",
    NCCL_COMM_ID = false,
    NCCL_IB_HCA = false,
    NCCL_NET = false,
    NCCL_NET_PLUGIN = false,
    NCCL_TCP_ADDRESS = false,
  }
  return shell.xrun(args, { env = tables.merge(env, changes) })
end

-- The decoded output of `xrun COMMAND --json ARGS`, where null is nil, and the result itself.
function network.json(command, args, env)
  local result = network.xrun({ command, "--json", unpack(args or {}) }, env)
  return assert(json.decode(result.stdout), result.stderr), result
end

-- The doctor's checks by name. Each that is not ok must have a cause and a remedy.
function network.findings(args, env)
  local report, result = network.json("doctor", args, env)
  local by_name = {}
  for _, found in ipairs(report.checks) do
    by_name[found.name] = found
    assert((found.status ~= "ok") == (found.why ~= nil and found.remedy ~= nil), found.name)
  end
  return by_name, result, report
end

function network.column(list, key)
  local values = {}
  for i, item in ipairs(list) do
    values[i] = item[key] or false
  end
  return values
end

return network
