-- The subcommands: every embedded module directly under xrun.cli.commands.
local catalog = {}

---@class xrun.cli.Command
---@field summary string
---@field on_ranks boolean whether `main` runs on every rank, or once with no launcher
---@field takes? table<string, true> which of xrun's own options it uses, if it does not run on ranks
---@field main fun(args: string[]): integer? returns the exit status
---@field ranks? fun(args: string[]): integer? runs in the launcher first, and may choose the rank count

local PREFIX = "xrun.cli.commands."

---@return string[]
function catalog.names()
  local names = {}
  for module in pairs(package.preload) do
    names[#names + 1] = module:match("^xrun%.cli%.commands%.([%w_]+)$")
  end
  table.sort(names)
  return names
end

---@param name string
---@return xrun.cli.Command?
function catalog.find(name)
  return name:match("^[%w_]+$") and package.preload[PREFIX .. name] and require(PREFIX .. name) or nil
end

return catalog
