-- examples/llama.lua against a plain Llama in Lua's doubles, and examples/moe.lua.
local examples = require "tests.cli.support.examples"
local json = require "xrun.util.json"
local reference = require "tests.cli.support.llama"
local shell = require "tests.cli.support.shell"
local xr = require "xrun"

local run, succeeds = examples.run, examples.succeeds

describe("examples/llama.lua", function()
  local EXAMPLE = "examples/llama.lua"
  local folder = shell.scratch_folder()

  -- The MLP and the vocabulary split evenly at no rank count.
  local function write_config(changes)
    local config = {
      architectures = { "LlamaForCausalLM" },
      model_type = "llama",
      hidden_size = 64,
      intermediate_size = 80,
      num_hidden_layers = 2,
      num_attention_heads = 4,
      num_key_value_heads = 2,
      head_dim = 32,
      vocab_size = 75,
      rms_norm_eps = 1e-5,
      rope_theta = 500,
      rope_scaling = json.null,
    }
    for key, value in pairs(changes) do
      config[key] = value
    end
    shell.write(folder .. "/config.json", json.encode(config))
    return config
  end

  -- Gives the values that the checkpoint holds. Each NVFP4 layer has a global scale of its own.
  local function write_model(config, is_nvfp4)
    local stored, values = {}, {}
    for seed, layer in ipairs(reference.layers(config)) do
      local weight = xr.tensor("bf16", layer.shape):random(seed):mul(0.2 + seed % 3 / 10)
      weight:add(#layer.shape == 1 and 1 or 0)
      if is_nvfp4 and layer.name:find "_proj$" then
        stored[layer.name] = xr.nvfp4.quantize(weight)
        weight = stored[layer.name]:dequantize()
      else
        stored[layer.name .. ".weight"] = weight
      end
      values[layer.name] = weight:totable()
    end
    xr.save(folder .. "/model.safetensors", stored)
    return values
  end

  local function expected(config, values, prompt, new)
    local tokens, margin = reference.decode(config, values, prompt, new)
    assert.is_true(margin > 0.015, "the test's model is too close to a tie: " .. margin)
    return "tokens: " .. table.concat(tokens, ",") .. "\n"
  end

  for _, case in ipairs { { 1, "dense" }, { 2, "NVFP4" }, { 4, "dense" }, { 2, "NVFP4", "f32" } } do
    local ranks, format, dtype = case[1], case[2], case[3] or "f16"
    it(("decodes %s weights in %s on %d ranks"):format(format, dtype, ranks), function()
      local config = write_config { tie_word_embeddings = ranks == 4 }
      local values = write_model(config, format == "NVFP4")
      local output = succeeds(ranks, EXAMPLE, folder, "--tokens", "3,74,20", "--new", "6", "--dtype", dtype)
      assert.equal(expected(config, values, { 3, 74, 20 }, 6), output)
    end)
  end

  it("uses a stored output layer, though config.json ties it to the embedding", function()
    local config = write_config {}
    local values = write_model(config, false)
    write_config { tie_word_embeddings = true }
    local output = succeeds(2, EXAMPLE, folder, "--tokens", "3,74,20", "--new", "6")
    assert.equal(expected(config, values, { 3, 74, 20 }, 6), output)
  end)

  it("decodes a batch of a short and a long prompt", function()
    local config = write_config {}
    local values, long = write_model(config, false), {}
    for i = 1, 70 do
      long[i] = i * 31 % 75
    end
    local output = succeeds(1, EXAMPLE, folder, "--tokens=9", "--tokens", table.concat(long, ","), "--new=3")
    assert.equal(expected(config, values, { 9 }, 3) .. expected(config, values, long, 3), output)
  end)

  it("refuses by name what it cannot run", function()
    write_model(write_config {}, false)
    for _, case in ipairs {
      { 3, {}, "3 ranks do not divide the 4 heads" },
      { 1, { model_type = "qwen2" }, 'model_type = "qwen2"' },
      { 1, { attention_bias = true }, "attention_bias = true" },
      { 1, { rope_scaling = { type = "yarn" } }, 'rope_type = "yarn"' },
      { 1, { sliding_window = 4 }, "sliding_window" },
      { 1, { vocab_size = 3 }, "token 3 is not in the vocabulary" },
      { 1, { intermediate_size = 96 }, "gate_proj is 80 x 64, but config.json makes it 96 x 64" },
    } do
      write_config(case[2])
      local result = run(case[1], EXAMPLE, folder)
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches(case[3], result.stderr, 1, true)
    end
  end)
end)

describe("examples/moe.lua", function()
  it("checks its result, with empty experts too", function()
    assert.matches("equal tokens: correct.* 10 of 12 experts were empty", succeeds(3, "examples/moe.lua"))
  end)
end)
