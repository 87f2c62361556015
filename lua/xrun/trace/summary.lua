-- Reads trace files into a table of calls, bytes and times for each rank.
local ffi = require "ffi"
local check = require "xrun.check"
local errors = require "xrun.errors"
local native = require "xrun.native"
local struct = require "xrun.struct"
local totals = require "xrun.trace.totals"

local summary = {}

---@class xrun.TraceOp: xrun.TraceTotals
---@field failed_calls integer not among the calls
---@field timed_calls integer those with device time, which the figures below cover
---@field time_us number
---@field wait_us number before the last rank arrived
---@field transfer_us number the rest
---@field algbw number GB/s of payload during the transfer time, or 0
---@field busbw number GB/s of modelled traffic

---@class xrun.TraceRank
---@field rank integer
---@field ops table<string, xrun.TraceOp>
---@field dropped_events integer
---@field matched_calls integer found on the other ranks too
---@field last_arrivals integer how many of those this rank was the last to reach
---@field late_us number how long the others waited for this rank alone

---@class xrun.TraceSummary
---@field ranks xrun.TraceRank[]
---@field straggler integer?

---@param seconds number
---@return number microseconds to the nanosecond, as in the trace
local function microseconds(seconds)
  return math.floor(seconds * 1e9 + 0.5) / 1e3
end

---@param found any an xrun_trace_op
---@return xrun.TraceOp
local function convert_op(found)
  local op = totals.counts(found) --[[@as xrun.TraceOp]]
  op.failed_calls, op.timed_calls = struct.integer(found.failed_calls), struct.integer(found.timed_calls)
  op.time_us, op.wait_us = microseconds(found.seconds), microseconds(found.wait_seconds)
  op.transfer_us = microseconds(found.seconds - found.wait_seconds)
  op.algbw, op.busbw = found.algorithm_bandwidth / 1e9, found.bus_bandwidth / 1e9
  return op
end

---@param handle ffi.cdata* an xrun_trace_summary
---@return xrun.TraceSummary
local function convert(handle)
  local result, rank = { ranks = {} }, struct.new "xrun_trace_rank"
  for index = 0, native.xrun_trace_summary_rank_count(handle) - 1 do
    errors.check(native.xrun_trace_summary_rank(handle, index, rank))
    result.ranks[index + 1] = {
      rank = rank.rank,
      dropped_events = struct.integer(rank.dropped_events),
      matched_calls = struct.integer(rank.matched_calls),
      last_arrivals = struct.integer(rank.last_arrivals),
      late_us = microseconds(rank.late_seconds),
      ops = totals.by_op(function(op, found)
        return native.xrun_trace_summary_op(handle, index, op, found)
      end, convert_op),
    }
    result.straggler = rank.straggler and rank.rank or result.straggler
  end
  return result
end

---@param paths string[]
---@return xrun.TraceSummary
function summary.read(paths)
  local list, out = ffi.new("const char *[?]", #paths + 1), struct.out "xrun_trace_summary *"
  for i = 1, math.max(#paths, 1) do
    list[i - 1] = check.string(paths[i], "a trace's file name")
  end
  errors.check(native.xrun_trace_summarize(list, #paths, out))
  local result = convert(out[0])
  native.xrun_trace_summary_destroy(out[0])
  return result
end

return summary
