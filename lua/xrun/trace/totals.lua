-- xrun_trace_op, as the Lua tables that counters and summaries are made of.
local ffi = require "ffi"
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"

local totals = {}

---@class xrun.TraceTotals
---@field calls integer
---@field in_bytes integer payload that the rank gave
---@field out_bytes integer payload that it got
---@field sent_bytes integer traffic in the ring model
---@field received_bytes integer
---@field unsized_calls integer of an unknown dtype: among the calls, but not the bytes

totals.COUNTS = { "calls", "in_bytes", "out_bytes", "sent_bytes", "received_bytes", "unsized_calls" }

---@param found any an xrun_trace_op
---@return xrun.TraceTotals
function totals.counts(found)
  local counts = {}
  for _, name in ipairs(totals.COUNTS) do
    counts[name] = struct.integer(found[name])
  end
  return counts
end

---@generic T
---@param fill fun(op: integer, found: any): integer fills in an xrun_trace_op, and returns a status
---@param convert fun(found: any): T
---@return table<string, T> ops those that have been called, by name
function totals.by_op(fill, convert)
  local ops, found = {}, struct.new "xrun_trace_op"
  for op = 0, native.xrun_trace_op_count() - 1 do
    errors.check(fill(op, found))
    if found.calls > 0 or found.failed_calls > 0 then
      ops[ffi.string(found.name)] = convert(found)
    end
  end
  return ops
end

---@param ops table<string, xrun.TraceTotals>
---@return xrun.TraceTotals
function totals.sum(ops)
  local sum = {}
  for _, name in ipairs(totals.COUNTS) do
    sum[name] = 0
    for _, op in pairs(ops) do
      sum[name] = sum[name] + op[name]
    end
  end
  return sum
end

return totals
