-- The chain of waits in a job that stopped, as text or JSON.
local json = require "xrun.util.json"
local ranks = require "xrun.util.ranks"
local sorted_keys = require "xrun.util.sorted_keys"
local text_util = require "xrun.util.text"

local report = {}

local JSON_VERSION = 1
local MOST_LINES, MOST_RUNS = 8, 8 -- of culprits and of waiting ranks; and of ranks in one list

-- CALL and PEERS are filled in.
local PHRASES = {
  idle = "in no call, and had not made the one awaited",
  missing = "left no record",
  exited = "failed or was killed, or ended early, which stopped the job",
  stalled = "stopped at CALL, while other ranks went on",
  mismatch = "called CALL, unlike the others",
  deadlock = "in CALL, waiting in a circle for PEERS",
  stuck = "in CALL, as are all its other ranks",
  waiting = "in CALL, waiting for PEERS",
}

---@param links xrun.HangLink[]
---@param field "ranks"|"waits_for"
---@return string
local function union(links, field)
  local set = {}
  for _, link in ipairs(links) do
    for _, rank in ipairs(link[field]) do
      set[rank] = true
    end
  end
  return ranks.name(sorted_keys(set), MOST_RUNS)
end

---@param links xrun.HangLink[] all in calls of one name
---@return string
local function describe_call(links)
  local first, groups, same_number = links[1], {}, true
  for _, link in ipairs(links) do
    groups[link.group or ""], same_number = true, same_number and link.sequence == first.sequence
  end
  local group_count = #sorted_keys(groups)
  local number = same_number and (" #%.0f"):format(first.sequence) or ""
  local where = group_count == 1 and first.group or ("%d groups"):format(group_count)
  local size = #links == 1 and first.elements and (" of %.0f x %s"):format(first.elements, first.dtype or "?")
  local options = #links == 1 and first.options and (" (%s)"):format(first.options)
  return ("%s%s%s%s on %s"):format(first.call, number, size or "", options or "", where)
end

---@param links xrun.HangLink[]
---@return string
local function line(links)
  local first = links[1]
  local phrase = PHRASES[first.state]
    .. (first.state == "idle" and first.call and "; the last was CALL" or "")
  local text = phrase:gsub("%u%u+", function(slot)
    return slot == "CALL" and describe_call(links) or union(links, "waits_for")
  end)
  return text_util.printable(
    ("  %s: %s%s"):format(union(links, "ranks"), text, first.site and ", at " .. first.site or "")
  )
end

---Ranks at one distance, in calls of one name, share a line. Those whose calls are the point do not.
---@param chain xrun.HangLink[]
---@param culprit boolean
---@return string[]
local function lines_of(chain, culprit)
  local merged, by_key = {}, {}
  for _, link in ipairs(chain) do
    local stands_alone = link.state == "mismatch" or link.state == "deadlock"
    local key = stands_alone and link
      or table.concat({ link.state, link.distance, link.call or "", link.site or "" }, " ")
    if link.culprit == culprit then
      if not by_key[key] then
        by_key[key] = {}
        table.insert(merged, by_key[key])
      end
      table.insert(by_key[key], link)
    end
  end
  local lines = {}
  for i = 1, math.min(#merged, MOST_LINES) do
    lines[i] = line(merged[i])
  end
  lines[#lines + 1] = #merged > MOST_LINES
      and ("  and %d more lines, which --json has"):format(#merged - MOST_LINES)
    or nil
  return lines
end

---@param hang xrun.Hang
---@return string
local function headline(hang)
  if #hang.culprits > 0 then
    return ("Culprit%s: %s"):format(#hang.culprits > 1 and "s" or "", ranks.name(hang.culprits))
  elseif #hang.warnings > 0 then
    return "Cannot tell whether a rank holds the job up: see the warning."
  elseif #hang.chain > 0 then
    return "No culprit among the ranks: every rank is in its call. Suspect the network, "
      .. "unless the job was still running."
  end
  return ("No hang: none of the %d ranks is waiting in a call."):format(hang.ranks - #hang.missing)
end

---@param hang xrun.Hang
---@return string
function report.text(hang)
  local lines = { headline(hang), unpack(lines_of(hang.chain, true)) }
  local others = lines_of(hang.chain, false)
  lines[#lines + 1] = #others > 0 and #hang.culprits > 0 and "Held up, nearest first:" or nil
  table.move(others, 1, #others, #lines + 1, lines)
  lines[#lines + 1] = #hang.missing > 0 and ("No record of %s."):format(ranks.name(hang.missing, MOST_RUNS))
    or nil
  return table.concat(lines, "\n")
end

---@param hang xrun.Hang
---@return string
function report.json(hang)
  for _, link in ipairs(hang.chain) do
    json.object(link, { "ranks", "state", "culprit", "distance", "waits_for" })
  end
  json.fill_nulls(hang.chain, { "call", "group", "sequence", "elements", "dtype", "options", "site" })
  hang.version = JSON_VERSION ---@diagnostic disable-line: inject-field
  return json.encode(json.object(hang, { "version", "culprits", "ranks", "missing" }))
end

return report
