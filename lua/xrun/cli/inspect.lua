-- Shows any Lua value as readable text. Equal data gives equal text on every rank, so answers can be merged.
local LINE_WIDTH = 96
local MOST_LEVELS = 6
local MOST_ITEMS = 100
local MOST_VALUES = 5000

local ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t", ['"'] = '\\"', ["\\"] = "\\\\" }

---@param text string
---@return string
local function quote(text)
  local escaped = text:gsub('[%c"\\]', function(character)
    return ESCAPES[character] or ("\\%03d"):format(character:byte())
  end)
  return '"' .. escaped .. '"'
end

---@param a any
---@param b any
---@return boolean
local function key_before(a, b)
  if type(a) ~= type(b) then
    return type(a) < type(b)
  elseif type(a) == "number" or type(a) == "string" then
    return a < b
  end
  return tostring(a) < tostring(b)
end

---@param value table
---@return any[] keys those of the list part first
---@return integer length of the list part
local function ordered_keys(value)
  local keys, others = {}, {}
  while rawget(value, #keys + 1) ~= nil do
    keys[#keys + 1] = #keys + 1
  end
  local length = #keys
  for key in next, value do
    if not keys[key] then
      others[#others + 1] = key
    end
  end
  table.sort(others, key_before)
  for index, key in ipairs(others) do
    keys[length + index] = key
  end
  return keys, length
end

--- One line if it fits. Otherwise list items fill their lines, and fields take one each.
---@param items string[]
---@param length integer how many of them are list items
---@return string
local function lay_out(items, length)
  local flat = "{ " .. table.concat(items, ", ") .. " }"
  if #flat <= LINE_WIDTH and not flat:find("\n") then
    return #items > 0 and flat or "{}"
  end
  local lines = {}
  for index, item in ipairs(items) do
    local joined = index > 1 and index <= length and lines[#lines] .. ", " .. item
    if joined and #joined <= LINE_WIDTH and not joined:find("\n") then
      lines[#lines] = joined
    else
      lines[#lines + 1] = item
    end
  end
  return "{\n  " .. table.concat(lines, ",\n"):gsub("\n", "\n  ") .. ",\n}"
end

---@param value any
---@param level integer
---@param walk { open: table<table, true?>, budget: integer }
---@return string
local function show(value, level, walk)
  walk.budget = walk.budget - 1
  local class = debug.getmetatable(value)
  if type(value) == "string" then
    return level == 0 and value or quote(value)
  elseif type(value) == "function" and level > 0 then
    return "function"
  elseif type(value) ~= "table" or class and rawget(class, "__tostring") then
    return tostring(value)
  elseif walk.open[value] or level >= MOST_LEVELS or walk.budget <= 0 then
    return "{...}"
  end
  walk.open[value] = true
  local items, keys, length = {}, ordered_keys(value)
  for index = 1, math.min(#keys, MOST_ITEMS) do
    local key, label = keys[index], ""
    if index > length then
      label = type(key) == "string" and key:match("^[%a_][%w_]*$") or "[" .. show(key, level + 1, walk) .. "]"
      label = label .. " = "
    end
    items[index] = label .. show(rawget(value, key), level + 1, walk)
  end
  items[#items + 1] = #keys > MOST_ITEMS and ("... %d more"):format(#keys - MOST_ITEMS) or nil
  walk.open[value] = nil
  return lay_out(items, length)
end

---@param value any
---@return string
return function(value)
  return show(value, 0, { open = {}, budget = MOST_VALUES })
end
