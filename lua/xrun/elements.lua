-- Converts between Lua lists and a dtype's elements in host memory.
local ffi = require "ffi"
local new_table = require "table.new"
local check = require "xrun.check"
local errors = require "xrun.errors"
local native = require "xrun.native"

local elements = {}

-- LuaJIT keeps a list in one array, and this is the longest that it always manages.
elements.MAX_LIST = 2 ^ 26

local NEGATIVE_QUIET_NAN = -0x80000 -- its upper word, 0xFFF80000
local WIDE_INTEGERS = { i64 = "int64_t *", u64 = "uint64_t *" }

---@param value any
---@return boolean
local function is_boxed_integer(value)
  return ffi.istype("int64_t", value) or ffi.istype("uint64_t", value)
end

---@param dtype xrun.Dtype
---@param count integer
---@return ffi.cdata* memory
function elements.allocate(dtype, count)
  return ffi.new("uint8_t[?]", count * dtype.size)
end

---@param rows any
---@param extents integer[]
---@param depth integer
---@param flat any[]
local function append_rows(rows, extents, depth, flat)
  if #check.list(rows, "a row") ~= extents[depth] then
    errors.raise("argument", "extent %d of the tensor is %d, but a list has %d", depth, extents[depth], #rows)
  end
  for i = 1, #rows do
    if depth < #extents then
      append_rows(rows[i], extents, depth + 1, flat)
    else
      flat[#flat + 1] = rows[i] or false
    end
  end
end

---@param list table flat, or nested as `extents` says
---@param extents integer[]
---@return any[]
function elements.flatten(list, extents)
  if type(list[1]) ~= "table" then
    return list
  end
  local flat = {}
  append_rows(list, extents, 1, flat)
  return flat
end

---@param dtype xrun.Dtype
---@param list (number|ffi.cdata*)[] 64-bit integers may be boxed, as in `1LL`, and then stay exact
---@return ffi.cdata* memory
function elements.encode(dtype, list)
  local count, wide = #list, WIDE_INTEGERS[dtype.name]
  local values, boxed = ffi.new("double[?]", count), {}
  for i = 1, count do
    local value = list[i]
    if type(value) == "number" then
      values[i - 1] = value
    elseif wide and is_boxed_integer(value) then
      boxed[i - 1] = value
    else
      check.refuse(value, ("element %d of the list"):format(i), "a number")
    end
  end
  local memory = elements.allocate(dtype, count)
  errors.check(native.xrun_encode(dtype.code, values, memory, count))
  for index, value in pairs(boxed) do
    ffi.cast(wide, memory)[index] = value
  end
  return memory
end

---@param dtype xrun.Dtype
---@param memory ffi.cdata*
---@param count integer
---@return number[]
function elements.decode(dtype, memory, count)
  local values = ffi.new("double[?]", count)
  errors.check(native.xrun_decode(dtype.code, memory, values, count))
  local list, words = new_table(count, 0), ffi.cast("int32_t *", values)
  for i = 1, count do
    -- LuaJIT keeps its type tags in the payload of a negative NaN: loading one would forge an object.
    local high = words[2 * i - 1]
    list[i] = (high < 0 and high >= NEGATIVE_QUIET_NAN) and 0 / 0 or values[i - 1]
  end
  return list
end

return elements
