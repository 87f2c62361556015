-- The program's entry point: reads the command line and runs a subcommand or a script.
local catalog = require "xrun.cli.catalog"
local host = require "xrun.host"

local exit = os.exit

local function finish(status)
  local context = package.loaded["xrun.context"]
  if type(context) == "table" then
    context.shutdown()
  end
  exit(status)
end

---@param argv string[]
return function(argv)
  local options, rest = require("xrun.cli.options").parse(argv)
  host.options = options
  os.exit = finish -- luacheck: ignore 122
  local command = not options.eval[1] and argv[rest] and catalog.find(argv[rest])
  local first = options.eval[1] and rest or rest + 1
  local args = { unpack(argv, first) }
  _G.arg = { [0] = argv[first - 1], unpack(args) }
  local ok, result = xpcall(function()
    if command then
      if command.ranks then
        command.ranks(args)
      end
      return command.main(args)
    end
    for _, chunk in ipairs(options.eval) do
      assert(loadstring(chunk, "=(command line)"))(unpack(args))
    end
    if not options.eval[1] then
      assert(loadfile(argv[rest] ~= "-" and argv[rest] or nil))(unpack(args))
    end
  end, function(failure)
    return debug.traceback(tostring(failure), 2)
  end)
  if not ok then
    io.stderr:write("xrun: ", result, "\n")
  end
  finish(ok and (result or 0) or 1)
end
