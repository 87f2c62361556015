-- Binds a collective to its buffers. The calls go straight to C with arguments that are built beforehand,
-- so that they cost what they do in nccl-tests.
local context = require "xrun.context"
local errors = require "xrun.errors"
local ffi = require "ffi"
local native = require "xrun.native"
local struct = require "xrun.struct"
local tensor = require "xrun.tensor"

local calls = {}

local check, desc = errors.check, tensor.desc

---@class xrun.bench.Call
---@field comm xrun.Communicator
---@field layout xrun.bench.Layout
---@field op string?
---@field root integer
---@field algo string

---@alias xrun.bench.Binder fun(call: xrun.bench.Call, send: xrun.Tensor, recv: xrun.Tensor): fun()

---@param symbol string
---@return xrun.bench.Binder
local function collective(symbol)
  return function(call, send, recv)
    local fn, pointer, comm = native[symbol], context.get(), call.comm._handle
    local from, to, options = desc(send), desc(recv), struct.new "xrun_collective_options"
    options.op = native["XRUN_" .. (call.op or "sum"):upper()]
    options.algo = native["XRUN_ALGO_" .. call.algo:upper()]
    options.root = math.max(call.root, 0)

    -- The closure holds `counts`, which the struct only points to.
    local layout, counts = call.layout, nil
    if layout.send_counts then
      local ranks = call.comm.size
      counts = {
        ffi.new("uint64_t[?]", ranks, layout.send_counts),
        ffi.new("uint64_t[?]", ranks, layout.recv_counts),
      }
      options.send_counts, options.recv_counts = counts[1], counts[2]
    end
    return function()
      check(fn(pointer, comm, from, to, options))
      return counts
    end
  end
end

---@param comm xrun.Communicator
---@param send xrun.Tensor
---@param to integer
---@param recv xrun.Tensor
---@param from integer
---@return fun()
local function exchange(comm, send, to, recv, from)
  local pointer, handle, outgoing, incoming = context.get(), comm._handle, desc(send), desc(recv)
  return function()
    check(native.xrun_group_begin(pointer))
    check(native.xrun_send(pointer, handle, outgoing, to, 0))
    check(native.xrun_recv(pointer, handle, incoming, from, 0))
    check(native.xrun_group_end(pointer))
  end
end

---@type xrun.bench.Binder
local function ring_shift(call, send, recv)
  local comm = call.comm
  return exchange(comm, send, (comm.rank + 1) % comm.size, recv, (comm.rank - 1) % comm.size)
end

---An all-gather by recursive doubling: at each step, a rank swaps all that it has with one partner.
---@type xrun.bench.Binder
local function hypercube(call, send, recv)
  local comm, chunk, steps = call.comm, send.count, {}
  local own = recv:view(comm.rank * chunk, chunk)
  if chunk > 0 and own:ptr() ~= send:ptr() then
    steps[1] = function()
      own:copy(send)
    end
  end
  local width = 1
  while width < comm.size do
    local first = comm.rank - comm.rank % width
    local distance = first % (2 * width) == 0 and width or -width
    local mine, theirs =
      recv:view(first * chunk, width * chunk), recv:view((first + distance) * chunk, width * chunk)
    steps[#steps + 1] = exchange(comm, mine, comm.rank + distance, theirs, comm.rank + distance)
    width = 2 * width
  end
  return function()
    for i = 1, #steps do
      steps[i]()
    end
  end
end

---@type table<string, xrun.bench.Binder>
local BINDERS = {
  alltoall = collective "xrun_all_to_all",
  alltoallv = collective "xrun_all_to_all",
  sendrecv = ring_shift,
  hypercube = hypercube,
}

---@param name string of the collective, in nccl-tests' spelling
---@param call xrun.bench.Call
---@param send xrun.Tensor
---@param recv xrun.Tensor
---@return fun() run queues it once
function calls.bind(name, call, send, recv)
  return (BINDERS[name] or collective("xrun_" .. name))(call, send, recv)
end

return calls
