-- Users' kernels: CUDA C++ that is compiled at run time. docs/writing-kernels.md is their reference.
local ffi = require "ffi"
local check = require "xrun.check"
local collector = require "xrun.collector"
local context = require "xrun.context"
local errors = require "xrun.errors"
local locate = require "xrun.kernel.locate"
local native = require "xrun.native"
local object = require "xrun.object"
local scope = require "xrun.scope"
local sorted_keys = require "xrun.util.sorted_keys"
local stream = require "xrun.stream"
local struct = require "xrun.struct"

local Communicator = require "xrun.collectives"
local Tensor = require("xrun.tensor").Tensor

---@class xrun.Kernel: xrun.Object
---@field name string
---@field cached boolean whether it came from the cache
---@field _name string
---@field _handle integer
---@field _labels string[] for messages: "parameter 2 (x) of sum"
---@field _is_collective boolean
---@field _arguments any an array of xrun_argument
---@field _fill fun(kernel: xrun.Kernel, ...: any)
local Kernel = object.class "a kernel"

---@class xrun.KernelOptions
---@field name string?
---@field defines table<string, number|string>?
---@field file string? where the source comes from, if it does not stand in the script

---@class xrun.LaunchOptions
---@field blocks (integer|integer[])?
---@field threads (integer|integer[])?
---@field shared xrun.Size?
---@field slots integer?
---@field stream xrun.Stream?

local OPTIONS = check.keys { "name", "defines", "file" }
local LAUNCH_OPTIONS = check.keys { "blocks", "threads", "shared", "slots", "stream" }

local make_guard = collector.guards "xrun_kernel_close"
local handle_out = struct.out "xrun_kernel"
local launch_options = struct.new "xrun_launch_options"

---@param kernel xrun.Kernel
---@param index integer from 1
---@param value any
local function set_argument(kernel, index, value)
  local argument, label, class = kernel._arguments[index - 1], kernel._labels[index], getmetatable(value)
  if class == Tensor then
    argument.kind, argument.tensor = native.XRUN_ARGUMENT_TENSOR, object.use(value, Tensor, label)._desc
  elseif type(value) == "number" then
    argument.kind, argument.number = native.XRUN_ARGUMENT_NUMBER, value
  elseif class == Communicator then
    argument.kind, argument.comm = native.XRUN_ARGUMENT_COMM, object.use(value, Communicator, label)._handle
  elseif type(value) == "cdata" and ffi.istype("int64_t", value) then
    argument.kind, argument.signed_integer = native.XRUN_ARGUMENT_SIGNED, value
  elseif type(value) == "cdata" and ffi.istype("uint64_t", value) then
    argument.kind, argument.unsigned_integer = native.XRUN_ARGUMENT_UNSIGNED, value
  elseif type(value) == "boolean" then
    argument.kind, argument.unsigned_integer = native.XRUN_ARGUMENT_BOOLEAN, value and 1 or 0
  elseif type(class) == "table" and rawget(class, "_current") then -- a world from before a reset
    set_argument(kernel, index, class._current())
  else
    check.refuse(value, label, "a tensor, a number or a communicator, as its type asks")
  end
end

---A function that sets `count` arguments. A loop over `...` would keep the caller's own loop from compiling.
---@param count integer
---@return fun(kernel: xrun.Kernel, ...: any)
local function make_filler(count)
  local names, calls = { "kernel" }, {}
  for index = 1, count do
    names[index + 1], calls[index] = "value" .. index, ("set(kernel, %d, value%d)"):format(index, index)
  end
  local template = "local set = ... return function(%s) %s end"
  local code = template:format(table.concat(names, ", "), table.concat(calls, " "))
  return assert(loadstring(code, debug.getinfo(1, "S").source))(set_argument)
end

---A number's shortest text that reads back the same. A fraction is a double, as it is in C.
---@param value number
---@return string
local function literal(value)
  local text = ("%.15g"):format(value)
  text = tonumber(text) == value and text or ("%.17g"):format(value)
  return value < 0 and "(" .. text .. ")" or text
end

