-- One cell of a table: a collective at one size, on one variant's buffers, ready to be timed and checked.
local calls = require "xrun.bench.collective.calls"
local layouts = require "xrun.bench.collective.layouts"
local xr = require "xrun"

local trial = {}

local MAX_SLOTS = 4096

---The rows of one type, reduction and root.
---@class xrun.bench.Series
---@field session xrun.bench.Session
---@field dtype string
---@field op string? nil if nothing is reduced
---@field root integer -1 if there is none
---@field pattern xrun.bench.Pattern? nil under -c 0

---@class xrun.bench.Trial
---@field series xrun.bench.Series
---@field variant xrun.bench.Variant
---@field layout xrun.bench.Layout
---@field in_place boolean
---@field size integer the bytes of the size column
---@field moved number the bytes that algbw counts
---@field element_bytes integer
local Trial = {}
Trial.__index = Trial

---@param series xrun.bench.Series
---@param variant xrun.bench.Variant
---@param bytes integer the size asked for
---@param in_place boolean? ignored for a collective that has no such form
---@return xrun.bench.Trial
function trial.new(series, variant, bytes, in_place)
  local session, element_bytes = series.session, select(2, xr.dtype(series.dtype))
  local collective, comm = session.collective, session.comm
  local layout = layouts[collective.name] {
    count = math.floor(bytes / element_bytes),
    element_bytes = element_bytes,
    rank = comm.rank,
    ranks = comm.size,
    root = series.root,
    traffic = session.traffic,
  }
  local size = layout.span * element_bytes
  return setmetatable({
    series = series,
    variant = variant,
    layout = layout,
    in_place = in_place and not collective.lacks_in_place,
    size = size,
    moved = size * (collective.moved_share and collective.moved_share(comm.size) or 1),
    element_bytes = element_bytes,
  }, Trial)
end

---@param slot integer from 0
---@return fun() run
---@return xrun.Tensor send
---@return xrun.Tensor recv
function Trial:bind(slot)
  local series, layout, variant = self.series, self.layout, self.variant
  local session = series.session
  local function view(buffer, at, count)
    local first = session.options.unalign + slot * layout.span + at
    return buffer:view(first * self.element_bytes, count, series.dtype)
  end
  local send = self.in_place and view(variant.recv, layout.send_at, layout.send)
    or view(variant.send, 0, layout.send)
  local recv = view(variant.recv, self.in_place and layout.recv_at or 0, layout.recv)
  local call =
    { comm = session.comm, layout = layout, op = series.op, root = series.root, algo = variant.algo }
  return calls.bind(session.collective.name, call, send, recv), send, recv
end

---Successive calls move through the buffers, as in nccl-tests, lest they find their data in a cache.
---@param most integer calls that the caller will make
---@return fun(iteration: integer) run counting from 1
function Trial:rotation(most)
  local room = math.floor(self.series.session.options.maxbytes / math.max(self.size, 1))
  local count, slots = math.max(math.min(room, most, MAX_SLOTS), 1), {}
  for slot = 0, count - 1 do
    slots[slot] = self:bind(slot)
  end
  return function(iteration)
    slots[(iteration - 1) % count]()
  end
end

---@param as_graph boolean
---@return integer wrong elements on this rank
function Trial:check_once(as_graph)
  local session, pattern = self.series.session, self.series.pattern --[[@as xrun.bench.Pattern]]
  local run, send, recv = self:bind(0)
  recv:fill(pattern.poison)
  pattern:write_input(send)
  if as_graph then
    xr.graph(run):launch()
  else
    run()
  end
  if #self.layout.result == 0 or recv.count == 0 then
    return 0
  end
  if session.options.plant_wrong and session.world.rank == math.max(self.series.root, 0) then
    recv:view(math.floor(recv.count / 2), 1):fill(pattern.poison)
  end
  local expected = session.expected:view(0, recv.count, recv.dtype)
  pattern:write_expected(expected, self.layout.result)
  return recv:compare(expected, { relative = pattern.tolerance }).wrong
end

---Collective over the world: runs the checks that -c asks for, and counts failures in the session.
---@param as_graph boolean
---@return integer? wrong elements over all ranks; nil under -c 0
function Trial:check(as_graph)
  local session, total = self.series.session, nil
  for _ = 1, session.options.check do
    total = 0
    for _, wrong in ipairs(session.world:share(xr.scope(self.check_once, self, as_graph))) do
      total, session.failed_checks = total + wrong, session.failed_checks + math.min(wrong, 1)
    end
    if total > 0 then
      break
    end
  end
  return total
end

return trial
