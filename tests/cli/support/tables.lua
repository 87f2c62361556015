-- Lists of arguments, and maps of variables, put together.
local tables = {}

function tables.concat(...)
  local all = {}
  for _, list in ipairs { ... } do
    table.move(list, 1, #list, #all + 1, all)
  end
  return all
end

-- A copy of `base` with the entries of `changes`, which may be nil.
function tables.merge(base, changes)
  local merged = {}
  for _, map in ipairs { base, changes } do
    for key, value in pairs(map) do
      merged[key] = value
    end
  end
  return merged
end

return tables
