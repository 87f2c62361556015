-- The communicator class with its collectives and transfers; communicator.lua adds the other methods.
-- This is the launch path: nothing on it makes a closure or packs `...`, so that loops of calls compile.
local ffi = require "ffi"
local check = require "xrun.check"
local context = require "xrun.context"
local epilogue = require "xrun.epilogue"
local errors = require "xrun.errors"
local native = require "xrun.native"
local object = require "xrun.object"
local results = require "xrun.results"
local stream = require "xrun.stream"
local struct = require "xrun.struct"
local tensor = require "xrun.tensor"

---@class xrun.CollectiveOptions
---@field op ("sum"|"prod"|"min"|"max"|"avg")?
---@field root integer?
---@field stream xrun.Stream?
---@field algo ("auto"|"nccl"|"oneshot"|"twoshot")?
---@field batch_invariant boolean?
---@field send_counts (integer[]|xrun.Tensor)?
---@field recv_counts (integer[]|xrun.Tensor)?
---@field unit integer?
---@field residual xrun.Tensor?
---@field norm xrun.Norm?

---@alias xrun.Destination xrun.Tensor|xrun.CollectiveOptions|nil
---@alias xrun.Collective fun(self: xrun.Communicator, send: xrun.Tensor?, recv: xrun.Destination,
---  options: xrun.CollectiveOptions?): xrun.Tensor, xrun.Tensor?
---@alias xrun.Transfer fun(self: xrun.Communicator, data: xrun.Tensor, peer: integer,
---  options: xrun.StreamOptions?): xrun.Tensor

---@class xrun.Communicator
local Communicator = object.class "a communicator"

local desc = tensor.desc

local REDUCTIONS = {
  sum = native.XRUN_SUM,
  prod = native.XRUN_PROD,
  min = native.XRUN_MIN,
  max = native.XRUN_MAX,
  avg = native.XRUN_AVG,
}
local ALGOS = {
  auto = native.XRUN_ALGO_AUTO,
  nccl = native.XRUN_ALGO_NCCL,
  oneshot = native.XRUN_ALGO_ONESHOT,
  twoshot = native.XRUN_ALGO_TWOSHOT,
}

-- C reads the options before a call returns, even in a group or a graph, so one struct serves all calls.
local shared = struct.new "xrun_collective_options"

---@param comm xrun.Communicator
---@param list any
---@param name "send_counts"|"recv_counts"
---@return ffi.cdata*? counts of a list, kept by the communicator
---@return any? described the xrun_tensor of a tensor
local function read_counts(comm, list, name)
  if list == nil then
    return nil, nil
  elseif tensor.is_tensor(list) then
    return nil, desc(list, name)
  elseif #check.list(list, name) ~= comm.size then
    errors.raise("argument", "%s needs one count for each of %d ranks, not %d", name, comm.size, #list)
  end
  local counts = comm._counts[name] or ffi.new("uint64_t[?]", comm.size)
  comm._counts[name] = counts
  for i = 1, comm.size do
    counts[i - 1] = check.integer(list[i], "a count")
  end
  return counts, nil
end

---@param comm xrun.Communicator
---@param options xrun.CollectiveOptions
---@return any options an xrun_collective_options
local function read_options(comm, options)
  local op, root, algo = options.op, options.root, options.algo
  shared.op = op == nil and REDUCTIONS.sum or check.choice(op, "op", REDUCTIONS)
  shared.root = root == nil and 0 or check.integer(root, "root", 0, comm.size - 1)
  shared.algo = algo == nil and ALGOS.auto or check.choice(algo, "algo", ALGOS)
  shared.stream = stream.handle(options.stream)
  shared.send_counts, shared.send_count_tensor = read_counts(comm, options.send_counts, "send_counts")
  shared.recv_counts, shared.recv_count_tensor = read_counts(comm, options.recv_counts, "recv_counts")
  shared.unit = options.unit == nil and 0 or check.integer(options.unit, "unit", 1)
  local invariant = options.batch_invariant
  shared.batch_invariant = invariant ~= nil and check.boolean(invariant, "batch_invariant")
  shared.epilogue = epilogue.read(options)
  return shared
end

---@param comm xrun.Communicator
---@param send xrun.Tensor?
---@param recv xrun.Tensor?
---@param options xrun.CollectiveOptions
---@return xrun.Tensor normalised
---@return xrun.Tensor sum
local function all_reduce_with_norm(comm, send, recv, options)
  local from, to = desc(send, "the source"), recv ~= nil and desc(recv, "the destination") or nil
  local settings, taken = read_options(comm, options), nil
  local sum, given = (recv or send) --[[@as xrun.Tensor]], options.norm.out
  if not given then
    results.refuse_in_capture "norm.out"
    errors.check(native.xrun_all_reduce_check(context.get(), comm._handle, from, to, settings))
    taken = results.take(comm, "all_reduce", nil, sum.dtype, sum._shape)
    epilogue.set_norm_out(taken)
  end
  if native.xrun_all_reduce(context.at_call_site(), comm._handle, from, to, settings) ~= 0 then
    results.abandon(errors.last(), taken)
  end
  return given or taken --[[@as xrun.Tensor]], sum
end

---@param name string
---@param own_options string[] beside `stream` and `algo`
---@return xrun.Collective
local function collective(name, own_options)
  local symbol, known = "xrun_" .. name, check.keys { "stream", "algo", unpack(own_options) }
  local sends_only_off_root = name == "gather"
  return function(comm, send, recv, options)
    object.use(comm, Communicator)
    if options == nil and type(recv) == "table" and getmetatable(recv) == nil then
      recv, options = nil, recv --[[@as xrun.CollectiveOptions]]
    end
    ---@cast recv xrun.Tensor?
    local settings
    if options ~= nil then
      if check.options(options, known, name).norm ~= nil then
        return all_reduce_with_norm(comm, send, recv, options)
      end
      settings = read_options(comm, options)
    end
    local from = send ~= nil and desc(send, "the source") or nil
    local to = recv ~= nil and desc(recv, "the destination") or nil
    errors.check(native[symbol](context.at_call_site(), comm._handle, from, to, settings))
    if sends_only_off_root then
      return recv --[[@as xrun.Tensor]]
    end
    return recv or send --[[@as xrun.Tensor]]
  end
end

Communicator.all_reduce = collective("all_reduce", { "op", "residual", "norm", "batch_invariant" })
Communicator.all_gather = collective("all_gather", {})
Communicator.reduce_scatter = collective("reduce_scatter", { "op" })
Communicator.broadcast = collective("broadcast", { "root" })
Communicator.reduce = collective("reduce", { "op", "root" })
Communicator.gather = collective("gather", { "root" })
Communicator.scatter = collective("scatter", { "root" })
Communicator.all_to_all = collective("all_to_all", { "send_counts", "recv_counts", "unit" })

---@param name "send"|"recv"
---@return xrun.Transfer
local function point_to_point(name)
  local symbol = "xrun_" .. name
  return function(comm, data, peer, options)
    object.use(comm, Communicator)
    local described, queue = desc(data, "the data"), stream.from_options(options, name)
    check.integer(peer, "the peer", 0, comm.size - 1)
    errors.check(native[symbol](context.at_call_site(), comm._handle, described, peer, queue))
    return data
  end
end

Communicator.send = point_to_point "send"
Communicator.recv = point_to_point "recv"

return Communicator
