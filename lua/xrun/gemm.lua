-- Plans for the product alpha * a[M, K] * b[N, K]^T, joined with a collective.
local ffi = require "ffi"
local check = require "xrun.check"
local context = require "xrun.context"
local epilogue = require "xrun.epilogue"
local errors = require "xrun.errors"
local matrix = require "xrun.matrix"
local native = require "xrun.native"
local object = require "xrun.object"
local packed = require "xrun.packed"
local results = require "xrun.results"
local scope = require "xrun.scope"
local shape = require "xrun.shape"
local stream = require "xrun.stream"
local struct = require "xrun.struct"
local tensor = require "xrun.tensor"
local workspace = require "xrun.workspace"

---@class xrun.Gemm: xrun.Object
---@field input string
---@field weight string
---@field output string
---@field math "exact"|"fp8"
---@field batch_invariant boolean
---@field _parent xrun.Communicator
---@field _kind xrun.GemmKind
---@field _handle integer
---@field _types any its xrun_gemm_types
---@field _follows_default boolean whether each run takes the communicator's default workspace
---@field _infers_weight boolean whether NVFP4 weights may stand in for 16-bit ones
---@field _nvfp4_handle integer? the plan for them, made on first use
local Gemm = object.class "a GEMM"

---@alias xrun.GemmKind "gemm_allreduce"|"gemm_reducescatter"|"allgather_gemm"

---@class xrun.GemmTypes
---@field input string? of `a`: "nvfp4" (the default), "bf16", "f16" or "e4m3"
---@field weight string? of `b`: the same, or "nvfp4" with a 16-bit input
---@field output string? "bf16" (the default) or "f16"
---@field workspace xrun.Workspace? the communicator's default one otherwise
---@field math "exact"|"fp8"|nil "fp8" rounds NVFP4 weights and the activations to e4m3: lossy, for prefill
---@field batch_invariant boolean? a row's bits then depend neither on the other rows nor on their number

---@class xrun.GemmOptions
---@field out xrun.Tensor?
---@field alpha number|xrun.Tensor|nil a tensor holds one f32, read when the work runs
---@field config integer? an index into `configs()`
---@field stream xrun.Stream?
---@field bias xrun.Tensor? N values, added once to each row
---@field residual xrun.Tensor? may be `out` itself; may be f32, and then so may `out`
---@field norm xrun.Norm?

local gemm = {}

local TYPE_OPTIONS = check.keys { "input", "weight", "output", "workspace", "math", "batch_invariant" }
local RUN_OPTIONS = check.keys { "out", "alpha", "config", "stream", "bias", "residual", "norm" }
local MULTIPLY_OPTIONS = check.keys { "out", "alpha", "config", "stream", "bias" }

local KINDS = {
  gemm_allreduce = native.XRUN_GEMM_ALLREDUCE,
  gemm_reducescatter = native.XRUN_GEMM_REDUCESCATTER,
  allgather_gemm = native.XRUN_ALLGATHER_GEMM,
}
local MATHS = { exact = native.XRUN_MATH_EXACT, fp8 = native.XRUN_MATH_FP8 }

local shared = struct.new "xrun_gemm_options"
local shared_alpha = struct.out "float"
local handle_out = struct.out "xrun_gemm"
local names_out = struct.out "const char *const *"
local int_out = struct.out "int"

---@param value any
---@param name string
---@return integer code
---@return string name
local function read_format(value, name)
  if type(value) == "string" and value:lower() == "nvfp4" then
    return native.XRUN_NVFP4, "nvfp4"
  end
  local known, dtype = pcall(check.dtype, value)
  if not known then
    check.refuse(value, name, '"nvfp4", "bf16", "f16" or "e4m3"')
  end
  return dtype.code, dtype.name
end

---@param comm xrun.Communicator
---@param types any an xrun_gemm_types
---@return integer handle
local function plan(comm, types)
  errors.check(native.xrun_gemm_create(context.at_call_site(), comm._handle, types, handle_out))
  return struct.integer(handle_out[0])
