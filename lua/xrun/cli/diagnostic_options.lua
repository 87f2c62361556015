-- The options that `xrun net` and `xrun doctor` share.
local host = require "xrun.cli.host"
local to_seconds = require("xrun.cli.options").to_seconds

local diagnostic_options = {}

---Parses with --json, --require, --nccl and --timeout added. The last two may also precede the command.
---@param parser table
---@param args string[]
---@param help { require: string, timeout: string }
---@return table given its `require` is a list of words
function diagnostic_options.parse(parser, args, help)
  parser:flag("--json", "Print JSON.")
  parser:option("--require", help.require):argname("LIST"):count "*"
  parser:option("--nccl", "The NCCL to answer for. Default: XRUN_NCCL, or the system's."):argname "PATH"
  parser:option("--timeout", help.timeout):argname("SECONDS"):convert(to_seconds)
  local given = parser:parse(args)
  given.nccl, given.timeout = given.nccl or host.options.nccl, given.timeout or host.options.timeout

  local words = {}
  for _, list in ipairs(given.require) do
    if not list:find "[^,%s]" then
      parser:error "--require names nothing"
    end
    for word in list:gmatch "[^,]+" do
      words[#words + 1] = word:match "^%s*(.*%S)"
    end
  end
  given.require = words
  return given
end

return diagnostic_options
