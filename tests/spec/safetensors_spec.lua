local checkpoints = require "tests.spec.support.checkpoints"
local lfs = require "lfs"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local packed, serialize, with_folder = checkpoints.packed, checkpoints.serialize, checkpoints.with_folder

-- The mapping outlives the file's name.
local function open(contents)
  return with_folder({ x = contents }, function(folder)
    return xr.safetensors(folder .. "/x")
  end)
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

  it("refuses a file that is rewritten in place, and still reads one that is replaced", function()
    local other = contents:gsub("\249\255", "\248\255")
    with_folder({ same = contents, longer = contents, replaced = contents }, function(folder)
      for name, text in pairs { same = other, longer = other .. " " } do
        local path = folder .. "/" .. name
        assert(lfs.touch(path, 1, 1))
        local file, stream = xr.safetensors(path), assert(io.open(path, "wb"))
        assert(stream:write(text) and stream:close())
        assert(name == "same" or lfs.touch(path, 1, 1))
        t.raises("file", "modified since it was opened", file.tensor, file, "count")
      end
      local file = xr.safetensors(folder .. "/replaced")
      assert(os.rename(folder .. "/same", folder .. "/replaced"))
      t.holds(file:tensor "count", { -7 })
    end)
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

  it("is unmapped once it has been dropped", function()
    with_folder({ x = contents }, function(folder)
      local function is_mapped()
        t.allocated_bytes()
        local maps = assert(io.open "/proc/self/maps")
        return maps:read("*a"):find(folder, 1, true) ~= nil, maps:close()
      end
      local held = { xr.safetensors(folder .. "/x") }
      assert.is_true((is_mapped()))
      table.remove(held)
      assert.is_false((is_mapped()))
    end)
  end)

  it("gives metadata with a NUL whole", function()
    assert.equal("a\0b", open(serialize({}, '{"note":"a\\u0000b"}')):metadata "note")
  end)

  it("reads a shard along any extent", function()
    local whole = xr.tensor("f16", { 4, 6, 10 }):random(1)
    local file, values = open(serialize { { "x", "F16", whole.shape, whole:tobytes() } }), whole:totable()
    for _, case in ipairs { { 1, 2 }, { 2, 3 }, { 3, 5 }, { 3, 1 }, { 1, 3, 1 }, { 2, 4, 1 }, { 3, 4, 4 } } do
      local dim, size, pad = unpack(case)
      for rank = 0, size - 1 do
        local expected, extents = checkpoints.shard(values, whole.shape, rank, size, dim, pad)
        local shard = { rank = rank, size = size, dim = dim < 3 and dim or nil, pad = pad }
        local part = file:tensor("x", { shard = shard })
        assert.same({ extents, expected }, { part.shape, part:totable() })
        assert.equal(part:tobytes(), file:tensor("x", { shard = shard, raw = true }):tobytes())
      end
    end
  end)

  it("reads a shard that takes several pieces, from rows that lie far apart", function()
    local whole = xr.tensor("f32", { 70, 8192 }):random(2)
    local file = open(serialize { { "x", "F32", whole.shape, whole:tobytes() } })
    assert.equal(0, file:tensor("x", { shard = { rank = 1, size = 2 } }):compare(whole:shard(1, 2)).wrong)
  end)

  it("refuses a shard that does not exist, and leaks nothing", function()
    local file, nibbles = open(contents), open(serialize { { "x", "F4", { 2, 2 }, "ab" } })
    local before = t.allocated_bytes()
    for text, shard in pairs {
      ["2 (dim 2) does not split into 3"] = { rank = 0, size = 3 },
      ["the rank must be"] = { rank = 2, size = 2 },
      ["the number of shards"] = { rank = 0 },
      ["dim must be from 1 to 2"] = { rank = 0, size = 1, dim = 3 },
      ['no option "axis"'] = { rank = 0, size = 1, axis = 1 },
    } do
      t.raises("argument", text, file.tensor, file, "layer.weight", { shard = shard })
    end
    local half = { shard = { rank = 0, size = 2 }, raw = true }
    t.raises("argument", "scalar", file.tensor, file, "count", half)
    t.raises("argument", "split a byte", nibbles.tensor, nibbles, "x", half)
    assert.equal(before, t.allocated_bytes())
    assert.same({ 0, 1 }, file:tensor("empty", { shard = { rank = 2, size = 3 } }).shape)
  end)
end)

