-- The subcommands: every embedded module directly under xrun.cli.commands.
local catalog = {}

---@class xrun.cli.Command
---@field summary string
---@field on_ranks boolean whether `main` runs on every rank, or once with no launcher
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

---@param a string
---@param b string
---@return integer edits counting a swap of neighbours as one
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    rows[i] = { [0] = i }
    for j = 1, #b do
      local best = j
      if i > 0 then
        local replace = rows[i - 1][j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
        best = math.min(replace, rows[i - 1][j] + 1, rows[i][j - 1] + 1)
      end
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        best = math.min(best, rows[i - 2][j - 2] + 1)
      end
      rows[i][j] = best
    end
  end
  return rows[#a][#b]
end

---@param word string
---@return string? name the subcommand that `word` is probably a misspelling of
function catalog.suggest(word)
  local closest, fewest = nil, #word > 4 and 3 or 2
  for _, name in ipairs(#word < 16 and catalog.names() or {}) do
    local edits = #word > 2 and name:sub(1, #word) == word and 0 or distance(word:lower(), name)
    if edits < fewest then
      closest, fewest = name, edits
    end
  end
  return closest
end

return catalog
