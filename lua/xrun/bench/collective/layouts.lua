-- What each collective sends and receives for a requested size, by nccl-tests' rules. Units are elements.

---A part of a rank's result, and where it comes from.
---@class xrun.bench.Segment
---@field count integer
---@field source integer? the rank that sent it; nil if it is the reduction over all ranks
---@field offset integer in the source's send buffer

---@class xrun.bench.Layout
---@field count integer for the count column
---@field span integer for the size column: the larger buffer
---@field send integer
---@field recv integer
---@field send_at integer? where this rank's data lies in the span, in place
---@field recv_at integer?
---@field result xrun.bench.Segment[] back to back; empty on a rank that receives nothing
---@field send_counts integer[]?
---@field recv_counts integer[]?

---@class xrun.bench.Request
---@field count integer the size asked for
---@field element_bytes integer
---@field rank integer
---@field ranks integer
---@field root integer
---@field traffic xrun.bench.Traffic?

---@type table<string, fun(request: xrun.bench.Request): xrun.bench.Layout>
local layouts = {}

---@param request xrun.bench.Request
---@return integer chunk a rank's part of the size, rounded down to 16 bytes
local function chunk_of(request)
  local unit = 16 / request.element_bytes
  return math.floor(request.count / request.ranks / unit) * unit
end

---@param request xrun.bench.Request
---@param source integer?
---@return xrun.bench.Layout
local function whole(request, source)
  local count = request.count
  local layout = { count = count, span = count, send = count, recv = count, send_at = 0, recv_at = 0 }
  layout.result = { { count = count, source = source, offset = 0 } }
  return layout
end

---@param request xrun.bench.Request
---@param source integer?
---@return xrun.bench.Layout
local function scattered(request, source)
  local chunk = chunk_of(request)
  local span, own = chunk * request.ranks, chunk * request.rank
  local layout = { count = chunk, span = span, send = span, recv = chunk, send_at = 0, recv_at = own }
  layout.result = { { count = chunk, source = source, offset = own } }
  return layout
end

---@param request xrun.bench.Request
---@param offset integer
---@return xrun.bench.Layout
local function from_every_rank(request, offset)
  local chunk, result = chunk_of(request), {}
  for source = 0, request.ranks - 1 do
    result[source + 1] = { count = chunk, source = source, offset = offset }
  end
  local span = chunk * request.ranks
  return { count = chunk, span = span, send = span, recv = span, result = result }
end

---@param request xrun.bench.Request
---@param layout xrun.bench.Layout
---@return xrun.bench.Layout
local function only_at_root(request, layout)
  layout.result = request.rank == request.root and layout.result or {}
  return layout
end

function layouts.all_reduce(request)
  return whole(request)
end

function layouts.reduce(request)
  return only_at_root(request, whole(request))
end

function layouts.broadcast(request)
  return whole(request, request.root)
end

function layouts.sendrecv(request)
  return whole(request, (request.rank - 1) % request.ranks)
end

function layouts.reduce_scatter(request)
  return scattered(request)
end

function layouts.scatter(request)
  return scattered(request, request.root)
end

function layouts.all_gather(request)
  local layout = from_every_rank(request, 0)
  layout.send, layout.send_at, layout.recv_at = layout.count, layout.count * request.rank, 0
  return layout
end

layouts.hypercube = layouts.all_gather

function layouts.gather(request)
  return only_at_root(request, layouts.all_gather(request))
end

function layouts.alltoall(request)
  return from_every_rank(request, chunk_of(request) * request.rank)
end

function layouts.alltoallv(request)
  local chunk, me = chunk_of(request), request.rank
  local total = chunk * request.ranks * request.element_bytes
  local layout = { count = chunk, span = 0, send_counts = {}, recv_counts = {}, result = {} }
  for rank = 0, request.ranks - 1 do
    local sent, received = 0, 0
    for peer = 0, request.ranks - 1 do
      local count = request.traffic(rank, peer, total) / request.element_bytes
      if peer == me then
        layout.recv_counts[rank + 1], layout.result[rank + 1] =
          count, { count = count, source = rank, offset = sent }
      end
      if rank == me then
        layout.send_counts[peer + 1] = count
      end
      sent, received = sent + count, received + request.traffic(peer, rank, total) / request.element_bytes
    end
    if rank == me then
      layout.send, layout.recv = sent, received
    end
    layout.span = math.max(layout.span, sent, received)
  end
  return layout
end

return layouts
