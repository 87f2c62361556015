-- A trace summary as text or JSON.
local json = require "xrun.util.json"
local size = require "xrun.size"
local sorted_keys = require "xrun.util.sorted_keys"
local table_text = require "xrun.util.table_text"
local totals = require "xrun.trace.totals"

local report = {}

local JSON_VERSION = 1

local HEADER =
  { "rank", "op", "calls", "in", "out", "sent", "received", "time", "waiting", "transfer", "algbw", "busbw" }

local LEGEND = "in and out are payload; sent and received are a ring model, not a measurement.\n"
  .. "algbw and busbw are GB/s of payload and of modelled traffic, over the transfer time."

---@param microseconds number
---@return string
local function duration(microseconds)
  if microseconds >= 1e6 then
    return ("%.2f s"):format(microseconds / 1e6)
  elseif microseconds >= 1e3 then
    return ("%.2f ms"):format(microseconds / 1e3)
  end
  return ("%.1f us"):format(microseconds)
end

---@param rank integer
---@param name string
---@param op xrun.TraceOp
---@return any[]
local function row(rank, name, op)
  local cells = { rank, name, ("%.0f"):format(op.calls) }
  local all_unsized = op.unsized_calls > 0 and op.unsized_calls == op.calls
  for _, bytes in ipairs { op.in_bytes, op.out_bytes, op.sent_bytes, op.received_bytes } do
    cells[#cells + 1] = all_unsized and "?" or size.format(bytes)
  end
  for _, time in ipairs { op.time_us, op.wait_us, op.transfer_us } do
    cells[#cells + 1] = op.timed_calls > 0 and duration(time) or "-"
  end
  for _, bandwidth in ipairs { op.algbw, op.busbw } do
    cells[#cells + 1] = bandwidth > 0 and ("%.2f"):format(bandwidth) or "-"
  end
  return cells
end

---What a rank's rows leave out.
---@param rank xrun.TraceRank
---@return string[]
local function caveats(rank)
  local found = {}
  local function add(count, text)
    found[#found + 1] = count > 0 and ("%s: %.0f"):format(text, count) or nil
  end
  add(rank.dropped_events, "events dropped (in calls and bytes, not in times)")
  for _, name in ipairs(sorted_keys(rank.ops)) do
    local op = rank.ops[name]
    add(op.failed_calls, name .. " calls that failed or never returned (not counted)")
    add(op.unsized_calls, name .. " calls of an unknown dtype (not in bytes)")
    if rank.dropped_events == 0 then
      add(op.calls - op.timed_calls, name .. " calls with no device time (not in times)")
    end
  end
  return found
end

---@param rank xrun.TraceRank
---@return string
local function blame(rank)
  local text = ("Straggler: rank %d. The others waited %s for it"):format(rank.rank, duration(rank.late_us))
  if rank.last_arrivals == 0 then
    return text .. "."
  end
  return ("%s; it arrived last in %d of %d calls."):format(text, rank.last_arrivals, rank.matched_calls)
end

---@param summary xrun.TraceSummary
---@return string
function report.text(summary)
  local rows, notes, verdict = {}, {}, "No straggler."
  for _, rank in ipairs(summary.ranks) do
    for _, name in ipairs(sorted_keys(rank.ops)) do
      rows[#rows + 1] = row(rank.rank, name, rank.ops[name])
    end
    for _, caveat in ipairs(caveats(rank)) do
      notes[#notes + 1] = ("rank %d: %s\n"):format(rank.rank, caveat)
    end
    verdict = rank.rank == summary.straggler and blame(rank) or verdict
  end
  if #rows == 0 then
    return "The trace holds no collectives."
  end
  local rendered = table_text.render(rows, { header = HEADER, align = "rlrrrrrrrrrr" })
  return ("%s\n\n%s\n%s\n%s"):format(rendered, LEGEND, table.concat(notes), verdict)
end

---@param summary xrun.TraceSummary
---@return string
function report.json(summary)
  for _, rank in ipairs(summary.ranks) do
    json.object(rank, { "rank" })
    for _, op in pairs(json.object(rank.ops)) do
      json.object(op, totals.COUNTS)
    end
  end
  local straggler = json.or_null(summary.straggler)
  return json.encode { version = JSON_VERSION, ranks = summary.ranks, straggler = straggler }
end

return report