describe("a checkpoint's folder", function()
  local FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
  local INDEX = "model.safetensors.index.json"
  local a, b = serialize { { "a", "U8", { 1 }, "\1" } }, serialize { { "b", "U8", { 1 }, "\2" } }
  local index = ('{"metadata": {}, "weight_map": {"b": "%s", "a": "%s"}}'):format(SECOND, FIRST)

  local function refuses(text, files)
    with_folder(files, function(folder)
      t.raises("file", text, xr.safetensors, folder)
    end)
  end

  it("opens by its name or its index, and with no index", function()
    local function holds_both(path)
      local file = xr.safetensors(path)
      assert.same({ { "a", "b" }, "pt" }, { file:names(), file:metadata "format" })
      assert.same({ 1, 2 }, { file:tensor("a"):totable()[1], file:tensor("b"):totable()[1] })
    end
    local saved_on_windows = "\255\254" .. index:gsub(".", "%0\0")
    for _, text in ipairs { index, "\239\187\191" .. index, saved_on_windows } do
      with_folder({ [FIRST] = a, [SECOND] = b, [INDEX] = text, ["other.safetensors"] = a }, function(folder)
        holds_both(folder .. "/")
        holds_both(folder .. "/" .. INDEX)
      end)
    end
    with_folder({ [FIRST] = a, [SECOND] = b, ["._" .. FIRST] = "from macOS" }, holds_both)
  end)

  it("needs only the files that are used", function()
    with_folder({ [FIRST] = a, [INDEX] = index }, function(folder)
      local file = xr.safetensors(folder)
      t.holds(file:tensor "a", 1)
      t.raises("file", SECOND .. ": No such file", file.tensor, file, "b")
    end)
    with_folder({ [FIRST] = a, [SECOND] = a, [INDEX] = index }, function(folder)
      local file = xr.safetensors(folder)
      t.raises("file", SECOND .. ": the file does not hold it", file.info, file, "b")
    end)
  end)

  it("names what is wrong", function()
    refuses("no .safetensors file", { ["pytorch_model.bin"] = "PK" })
    refuses("only 1 of its 2 files", { [FIRST] = a })
    refuses('both x.safetensors and y.safetensors hold "a"', { ["x.safetensors"] = a, ["y.safetensors"] = a })
    refuses("open one of", { ["x.safetensors.index.json"] = index, ["y.safetensors.index.json"] = index })
    refuses(INDEX .. ": this is not valid JSON", { [INDEX] = index:sub(1, -2) })
    refuses('no "weight_map"', { [INDEX] = "{}" })
    refuses("in its own folder", { [INDEX] = '{"weight_map": {"a": "../x.safetensors"}}' })
    refuses("model.safetensors: the file is truncated", { ["model.safetensors"] = a:sub(1, -2) })
  end)
end)

