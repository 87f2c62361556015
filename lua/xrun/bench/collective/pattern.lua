-- Data for checked runs. Values are small integers, so that a reduction is exact in any order and dtype.
-- They repeat with a prime period: Lua computes one period, the device tiles it, and a chunk that lands at a
-- wrong offset still shows.
local xr = require "xrun"

local pattern = {}

local PERIOD = 1021
local RANK_STRIDE = 389
local AVG_CONTRIBUTORS = 2

-- The largest value to use: every integer up to it is exact.
local LIMITS = { i8 = 127, u8 = 127, e5m2 = 8, e4m3 = 16, bf16 = 256, f16 = 2048 }
local WIDE_LIMIT = 2 ^ 15
local MANTISSA_BITS = { e5m2 = 2, e4m3 = 3, bf16 = 7, f16 = 10, f32 = 23, f64 = 52 }

---@class xrun.bench.Pattern
---@field poison number a value that no result holds
---@field tolerance number relative
---@field input xrun.Tensor two periods: this rank's operand of a reduction, or else the data of rank 0
---@field reduced xrun.Tensor? two periods
---@field rank integer
local Pattern = {}
Pattern.__index = Pattern

---@param index integer
---@param rank integer
---@param largest integer
---@return integer value from 0 to `largest`
local function scramble(index, rank, largest)
  local mixed = (index * 7919 + rank * 104729 + 12345) % 1000003
  return mixed * mixed % 2147483647 % (largest + 1)
end

---Ranks take turns, element by element, to be among the few that a narrow dtype has room for.
---@param op string
---@param limit integer
---@param ranks integer
---@return fun(index: integer, rank: integer): integer
local function operands(op, limit, ranks)
  local contributors = math.min(ranks, op == "avg" and AVG_CONTRIBUTORS or limit)
  return function(index, rank)
    local turn = (rank + index) % ranks
    if op == "prod" then
      return turn < 2 and 1 + scramble(index, rank, 2 - turn) or 1
    elseif op == "min" or op == "max" then
      return scramble(index, rank, limit)
    end
    return turn < contributors and scramble(index, rank, math.floor(limit / contributors)) or 0
  end
end

local function add(a, b)
  return a + b
end

local function multiply(a, b)
  return a * b
end

local COMBINE = { sum = add, avg = add, prod = multiply, min = math.min, max = math.max }

---@param dtype string
---@param value_at fun(index: integer): number
---@return xrun.Tensor
local function two_periods(dtype, value_at)
  local values = {}
  for index = 0, PERIOD - 1 do
    values[index + 1] = value_at(index)
  end
  for i = 1, PERIOD do
    values[PERIOD + i] = values[i]
  end
  return xr.tensor(dtype, 2 * PERIOD):set(values)
end

---@param dtype string
---@param op string? nil for a collective that only moves data
---@param comm xrun.Communicator
---@return xrun.bench.Pattern
function pattern.new(dtype, op, comm)
  local limit, mantissa_bits, ranks = LIMITS[dtype] or WIDE_LIMIT, MANTISSA_BITS[dtype], comm.size
  local operand = operands(op or "max", limit, ranks)
  local self = { rank = comm.rank, poison = dtype:find "^u" and 2 * limit + 1 or -1, tolerance = 0 }
  self.input = two_periods(dtype, function(index)
    return operand(index, op and comm.rank or 0)
  end)
  self.reduced = op
    and two_periods(dtype, function(index)
      local result = operand(index, 0)
      for rank = 1, ranks - 1 do
        result = COMBINE[op](result, operand(index, rank))
      end
      return op ~= "avg" and result or mantissa_bits and result / ranks or math.floor(result / ranks)
    end)
  -- NCCL multiplies each operand by a rounded 1 / ranks.
  if op == "avg" and mantissa_bits and math.frexp(ranks) ~= 0.5 then
    self.tolerance = 2 * 2 ^ -mantissa_bits
  end
  return setmetatable(self, Pattern)
end

---@param target xrun.Tensor
---@param periods xrun.Tensor
---@param phase integer
local function tile(target, periods, phase)
  local done = math.min(PERIOD, target.count)
  if done > 0 then
    target:view(0, done):copy(periods:view(phase % PERIOD, done))
  end
  while done < target.count do
    local count = math.min(done, target.count - done)
    target:view(done, count):copy(target:view(0, count))
    done = done + count
  end
end

---@param send xrun.Tensor gets this rank's data
function Pattern:write_input(send)
  tile(send, self.input, self.reduced and 0 or self.rank * RANK_STRIDE)
end

---@param expected xrun.Tensor
---@param segments xrun.bench.Segment[]
function Pattern:write_expected(expected, segments)
  local at = 0
  for _, segment in ipairs(segments) do
    local phase = segment.offset + (segment.source or 0) * RANK_STRIDE
    tile(expected:view(at, segment.count), self.reduced or self.input, phase)
    at = at + segment.count
  end
end

return pattern