end

---@param comm xrun.Communicator
---@param kind xrun.GemmKind
---@param options xrun.GemmTypes?
---@return xrun.Gemm
function gemm.new(comm, kind, options)
  options = check.options(options, TYPE_OPTIONS, kind)
  local types = struct.new "xrun_gemm_types"
  local self = { _kind = kind, _types = types, _parent = comm, _closed = false }
  types.kind = KINDS[kind]
  local output = check.dtype(options.output or "bf16", "output")
  types.input, self.input = read_format(options.input or "nvfp4", "input")
  self.math = options.math == nil and "exact" or options.math
  types.math = check.choice(self.math, "math", MATHS)
  self.batch_invariant = check.boolean(options.batch_invariant, "batch_invariant")
  types.batch_invariant = self.batch_invariant
  local usual_weight = self.math == "fp8" and "nvfp4" or self.input
  types.weight, self.weight = read_format(options.weight or usual_weight, "weight")
  types.output, self.output = output.code, output.name
  if options.workspace ~= nil then
    types.workspace = object.use(options.workspace, workspace.Workspace, "the workspace")._handle
  end
  self._infers_weight = not options.weight and (self.weight == "bf16" or self.weight == "f16")
  self._handle = plan(comm, types)
  self._follows_default = not options.workspace
  self._parts = { options.workspace or workspace.default(comm) } -- which the plan may just have made
  return scope.track(object.new(Gemm, self))
end

---@param self xrun.Gemm
---@param b xrun.Matrix?
---@return integer
local function handle_for(self, b)
  if object.use(self, Gemm)._follows_default then
    self._parts[1] = self._parent._default_workspace
  end
  if not (self._infers_weight and matrix.is_nvfp4(b)) then
    return self._handle
  end
  if not self._nvfp4_handle then
    local types = ffi.new("xrun_gemm_types", self._types) --[[@as any]]
    types.weight = native.XRUN_NVFP4
    self._nvfp4_handle = plan(self._parent, types)
  end
  return self._nvfp4_handle
end

---@param handle integer
---@param b xrun.Matrix?
---@return integer count
---@return any names a C array
local function read_configs(handle, b)
  local list = packed.is_packed(b) and native.xrun_gemm_packed_configs or native.xrun_gemm_configs
  errors.check(list(context.get(), handle, names_out, int_out))
  return int_out[0], names_out[0]
end

---@param norm any
---@return xrun.Nvfp4? out if the norm is to be quantised into one
local function quantized_out(norm)
  local out = type(norm) == "table" and matrix.is_nvfp4(norm.out) and norm.out or nil
  if out and out._unscaled then
    local remedy = "give it one, as in xr.nvfp4.new(shape, { global_scale = ... })"
    errors.raise("argument", "norm.out has no global scale, and finding one would wait: %s", remedy)
  end
  return out
end

---@param handle integer
---@param b xrun.Matrix
---@param options xrun.GemmOptions
---@return any options an xrun_gemm_options that is valid until the next call
local function read_options(handle, b, options)
  local alpha, config = options.alpha, options.config
  shared.alpha, shared.alpha_tensor = nil, nil
  if tensor.is_tensor(alpha) then
    shared.alpha_tensor = tensor.desc(alpha, "alpha")
  elseif alpha ~= nil then
    shared_alpha[0] = check.number(alpha, "alpha", -math.huge)
    shared.alpha = shared_alpha
  end
  shared.config = config == nil and 0 or check.integer(config, "config", 1, (read_configs(handle, b)))
  shared.stream = stream.handle(options.stream)
  shared.bias = options.bias ~= nil and tensor.desc(options.bias, "the bias") or nil
  local quantized = quantized_out(options.norm)
  shared.norm_nvfp4 = quantized and matrix.nvfp4(quantized, "norm.out")
  shared.epilogue = epilogue.read(options, quantized ~= nil)
  return shared