describe("xr.save", function()
  local function read(path)
    local file = assert(io.open(path, "rb"))
    return file:read "*a", file:close()
  end

  it("writes every dtype, aligned, with shapes and metadata", function()
    local tensors = { ['a "b" é'] = xr.tensor("f32", { 0, 3 }), large = xr.tensor("f32", 300001):random(1) }
    for dtype in ("u8 i8 i32 u32 i64 u64 f16 bf16 f32 f64 e4m3 e5m2"):gmatch "%S+" do
      tensors[dtype] = xr.tensor(dtype, 16):random(2):view(1, { 3, 5 })
    end
    with_folder({}, function(folder)
      xr.save(folder .. "/x", tensors, { metadata = { format = "pt" } })
      local file, contents = xr.safetensors(folder .. "/x"), read(folder .. "/x")
      assert.same({ t.keys(tensors), "pt" }, { file:names(), file:metadata "format" })
      for name, tensor in pairs(tensors) do
        local copy = file:tensor(name)
        assert.same({ tensor.dtype, tensor.shape }, { copy.dtype, copy.shape })
        assert.is_true(tensor:tobytes() == copy:tobytes(), name)
      end
      assert.equal(0, (contents:find(tensors.f64:tobytes(), 1, true) - 1) % 8)
    end)
  end)

  it("writes an NVFP4 matrix as a layer", function()
    local layer = xr.nvfp4.quantize(xr.tensor("f32", { 3, 32 }):random(3), { layout = "swizzled" })
    with_folder({}, function(folder)
      xr.save(folder .. "/x", { l = layer, row = xr.nvfp4.new(32) })
      assert.same({ 1, 32 }, xr.safetensors(folder .. "/x"):nvfp4("row").shape)
      t.holds(xr.safetensors(folder .. "/x"):nvfp4("l"):dequantize(), layer:dequantize():totable())
    end)
  end)

  t.only_if(xr.world().size > 1, it)("does not let one rank overwrite what another has saved", function()
    local world = xr.world()
    with_folder({}, function(own)
      local folder, x = world:share(own)[1], xr.tensor("u8", 1):fill(world.rank + 1)
      if world.rank == 0 then
        xr.save(folder .. "/x", { x = x })
      end
      world:barrier()
      if world.rank == 1 then
        t.raises("file", "rank 0 saves to", xr.save, folder .. "/./x", { x = x })
        t.holds(xr.safetensors(folder .. "/x"):tensor "x", 1)
      end
      world:barrier()
    end)
  end)

  it("replaces its own kind, even while that is open, and nothing else", function()
    local x, others = xr.tensor("u8", 1):fill(7), { notes = "notes", json = '{\n      "__metadata__": {}}' }
    with_folder({ empty = "", notes = others.notes, json = others.json }, function(folder)
      local path = folder .. "/empty"
      xr.save(path, {})
      xr.save(path, { x = x })
      local old = xr.safetensors(path)
      xr.save(path, { y = x:fill(8) })
      assert.same({ { 7 }, { "y" } }, { old:tensor("x"):totable(), xr.safetensors(path):names() })
      for name, contents in pairs(others) do
        t.raises("file", "not a safetensors file", xr.save, folder .. "/" .. name, { x = x })
        assert.equal(contents, (read(folder .. "/" .. name)))
      end
    end)
  end)

  it("leaves the old file, and nothing else, when it fails", function()
    local x, closed, old = xr.tensor("u8", 16), xr.tensor("u8", 1), serialize {}
    local layer = xr.nvfp4.new { 1, 16 }
    closed:close()
    with_folder({ x = old }, function(folder)
      local path = folder .. "/x"
      t.raises("closed", '"y" is closed', xr.save, path, { x = x, y = closed })
      t.raises("argument", "a key of the tensors", xr.save, path, { x })
      t.raises("argument", "must be a tensor", xr.save, path, { x = 3 })
      t.raises("argument", "UTF-8", xr.save, path, { ["\255"] = x })
      t.raises("argument", "is taken", xr.save, path, { __metadata__ = x })
      t.raises("argument", "is taken", xr.save, path, { l = layer, ["l.weight"] = x })
      t.raises("argument", "must be a string", xr.save, path, { x = x }, { metadata = { step = 3 } })
      t.raises("argument", "captur", xr.graph, xr.save, path, { x = x })
      t.raises("file", "No such file", xr.save, folder .. "/absent/x", { x = x })
      assert.equal(old, (read(path)))
      for name in lfs.dir(folder) do
        assert.is_true(name == "x" or name == "." or name == "..", name)
      end
    end)
  end)
end)
