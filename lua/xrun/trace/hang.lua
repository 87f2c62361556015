-- Who holds up a job, from its flight-recorder dumps or its trace.
local ffi = require "ffi"
local errors = require "xrun.errors"
local native = require "xrun.native"
local path_list = require "xrun.trace.paths"
local struct = require "xrun.struct"

local hang = {}

local LIKENESS =
  { "state", "culprit", "distance", "call", "group", "sequence", "elements", "dtype", "options", "waits_for" }

---Ranks that stand alike.
---@class xrun.HangLink
---@field ranks integer[]
---@field state "idle"|"missing"|"exited"|"stalled"|"mismatch"|"deadlock"|"stuck"|"waiting"
---@field culprit boolean
---@field distance integer how many waits lie between them and the end of the chain
---@field waits_for integer[]
---@field call string? the one that they are in, or if they are idle their last
---@field group string?
---@field sequence integer?
---@field elements integer?
---@field dtype string?
---@field options string? its reduction and root
---@field site string?

---@class xrun.Hang
---@field ranks integer
---@field culprits integer[]
---@field missing integer[] ranks that left no record
---@field chain xrun.HangLink[] from the culprits outwards
---@field warnings string[]

---@param found any an xrun_trace_hang_rank
---@return xrun.HangLink
local function convert_link(found)
  local call = struct.text(found.call)
  return {
    ranks = {},
    waits_for = {},
    state = ffi.string(found.state),
    culprit = found.culprit,
    distance = found.distance,
    call = call,
    group = struct.text(found.group),
    sequence = call and struct.integer(found.sequence) or nil,
    elements = found.elements > 0 and struct.integer(found.elements) or nil,
    dtype = struct.text(found.dtype),
    options = struct.text(found.options),
    site = struct.text(found.site),
  }
end

---Equal texts, and the lists of ranks in one call, are equal pointers.
---@param found any an xrun_trace_hang_rank
---@return string
local function likeness(found)
  local fields = {}
  for i, name in ipairs(LIKENESS) do
    fields[i] = tostring(found[name])
  end
  return table.concat(fields, " ")
end

---@param a xrun.HangLink
---@param b xrun.HangLink
---@return boolean
local function comes_before(a, b)
  if a.culprit ~= b.culprit then
    return a.culprit
  elseif a.distance ~= b.distance then
    return a.distance < b.distance
  end
  return a.ranks[1] < b.ranks[1]
end

---@param handle ffi.cdata* an xrun_trace_hang
---@return xrun.Hang
local function convert(handle)
  local size = native.xrun_trace_hang_rank_count(handle)
  local result = { ranks = size, culprits = {}, missing = {}, chain = {}, warnings = {} }
  local found, links = struct.new "xrun_trace_hang_rank", {}
  for rank = 0, size - 1 do
    errors.check(native.xrun_trace_hang_describe(handle, rank, found))
    local key = likeness(found)
    local link = links[key] or convert_link(found)
    if not links[key] then
      links[key] = link
      for i = 1, found.wait_count do
        link.waits_for[i] = found.waits_for[i - 1]
      end
      if link.culprit or (link.state ~= "idle" and link.state ~= "missing") then
        table.insert(result.chain, link)
      end
    end
    table.insert(link.ranks, rank)
    result.culprits[#result.culprits + 1] = link.culprit and rank or nil
    result.missing[#result.missing + 1] = link.state == "missing" and rank or nil
  end
  table.sort(result.chain, comes_before)
  repeat
    local warning = struct.text(native.xrun_trace_hang_warning(handle, #result.warnings))
    result.warnings[#result.warnings + 1] = warning
  until not warning
  return result
end

---@param paths string[]
---@return xrun.Hang
function hang.read(paths)
  local list, count = path_list(paths)
  local out = struct.out "xrun_trace_hang *"
  errors.check(native.xrun_trace_find_hang(list, count, out))
  local result = convert(out[0])
  native.xrun_trace_hang_destroy(out[0])
  return result
end

return hang