end

---@param self xrun.Gemm
---@param left any an xrun_matrix
---@param right any
---@return integer[] extents of this rank's result
local function result_shape(self, left, right)
  local extents, ranks = matrix.product_shape(left, right), self._parent.size
  if self._kind == "gemm_reducescatter" then
    extents[1] = math.floor(extents[1] / ranks)
  elseif self._kind == "allgather_gemm" then
    extents[1] = extents[1] * ranks
  end
  return extents
end

---@param self xrun.Gemm
---@param left any an xrun_matrix
---@param right any
---@param value xrun.Tensor?
---@param name string
local function check_like_result(self, left, right, value, name)
  if value ~= nil and not matrix.has_rows_of(value, right, name) then
    matrix.refuse_shape(value, result_shape(self, left, right), name)
  end
end

---With [batch, tokens, K], dividing the rows would divide the batch, where a model divides the tokens.
---@param self xrun.Gemm
---@param a xrun.Matrix
---@param left any its xrun_matrix
local function check_divided_rows(self, a, left)
  local extents = (a --[[@as xrun.Tensor]])._shape
  if #extents > 2 and self._parent.size > 1 and extents[#extents - 1] ~= struct.integer(left.rows) then
    local remedy = "view it as [rows, K], with each rank's rows together"
    errors.raise("argument", "a is %s, and the ranks divide one extent: %s", shape.format(extents), remedy)
  end
end

---Takes pool windows for the results that `options` names no tensor for.
---@param self xrun.Gemm
---@param handle integer
---@param left any an xrun_matrix
---@param right any
---@param options xrun.GemmOptions
---@return xrun.Tensor? sum
---@return xrun.Tensor? normalised
local function take_results(self, handle, left, right, options)
  results.refuse_in_capture(options.out and "norm.out" or "out")
  errors.check(native.xrun_gemm_check(context.get(), handle, left, right, shared))
  local extents, dtype = result_shape(self, left, right), options.residual and options.residual.dtype
  local comm, kind, rows = self._parent, self._kind, struct.integer(left.rows)
  local sum = not options.out and results.take(comm, kind, rows, dtype or self.output, extents) or nil
  if not options.norm or options.norm.out then
    return sum, nil
  end
  local normalised = results.take(comm, kind, rows, self.output, extents, sum)
  epilogue.set_norm_out(normalised)
  return sum, normalised
end

---Collective. A result that `options` names no tensor for is a new pool window, which the caller closes.
---@param a xrun.Matrix [M, K]
---@param b xrun.Matrix [N, K]
---@param options xrun.GemmOptions?
---@return xrun.Tensor result the sum; with `norm`, its normalised form, which is `norm.out` if that is given
---@return xrun.Tensor? sum with `norm`
function Gemm:run(a, b, options)
  local handle = handle_for(self, b)
  local left, right = matrix.operands(a, b)
  options = check.options(options, RUN_OPTIONS, "run")
  local settings, norm = read_options(handle, b, options), options.norm
  check_like_result(self, left, right, options.out, "out")
  check_like_result(self, left, right, options.residual, "the residual")
  if norm and shared.norm_nvfp4 == nil then
    check_like_result(self, left, right, norm.out --[[@as xrun.Tensor?]], "norm.out")
  end
  if self._kind ~= "gemm_allreduce" then
    check_divided_rows(self, a, left)
  end
  local new_sum, new_normalised
  if not options.out or (norm and not norm.out) then
    new_sum, new_normalised = take_results(self, handle, left, right, options)
  end
  local sum = options.out or new_sum --[[@as xrun.Tensor]]
  if native.xrun_gemm_run(context.at_call_site(), handle, left, right, sum._desc, settings) ~= 0 then
    results.abandon(errors.last(), new_sum, new_normalised)
  end
  if shared.norm_nvfp4 ~= nil then
    local quantized = options.norm.out --[[@as xrun.Nvfp4]]
    require("xrun.nvfp4.global_scale").note_write(quantized, quantized.global_scale, true)
  end
  if norm then
    return (norm.out or new_normalised) --[[@as xrun.Tensor]], sum
  end
  return sum
