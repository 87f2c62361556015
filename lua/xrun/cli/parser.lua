-- argparse, set up so that bad usage prints a short message with suggestions and exits with status 2.
--   local parser = require "xrun.cli.parser"("xrun topo", "Shows the node's topology.")
--   parser:flag("--json", "Print JSON.")
--   local options = parser:parse(args)
local argparse = require "argparse"

---@param parser table the parser, or the subcommand of it, that met the error
---@param message string
local function reject(parser, message)
  local name, unknown = parser:_get_fullname(), message:match("^unknown option '(.-)'")
  if unknown and require("xrun.cli.options").has(unknown) then
    message = ("%s is an option of xrun itself: put it before the command"):format(unknown)
  end
  local speaker = name:gsub("^xrun ", "xrun: ")
  io.stderr:write(("%s: %s\nTry '%s --help'.\n"):format(speaker, (message:gsub("\nDid", ". Did")), name))
  os.exit(2)
end

---argparse would give each spelling of an option a line, which makes a long list hard to scan.
---@param option table
---@return string[]
local function label_lines(option)
  local spellings = table.concat(option._public_aliases or option._aliases, ", ") -- argparse 0.7, or older
  return { table.concat({ spellings, unpack(option:_get_argument_list()) }, " ") }
end

---@param parser table
---@return table parser whose options, and those of its commands, have such labels
local function with_short_labels(parser)
  local add_option, add_command = parser.option, parser.command
  function parser:option(...)
    local option = add_option(self, ...)
    option._get_label_lines = label_lines
    return option
  end
  function parser:command(...)
    return with_short_labels(add_command(self, ...))
  end
  return parser
end

---@param name string as the user types it, such as "xrun topo"
---@param description? string
---@param epilog? string
---@return table parser an argparse parser; `parser:error(message)` rejects the command line
return function(name, description, epilog)
  local parser = argparse(name, description, epilog):help_max_width(100):usage_max_width(100)
  parser.error = reject
  function parser:parse(args)
    return self:_parse(args, reject)
  end
  return with_short_labels(parser)
end
