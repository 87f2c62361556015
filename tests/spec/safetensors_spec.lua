local checkpoints = require "tests.spec.support.checkpoints"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local packed, serialize = checkpoints.packed, checkpoints.serialize

-- The mapping outlives the file's name.
local function open(contents)
  local path = os.tmpname()
  local file = assert(io.open(path, "wb"))
  file:write(contents)
  file:close()
  local opened, result = pcall(xr.safetensors, path)
  os.remove(path)
  return opened and result or error(result, 0)
end

describe("a safetensors file", function()
  local contents = serialize {
    { "flag", "BOOL", { 1 }, "\1" },
    { "layer.weight", "BF16", { 2, 2 }, "\128\63\0\64\64\64\128\192" },
    { "count", "I64", {}, packed("int64_t", -7) },
    { "empty", "F32", { 0, 3 }, "" },
    { "short", "I16", { 1 }, "\1\2" },
  }

  it("lists, describes and loads its tensors", function()
    local file = open(contents)
    assert.same({ "count", "empty", "flag", "layer.weight", "short" }, file:names())
    assert.same({ "pt" }, { file:metadata "format", file:metadata "other" })
    local info = file:info "layer.weight"
    assert.same({ dtype = "bf16", stored_dtype = "BF16", shape = { 2, 2 }, count = 4, bytes = 8 }, info)
    local weight = file:tensor "layer.weight"
    assert.same({ "bf16", { 2, 2 }, { 1, 2, 3, -4 } }, { weight.dtype, weight.shape, weight:totable() })
    t.holds(file:tensor "count", { -7 })
    t.holds(file:tensor "flag", { 1 })
    assert.same({ 0, 3 }, file:tensor("empty").shape)
  end)

  it("gives only the bytes of a dtype that xrun lacks", function()
    local file = open(contents)
    t.raises("unsupported", "I16", file.tensor, file, "short")
    t.holds(file:tensor("short", { raw = true }), { 1, 2 })
  end)

  it("names what is wrong", function()
    t.raises("file", "truncated", open, contents:sub(1, -2))
    t.raises("file", "/no/such.safetensors: No such file", xr.safetensors, "/no/such.safetensors")
    t.raises("argument", "the path", xr.safetensors, 3)
    local file = open(contents)
    for _, name in ipairs { "layer.weights", "weight", "transformer.layer.weight" } do
      t.raises("file", 'did you mean "layer.weight"', file.tensor, file, name)
    end
    t.raises("file", "not NVFP4", file.nvfp4, file, "layer")
  end)

  it("closes, by hand or with a scope, and what it loaded stays", function()
    local file, scoped = open(contents), xr.scope(open, contents)
    local count = file:tensor "count"
    file:close()
    file:close()
    t.raises("closed", "safetensors file", file.names, file)
    t.raises("closed", "safetensors file", scoped.tensor, scoped, "count")
    t.holds(count, { -7 })
  end)

  it("gives the same NVFP4 layer in both conventions", function()
    local original = xr.nvfp4.quantize(xr.tensor("f32", { 8, 64 }):random(1), { global_scale = 2 ^ -9 })
    local codes, scales = original.codes:tobytes(), original.scales:tobytes()
    local file = open(serialize {
      { "a.weight", "U8", { 8, 32 }, codes },
      { "a.weight_scale", "F8_E4M3", { 8, 4 }, scales },
      { "a.weight_scale_2", "F32", {}, packed("float", 2 ^ -9) },
      { "b.weight_packed", "U8", { 8, 32 }, codes },
      { "b.weight_scale", "F8_E4M3", { 8, 4 }, scales },
      { "b.weight_global_scale", "F32", { 1 }, packed("float", 2 ^ 9) },
      { "b.input_global_scale", "F32", { 1 }, packed("float", 8) },
    })
    for _, prefix in ipairs { "a", "b" } do
      local layer = file:nvfp4(prefix)
      assert.same({ { 8, 64 }, "linear", 2 ^ -9 }, { layer.shape, layer.layout, layer.global_scale })
      assert.equal(prefix == "b" and 0.125 or nil, layer:shard(1, 2).input_global_scale)
      t.holds(layer:dequantize(), original:dequantize():totable(), prefix)
    end
  end)
end)
