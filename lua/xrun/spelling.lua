-- Suggestions for mistyped names.
local sorted_keys = require "xrun.util.sorted_keys"

local spelling = {}

local LONGEST_WORD = 64

---Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    rows[i] = { [0] = i }
    for j = 1, #b do
      local cost = j
      if i > 0 then
        local replace = rows[i - 1][j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
        cost = math.min(replace, rows[i - 1][j] + 1, rows[i][j - 1] + 1)
      end
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        cost = math.min(cost, rows[i - 2][j - 2] + 1)
      end
      rows[i][j] = cost
    end
  end
  return rows[#a][#b]
end

---@param word string
---@param names string[]
---@return string? name nil if none is close
function spelling.nearest(word, names)
  if #word > LONGEST_WORD then
    return nil
  end
  local best, best_distance = nil, math.floor(#word / 3) + 1.5
  for _, name in ipairs(names) do
    local edits = distance(word:lower(), name:lower())
    if edits < best_distance and edits < #word then
      best, best_distance = name, edits
    end
  end
  return best
end

---What to tell someone who wrote `word`: 'did you mean "root"?', or else "use algo, op or root".
---@param word any
---@param known table<string, any> its keys are the valid names
---@return string
function spelling.hint(word, known)
  local names = sorted_keys(known)
  local nearest = type(word) == "string" and spelling.nearest(word, names)
  if nearest then
    return ('did you mean "%s"?'):format(nearest)
  end
  local last = table.remove(names)
  return "use " .. (#names > 0 and table.concat(names, ", ") .. " or " or "") .. tostring(last)
end

return spelling