---@param defines any
---@return string[] "NAME=VALUE", in one order on all ranks
local function list_defines(defines)
  if type(defines) ~= "table" or defines._noun then
    check.refuse(defines, "defines", "a table from name to number or string")
  end
  for name in pairs(defines) do
    if not check.string(name, "the name of a define"):find "^[%a_][%w_]*$" then
      check.refuse(name, "the name of a define", "an identifier")
    end
  end
  local list = {}
  for index, name in ipairs(sorted_keys(defines)) do
    local value, label = defines[name], "the define " .. name
    if type(value) ~= "string" and type(value) ~= "number" then
      check.refuse(value, label, "a number or a string")
    end
    value = type(value) == "number" and literal(check.number(value, label, -math.huge)) or value
    list[index] = name .. "=" .. check.string(value, label)
  end
  return list
end

---@param handle integer
---@return xrun.Kernel
local function adopt(handle)
  local info = struct.new "xrun_kernel_info"
  errors.check(native.xrun_kernel_get_info(context.get(), handle, info))
  local name, labels = ffi.string(info.name), {}
  for index = 1, info.parameter_count do
    local parameter = struct.text(info.parameters[index - 1])
    labels[index] = ("parameter %d%s of %s"):format(index, parameter and " (" .. parameter .. ")" or "", name)
  end
  return scope.track(object.new(Kernel, {
    name = name,
    cached = info.cached,
    _handle = handle,
    _labels = labels,
    _is_collective = info.collective,
    _arguments = ffi.new("xrun_argument[?]", #labels),
    _fill = make_filler(#labels),
    _guard = make_guard(handle),
    _closed = false,
  }))
end

---@param source string
---@param options xrun.KernelOptions?
---@return xrun.Kernel
local function compile(source, options)
  check.string(source, "the source")
  options = check.options(options, OPTIONS, "kernel")
  local defines = options.defines == nil and {} or list_defines(options.defines)
  -- The struct does not keep what it points to alive, so this table does until the call is over.
  local kept = { defines = defines, array = ffi.new("const char *[?]", #defines + 1, defines) }
  local wanted = struct.new "xrun_kernel_options"
  if options.file ~= nil then
    kept.file, wanted.line = check.string(options.file, "file"), 1
  else
    kept.file, wanted.line, source = locate(source)
  end
  wanted.name = options.name ~= nil and check.string(options.name, "name") or nil
  wanted.file, wanted.defines, wanted.define_count = kept.file, kept.array, #defines
  local status = native.xrun_kernel_create(context.get(), source, wanted, handle_out)
  kept.array = nil
  errors.check(status)
  return adopt(struct.integer(handle_out[0]))
end

---@param extents any an array of three
---@param value any
---@param name string
local function set_extents(extents, value, name)
  if type(value) ~= "table" then
    extents[0], extents[1], extents[2] = check.integer(value, name, 1, check.MAX_INT32), 1, 1
    return
  elseif #check.list(value, name) < 1 or #value > 3 then
    errors.raise("argument", "%s must be one to three numbers, not %d", name, #value)
  end
  extents[0] = check.integer(value[1], name, 1, check.MAX_INT32)
  extents[1] = value[2] == nil and 1 or check.integer(value[2], name, 1, check.MAX_INT32)
  extents[2] = value[3] == nil and 1 or check.integer(value[3], name, 1, check.MAX_INT32)
end

---@param options xrun.LaunchOptions
---@param ... any one for each of the kernel's parameters
---@return xrun.Kernel self
function Kernel:launch(options, ...)
  object.use(self, Kernel)
  options = check.options(options, LAUNCH_OPTIONS, "launch")
  set_extents(launch_options.blocks, options.blocks == nil and 1 or options.blocks, "blocks")
  set_extents(launch_options.threads, options.threads == nil and 1 or options.threads, "threads")
  launch_options.shared = options.shared == nil and 0
    or check.integer(check.size(options.shared, "shared"), "shared", 0, check.MAX_INT32)
  launch_options.slots = options.slots == nil and 0
    or check.integer(options.slots, "slots", 0, check.MAX_INT32)
  launch_options.stream = stream.handle(options.stream)
  local count = select("#", ...)
  if count == #self._labels then -- the runtime refuses any other count, and lists the parameters
    self:_fill(...)
  end
  local pointer = self._is_collective and context.at_call_site() or context.at_local_site()
  errors.check(native.xrun_kernel_launch(pointer, self._handle, launch_options, self._arguments, count))
  return self
end

function Kernel:close()
  if object.needs_closing(self, Kernel) then
    errors.check(native.xrun_kernel_close(context.get(), self._handle))
    collector.forget(self, 0)
    self._closed = true
  end
end

---@return string
function Kernel:__tostring()
  return "kernel " .. self._name .. (self._closed and " (closed)" or "")
end

return compile
