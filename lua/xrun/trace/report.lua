-- A trace summary as text or JSON.
local json = require "xrun.util.json"
local size = require "xrun.size"
local sorted_keys = require "xrun.util.sorted_keys"
local table_text = require "xrun.util.table_text"
local text_util = require "xrun.util.text"
local totals = require "xrun.trace.totals"

local report = {}

local JSON_VERSION = 1

local FIGURES = { "calls", "in", "out", "sent", "received", "time", "waiting", "transfer", "algbw", "busbw" }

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

---@param op xrun.TraceRow
---@param by string[]
---@return any[]
local function row(op, by)
  local cells = { op.rank, text_util.printable(op.name) }
  for _, split in ipairs(by) do
    local format = split == "size" and size.format or text_util.printable
    cells[#cells + 1] = op[split] and format(op[split]) or "-"
  end
  cells[#cells + 1] = ("%.0f"):format(op.calls)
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
      add(op.calls - op.timed_calls, name .. " calls with no measured time (not in times)")
    end
  end
  return found
end

---@param rank xrun.TraceRank
---@return string
local function blame(rank)
  local text = ("Straggler: rank %d. The others waited %s for it"):format(rank.rank, duration(rank.late_us))
  -- The count leaves out barriers, and says nothing of a few long delays.
  if 2 * rank.last_arrivals <= rank.matched_calls then
    return text .. ", in calls or barriers."
  end
  return ("%s; it arrived last in %d of %d calls."):format(text, rank.last_arrivals, rank.matched_calls)
end

---@param summary xrun.TraceSummary
---@return string
local function verdict(summary)
  if summary.reason then
    return ("Cannot tell whether there is a straggler: %s."):format(summary.reason)
  end
  local lines = {}
  for _, rank in ipairs(summary.ranks) do
    if rank.rank == summary.stragglers[#lines + 1] then
      lines[#lines + 1] = blame(rank)
    end
  end
  return #lines > 0 and table.concat(lines, "\n") or "No straggler."
end

---@param summary xrun.TraceSummary
---@return string
function report.text(summary)
  if #summary.rows == 0 then
    return "The trace holds no collectives."
  end
  local header, rows, notes = { "rank", "op", unpack(summary.by) }, {}, {}
  local align = "r" .. ("l"):rep(#header - 1) .. ("r"):rep(#FIGURES)
  table.move(FIGURES, 1, #FIGURES, #header + 1, header)
  for i, found in ipairs(summary.rows) do
    rows[i] = row(found, summary.by)
  end
  for _, rank in ipairs(summary.ranks) do
    for _, caveat in ipairs(caveats(rank)) do
      notes[#notes + 1] = ("rank %d: %s\n"):format(rank.rank, caveat)
    end
  end
  local rendered = table_text.render(rows, { header = header, align = align })
  return ("%s\n\n%s\n%s\n%s"):format(rendered, LEGEND, table.concat(notes), verdict(summary))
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
  for _, found in ipairs(summary.rows) do
    json.object(found, { "rank", "op", "name" })
  end
  json.fill_nulls(summary.rows, summary.by)
  json.fill_nulls({ summary }, { "straggler", "reason" })
  summary.version = JSON_VERSION ---@diagnostic disable-line: inject-field
  return json.encode(
    json.object(summary, { "version", "verdict", "reason", "straggler", "stragglers", "by" })
  )
end

return report
