local checkpoints = require "tests.spec.support.checkpoints"
local lfs = require "lfs"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local serialize, with_folder = checkpoints.serialize, checkpoints.with_folder

local N, K, SCALE = 6, 96, 2 ^ -9

local function floats(dtype, ...)
  return xr.tensor(dtype, select("#", ...)):set({ ... }):tobytes()
end

local function random_matrix(extents, global_scale)
  return xr.nvfp4.quantize(xr.tensor("f32", extents):random(1), { global_scale = global_scale or SCALE })
end

-- A layer `l` in ModelOpt's convention. `changes` has { dtype, shape, bytes } or false for each name.
local function layer(changes)
  local matrix, tensors = random_matrix { N, K }, {}
  local members = {
    weight = { "U8", { N, K / 2 }, matrix.codes:tobytes() },
    weight_scale = { "F8_E4M3", { N, K / 16 }, matrix.scales:tobytes() },
    weight_scale_2 = { "F32", {}, floats("f32", SCALE) },
  }
  for name, member in pairs(changes or {}) do
    members[name] = member or nil
  end
  for _, name in ipairs(t.keys(members)) do
    tensors[#tensors + 1] = { "l." .. name, unpack(members[name]) }
  end
  return tensors
end

local function compressed(changes)
  changes.weight, changes.weight_scale_2 = false, false
  changes.weight_packed = { "U8", { N, K / 2 }, random_matrix({ N, K }).codes:tobytes() }
  changes.weight_global_scale = { "F32", { 1 }, floats("f32", 1 / SCALE) }
  return layer(changes)
end

local function scalar(value)
  return { "F32", {}, floats("f32", value) }
end

local function load(tensors, options, files, metadata)
  files = files or {}
  files["model.safetensors"] = serialize(tensors, metadata)
  return with_folder(files, function(folder)
    return xr.safetensors(folder):nvfp4("l", options)
  end)
end

local function assert_loads(tensors, input_scale, files)
  local loaded = load(tensors, nil, files)
  assert.same({ { N, K }, SCALE }, { loaded.shape, loaded.global_scale })
  assert.equal(input_scale, loaded:shard(1, 2).input_global_scale)
  t.holds(loaded:dequantize(), random_matrix({ N, K }):dequantize():totable())
end

-- Every shard, in both layouts, must be that part of `values`.
local function assert_shards(tensors, expert, values, extents)
  with_folder({ ["model.safetensors"] = serialize(tensors) }, function(folder)
    local file = xr.safetensors(folder)
    for i, case in ipairs { { 2, 1 }, { 1, 2 }, { 2, 3 }, { 1, 4, 8 }, { 2, 4, 32 } } do
      local dim, size, pad = unpack(case)
      for rank = 0, size - 1 do
        local shard = { rank = rank, size = size, dim = dim, pad = pad }
        local layout = (i + rank) % 2 == 0 and "linear" or "swizzled"
        local expected, shape = checkpoints.shard(values, extents, rank, size, dim, pad)
        local part = file:nvfp4("l", { expert = expert, shard = shard, layout = layout })
        assert.same({ shape, layout }, { part.shape, part.layout })
        assert.same(shape, file:nvfp4_info("l", { expert = expert, shard = shard }).shape)
        t.holds(part:dequantize(), expected, table.concat(case, " "))
      end
    end
  end)
end

describe("a stored NVFP4 layer", function()
  it("loads in each exporter's convention", function()
    assert_loads(layer { input_scale = scalar(0.25) }, 0.25)
    assert_loads(layer { input_scale_2 = scalar(0.25) }, 0.25)
    assert_loads(compressed { input_global_scale = scalar(4) }, 0.25)
    assert_loads(layer { weight = { "F4", { N, K }, random_matrix({ N, K }).codes:tobytes() } })
  end)

  it("takes global scales of any width, and equal ones of fused parts", function()
    for stored, dtype in pairs { BF16 = "bf16", F16 = "f16", F64 = "f64" } do
      assert_loads(layer { weight_scale_2 = { stored, { 1, 1 }, floats(dtype, SCALE) } })
    end
    local inputs = { "F32", { 2 }, floats("f32", 3, 2) }
    local equal = { "F32", { 2 }, floats("f32", SCALE, SCALE) }
    assert_loads(layer { weight_scale_2 = equal, input_scale = inputs }, 3)
    t.raises("file", "different scales, 2 and 3", load, layer { weight_scale_2 = inputs })
  end)

  it("has no input scale if it was never calibrated", function()
    assert_loads(compressed { input_global_scale = scalar(math.huge) })
    assert_loads(layer { input_scale = scalar(0) })
  end)

  it("refuses global scales that cannot be right", function()
    for _, value in ipairs { 0 / 0, -1, math.huge, 1e38 } do
      t.raises("file", "l.weight_scale_2", load, layer { weight_scale_2 = scalar(value) })
      t.raises("file", "l.input_scale", load, layer { input_scale = scalar(value) })
    end
    t.raises("file", "l.weight_scale_2", load, layer { weight_scale_2 = scalar(0) })
    t.raises("file", "l.weight_scale_2", load, layer { weight_scale_2 = { "I32", {}, "\1\0\0\0" } })
    t.raises("file", "l.input_global_scale", load, compressed { input_global_scale = scalar(0) })
  end)

  it("refuses a NaN or negative block scale wherever it is", function()
    for byte, kind in pairs { ["\127"] = "NaN", ["\255"] = "NaN", ["\184"] = "negative" } do
      for _, at in ipairs { 1, 7, 8, 35 } do
        local scales = "\128" .. ("\126"):rep(at - 1) .. byte .. ("\126"):rep(35 - at)
        local text = ('"l.weight_scale" has a %s scale in row %d, block %d'):format(kind, at / 6, at % 6)
        t.raises("file", text, load, layer { weight_scale = { "U8", { N, 6 }, scales } })
        t.raises("file", text, load, layer { weight_scale = { "U8", { N, 6 }, "\0" .. scales:sub(2) } })
      end
    end
  end)

  it("lets pass what leaves its meaning alone, and refuses the rest by name", function()
    local shape = { "I64", { 2 }, floats("i64", N, K) }
    assert_loads(layer { bias = scalar(1), k_scale = scalar(2), weight_zero_point = scalar(0) })
    assert_loads(compressed { weight_shape = shape })
    for name in ("pre_quant_scale lora_a v_input.weight weight_zero_point weight_shape"):gmatch "%S+" do
      t.raises("file", "l." .. name, load, layer { [name] = scalar(2) })
    end
    t.raises("file", '"l.input_scale"', load, layer { input_scale = scalar(1), input_scale_2 = scalar(2) })
    t.raises("file", '"l.input_scale"', load, compressed { input_scale = scalar(1) })
    local with_neighbour = layer()
    table.insert(with_neighbour, { "l_2.anything", unpack(scalar(1)) })
    assert_loads(with_neighbour)
  end)

  it("is sharded along N or K as it is read", function()
    assert_shards(layer(), nil, random_matrix({ N, K }):dequantize():totable(), { N, K })
    t.raises("argument", "multiple of 16: pad = 16", load, layer(), { shard = { rank = 0, size = 4 } })
  end)

  it("is put in order if ComfyUI wrote it", function()
    local matrix = random_matrix { 130, K }
    local codes = matrix.codes:tobytes():gsub(".", function(byte)
      return string.char(byte:byte() % 16 * 16 + math.floor(byte:byte() / 16))
    end)
    local function comfy(marker)
      return layer {
        weight = { "U8", { 130, K / 2 }, codes },
        weight_scale = { "F8_E4M3", { 256, 8 }, matrix:to("swizzled").scales:tobytes() },
        comfy_quant = { "U8", { #marker }, marker },
      }
    end
    assert_shards(comfy '{"format": "nvfp4"}', nil, matrix:dequantize():totable(), matrix.shape)
    t.raises("file", '"l.comfy_quant" has "convrot"', load, comfy '{"format": "nvfp4", "convrot": true}')
    t.raises("file", '"l.comfy_quant" has "format"', load, comfy '{"format": "int4"}')
    t.raises("file", "_quantization_metadata", load, layer(), nil, nil, '{"_quantization_metadata": "{}"}')
  end)

  it("is whole when its tensors are in several files, whichever is opened", function()
    local names = { "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors" }
    local function load_split(extra, listed, opened)
      local tensors, map = layer(), {}
      local files = { [names[1]] = serialize(tensors), [names[2]] = serialize { extra } }
      for i, tensor in ipairs(tensors) do
        map[i] = ('"%s": "%s"'):format(tensor[1], names[1])
      end
      if listed then
        map[#map + 1] = ('"%s": "%s"'):format(extra[1], names[2])
      else
        files[names[1]] = serialize { extra, unpack(tensors) }
      end
      files["m.safetensors.index.json"] = ('{"weight_map": {%s}}'):format(table.concat(map, ","))
      return with_folder(files, function(folder)
        return xr.safetensors(folder .. "/" .. opened):nvfp4 "l"
      end)
    end
    local smoothing = { "l.pre_quant_scale", unpack(scalar(2)) }
    for _, opened in ipairs { "", names[1] } do
      assert.equal(2, load_split({ "l.input_scale", unpack(scalar(2)) }, true, opened).input_global_scale)
      t.raises("file", "l.pre_quant_scale", load_split, smoothing, true, opened)
      t.raises("file", "l.pre_quant_scale", load_split, smoothing, false, opened)
    end
  end)
end)

describe("a stack of experts", function()
  local ROWS = 70

  local function expert_values(stack, expert, factor)
    return stack:dequantize():view(expert * ROWS * 192, ROWS * 192):mul(factor):totable()
  end

  it("gives each expert with its own scales", function()
    local stack = random_matrix { 2, ROWS, 192 }
    local tensors = layer {
      weight = { "U8", stack.codes.shape, stack.codes:tobytes() },
      weight_scale = { "F8_E4M3", stack.scales.shape, stack.scales:tobytes() },
      weight_scale_2 = { "F32", { 2, 2 }, floats("f32", SCALE, SCALE, 2 * SCALE, 2 * SCALE) },
      input_scale = { "F32", { 2 }, floats("f32", 5, 0) },
    }
    assert_shards(tensors, 1, expert_values(stack, 1, 2), { ROWS, 192 })
    local first = load(tensors, { expert = 0 })
    t.holds(first:dequantize(), expert_values(stack, 0, 1))
    assert.same({ 5 }, { first.input_global_scale, load(tensors, { expert = 1 }).input_global_scale })
    t.raises("argument", "choose an expert from 0 to 1", load, tensors)
    t.raises("argument", "choose an expert from 0 to 1", load, tensors, { expert = 2 })
    t.raises("argument", "no expert 0", load, layer(), { expert = 0 })
  end)

  it("is turned if it is stored as [K, N], under flat names", function()
    local stack = random_matrix { 2, ROWS, 192 }
    local function turned(name, dtype, part)
      local width, bytes = part.shape[3], ""
      for expert = 0, 1 do
        bytes = bytes .. part:view(expert * ROWS * width, { ROWS, width }):transpose():tobytes()
      end
      return { name, dtype, { 2, width, ROWS }, bytes }
    end
    local tensors = {
      turned("l", "U8", stack.codes),
      turned("l_weight_scale", "F8_E4M3", stack.scales),
      { "l_weight_scale_2", unpack(scalar(SCALE)) },
      { "l_bias", unpack(scalar(1)) },
    }
    assert_shards(tensors, 1, expert_values(stack, 1, 1), { ROWS, 192 })
    tensors[4][1] = "l_pre_quant_scale"
    t.raises("file", "l_pre_quant_scale", load, tensors, { expert = 0 })
  end)
end)

describe("the settings beside a layer", function()
  local function config(settings)
    return { ["config.json"] = '{"limit": [-Infinity, NaN], "quantization_config": {' .. settings .. "}}" }
  end

  local function rotated(location, target)
    local apply = ('{"location": "%s", "targets": ["%s"]}'):format(location, target)
    local transforms = '"transform_config": {"config_groups": {"v": {"apply": [' .. apply .. "]}}}"
    return config('"quant_method": "compressed-tensors", ' .. transforms)
  end

  local function quark(scale_dtype, more)
    local stages = '[{"dtype": "fp4", "group_size": 16}, {"dtype": "' .. scale_dtype .. '"}]'
    local by_name = '"layer_quant_config": {"*l": {"weight": ' .. stages .. "}}"
    return config('"quant_method": "quark", ' .. by_name .. more)
  end

  local function groups(kind)
    local list = '"a": {"weights": {"num_bits": 8}}, "b": {"weights": {"num_bits": 4, "type": "%s"}}'
    return config('"quant_method": "compressed-tensors", "config_groups": {' .. list:format(kind) .. "}")
  end

  local function mixed(algorithm)
    local layers = '"other": {"quant_algo": "FP8"}, "l": {"quant_algo": "' .. algorithm .. '"}'
    local text = '{"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": {%s}}}'
    return { ["hf_quant_config.json"] = text:format(layers) }
  end

  it("pass if they are known, or empty", function()
    for _, files in ipairs {
      { ["config.json"] = "{}" },
      config '"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16, "novelty": null',
      config '"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}',
      mixed "NVFP4",
      groups "float",
      rotated("weight_input", "Linear"),
      rotated("input", "re:.*down_proj$"),
      quark("fp8_e4m3", ', "algo_config": [{"name": "gptq"}, {"name": "rotation", "r1": true}]'),
    } do
      assert_loads(layer(), nil, files)
    end
  end)

  local function load_from(path)
    return xr.safetensors(path):nvfp4 "l"
  end

  it("are an error if they are listed but cannot be read, as is a shard's index", function()
    local shard = "model-00001-of-00002.safetensors"
    for _, name in ipairs { "config.json", "hf_quant_config.json", "model.safetensors.index.json" } do
      with_folder({ [shard] = serialize(layer()) }, function(folder)
        assert(lfs.link("missing", folder .. "/" .. name, true))
        t.raises("file", name .. ": No such file", load_from, folder .. "/" .. shard)
      end)
    end
  end)

  it("are the nearest along a file's links, as into Hugging Face's cache", function()
    with_folder({ blob = serialize(layer()) }, function(blobs)
      with_folder(config '"novelty": true', function(snapshot)
        local model = snapshot .. "/model.safetensors"
        assert(lfs.link(("../%s/blob"):format(blobs:match "[^/]*$"), model, true))
        t.raises("file", "novelty", load_from, snapshot)
        with_folder({}, function(folder)
          assert(lfs.link(model, folder .. "/link.safetensors", true))
          t.raises("file", "novelty", load_from, folder .. "/link.safetensors")
        end)
        with_folder({ ["config.json"] = "{}" }, function(folder)
          assert(lfs.link(model, folder .. "/model.safetensors", true))
          assert.same({ N, K }, load_from(folder).shape)
        end)
      end)
    end)
  end)

  it("are refused by name otherwise", function()
    for _, case in ipairs {
      { 'config.json has "novelty": true', config '"quant_algo": "NVFP4", "novelty": true' },
      { '"quant_method": "fp_quant"', config '"quant_method": "fp_quant"' },
      { '"group_size"', config '"group_size": 32' },
      { '"has_zero_point"', config '"has_zero_point": true' },
      { 'hf_quant_config.json has "quant_algo": "NVFP4_SVD"', mixed "NVFP4_SVD" },
      { '"type": "int"', groups "int" },
      { "transform_config", rotated("input", "Linear") },
      { "transform_config", rotated("output", "re:.*l$") },
      { "transform_config", rotated("input", "re:(k|l)") },
      { "fp8_e5m3", quark("fp8_e5m3", "") },
      { '"r4"', quark("fp8_e4m3", ', "algo_config": [{"name": "rotation", "r4": true}]') },
      { "text_config", { ["config.json"] = '{"text_config": {"quantization_config": {"x": 1}}}' } },
      { "config.json: this is not valid JSON", { ["config.json"] = '{"quantization_c' } },
    } do
      t.raises("file", case[1], load, layer(), nil, case[2])
    end
    t.raises("file", '"x"', load, layer(), nil, nil, [[{"quantization_config": "{\"x\": 1}"}]])
  end)
end)
