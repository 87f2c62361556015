-- nccl-tests' environment variables.
local bit = require "bit"
local errors = require "xrun.errors"

local environment = {}

local function modulo(a, b)
  return b > 0 and a % b
end

local function divide(a, b)
  return b > 0 and math.floor(a / b)
end

local SPLITS = { AND = bit.band, OR = bit.bor, MOD = modulo, DIV = divide }
local SYMBOLS = { ["&"] = "AND", ["|"] = "OR", ["%"] = "MOD", ["/"] = "DIV" }

---@param name string
---@return string? value nil if it is unset or empty
function environment.get(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@param name string
---@param expected string
local function refuse(name, expected)
  errors.raise("argument", "%s must be %s, not '%s'", name, expected, os.getenv(name))
end

---@param name string
---@return number? value finite and not negative
function environment.number(name)
  local text = environment.get(name)
  local value = tonumber(text)
  if text and not (value and value >= 0 and value < math.huge) then
    refuse(name, "a number of at least 0")
  end
  return value
end

---@param digits string decimal, or binary, octal or hexadecimal with C's prefixes, in upper case
---@return integer?
local function read_integer(digits)
  for _, form in ipairs {
    { "^0B([01]+)$", 2 },
    { "^0X(%x+)$", 16 },
    { "^(0[0-7]*)$", 8 },
    { "^([1-9]%d*)$", 10 },
  } do
    local value = tonumber(digits:match(form[1]) or "", form[2])
    if value and value < 2 ^ 31 then
      return value
    end
  end
  return nil
end

---The group that NCCL_TESTS_SPLIT or NCCL_TESTS_SPLIT_MASK puts a rank in.
---@param rank integer
---@return integer? color nil if neither is set
function environment.split_color(rank)
  local mask, split = environment.get "NCCL_TESTS_SPLIT_MASK", environment.get "NCCL_TESTS_SPLIT"
  if mask then
    local value = tonumber(mask:lower():gsub("^0x", ""):match "^%x+$" or "", 16)
    return value and bit.band(rank, value) or refuse("NCCL_TESTS_SPLIT_MASK", "a hexadecimal mask")
  elseif split then
    local operator, digits = split:upper():match "^%s*([%a%p]+)%s*(%d%w*)%s*$"
    local apply, operand = SPLITS[SYMBOLS[operator] or operator], digits and read_integer(digits)
    return apply and operand and apply(rank, operand)
      or refuse("NCCL_TESTS_SPLIT", 'AND, OR, MOD or DIV and a number, such as "MOD 8"')
  end
  return nil
end

return environment