end

---This rank's product alone, with the same kernels: the first half of the unfused path.
---@param a xrun.Matrix
---@param b xrun.Matrix
---@param options xrun.GemmOptions? without `residual` and `norm`
---@return xrun.Tensor product `out`, or else a new local tensor
function Gemm:multiply(a, b, options)
  local handle = handle_for(self, b)
  local left, right = matrix.operands(a, b)
  options = check.options(options, MULTIPLY_OPTIONS, "multiply")
  local settings, given = read_options(handle, b, options), options.out
  local out = given or tensor.new(self.output, matrix.product_shape(left, right))
  local described = matrix.check_out(out, left, right)
  local status = native.xrun_gemm_multiply(context.get(), handle, left, right, described, settings)
  return tensor.finish(status, out, given)
end

---Dense weights are in that order already, so they are only copied.
---@param b xrun.Matrix [N, K]
---@param options xrun.StreamOptions?
---@return xrun.Matrix weights new and local, in the order that the kernels like best
function Gemm:pack(b, options)
  local handle = handle_for(self, b)
  local right = matrix.weights(b)
  if matrix.is_nvfp4(b) then
    return packed.of(b --[[@as xrun.Nvfp4]], handle, right, stream.from_options(options, "pack"))
  elseif b.dtype ~= self.weight then
    errors.raise("argument", "this GEMM takes weights of %s, not %s", self.weight, b.dtype)
  end
  local dense = b --[[@as xrun.Tensor]]
  return dense:to(dense.dtype, options)
end

---@param b xrun.Matrix? the weights, if they are packed, or NVFP4 where the plan did not say so
---@return string[] names of the launch configurations; each takes every valid shape
function Gemm:configs(b)
  local handle = handle_for(self, b)
  if b ~= nil then
    matrix.weights(b)
  end
  local count, names = read_configs(handle, b)
  local list = {}
  for i = 1, count do
    list[i] = ffi.string(names[i - 1])
  end
  return list
end

---@param a xrun.Matrix
---@param b xrun.Matrix
---@return integer config the one that a run without `config` would use
function Gemm:choose(a, b)
  local handle, left, right = handle_for(self, b), matrix.operands(a, b)
  errors.check(native.xrun_gemm_choose(context.get(), handle, left, right, int_out))
  return int_out[0]
end

---Collective: times every configuration and makes the fastest the choice for this shape, in later jobs too.
---@param a xrun.Matrix
---@param b xrun.Matrix
---@return integer config the winner
---@return number[] seconds per call, for each configuration
function Gemm:tune(a, b)
  local handle = handle_for(self, b)
  local left, right = matrix.operands(a, b)
  local count = read_configs(handle, b)
  local times = ffi.new("double[?]", count)
  errors.check(native.xrun_gemm_tune(context.at_call_site(), handle, left, right, int_out, times))
  local seconds = {}
  for i = 1, count do
    seconds[i] = times[i - 1]
  end
  return int_out[0], seconds
end

function Gemm:close()
  if object.needs_closing(self, Gemm) then
    if self._nvfp4_handle then
      errors.check(native.xrun_gemm_close(context.at_call_site(), self._nvfp4_handle))
    end
    errors.check(native.xrun_gemm_close(context.at_call_site(), self._handle))
    self._closed = true
  end
end

---@return string
function Gemm:__tostring()
  local types = ("%s x %s -> %s"):format(self.input, self.weight, self.output)
  types = types .. (self.math == "fp8" and ", fp8 math" or "")
  types = types .. (self.batch_invariant and ", batch-invariant" or "")
  local state = object.is_closed(self) and " (closed)" or ""
  return ("%s of %s: %s%s"):format(self._kind, self._parent.name, types, state)
end

return gemm
