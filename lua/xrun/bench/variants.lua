-- Reads what there is to time: one function, or several named ones.
local check = require "xrun.check"
local errors = require "xrun.errors"

---@class xrun.Variant
---@field name string? nil for a lone function
---@field run fun(iteration: integer)
---@field rotate integer? replaces the option of that name

---Functions by name, taken in alphabetical order, or a list of `{ name, function }` to choose the order.
---@alias xrun.Variants table<string, function>|{ [1]: string, [2]: function, rotate: integer? }[]

local ENTRY_KEYS = { true, true, rotate = true }

---@param by_name table
---@return table[]
local function as_list(by_name)
  local list = {}
  for name, run in pairs(by_name) do
    list[#list + 1] = { check.string(name, "a variant's name"), run }
  end
  table.sort(list, function(a, b)
    return a[1] < b[1]
  end)
  return list
end

---@param entry any
---@return xrun.Variant
local function read_entry(entry)
  if type(entry) ~= "table" then
    check.refuse(entry, "a variant in a list", "{ name, function }")
  end
  local name = check.string(check.options(entry, ENTRY_KEYS, "a variant")[1], "a variant's name")
  return {
    name = name,
    run = check.callable(entry[2], ('the variant "%s"'):format(name)),
    rotate = entry.rotate and check.integer(entry.rotate, "rotate", 1, check.MAX_INT32),
  }
end

---@param work any
---@param name string what to call it in an error
---@return xrun.Variant[]
return function(work, name)
  if type(work) ~= "table" or getmetatable(work) then
    return { { run = check.callable(work, name) } }
  elseif next(work) == nil then
    errors.raise("argument", "%s has no variants", name)
  end
  local variants, seen = {}, {}
  for position, entry in pairs(work[1] and work or as_list(work)) do
    local variant = read_entry(entry)
    if seen[variant.name] then
      errors.raise("argument", 'two variants are named "%s"', variant.name)
    end
    variants[check.integer(position, "a key of a list of variants", 1)], seen[variant.name] = variant, true
  end
  return variants
end
