-- Greedy decoding with a Llama-family model, dense or NVFP4, split over the ranks. Each token is one replay
-- of one graph, whose step is in llama/model.lua. Without a folder, it runs a small random model.
--
--   xrun -n 3 examples/llama.lua SmolLM2-135M-Instruct --tokens 504,3575,282,4649,314 --new 8
local Model = require "llama.model"
local argparse = require "argparse"
local config = require "llama.config"
local refuse = require "llama.refuse"
local weights = require "llama.weights"
local xr = require "xrun"

local world = xr.world()

---@type llama.Config
local SMALL = {
  hidden = 128,
  mlp = 352,
  layers = 2,
  heads = 2 * world.size,
  kv_heads = world.size,
  head = 32,
  vocabulary = 1000,
  eps = 1e-5,
  tied = false,
  rope = { rope_theta = 10000 },
}

---@param text string
---@return integer[]? tokens
---@return string? problem
local function to_tokens(text)
  local tokens = {}
  for item in (text .. ","):gmatch "%s*(.-)%s*," do
    if not item:find "^%d+$" then
      return nil, ("--tokens takes numbers such as 1,2,3, not '%s'"):format(text)
    end
    tokens[#tokens + 1] = tonumber(item)
  end
  return tokens
end

---@return table arguments
local function parse_arguments()
  local parser = argparse("llama.lua", "Prints the greedy continuation of a list of tokens."):add_help(false)
  parser:argument("folder", "A model's folder, with config.json and safetensors files."):args "?"
  parser:option("--tokens", "The prompt; 1,2,3 by default. Repeat it for a batch.", nil, to_tokens):count "*"
  parser:option("--new", "How many tokens to add. An end-of-text token does not stop it.", "8", function(text)
    local problem = ("--new takes a positive number, not '%s'"):format(text)
    return text:find "^[1-9]%d*$" and tonumber(text) or nil, problem
  end)
  -- A CPU gains little from 16 bits, and their rounding can change a token.
  local dtype = xr.backend() == "host" and "f32" or "f16"
  parser:option("--dtype", "Of the activations.", dtype):choices { "f16", "bf16", "f32" }
  parser:flag("-h --help", "Show this help.")
  local parsed, arguments = parser:pparse(arg)
  if not parsed then
    refuse("%s\n%s", arguments, parser:get_usage())
  elseif arguments.help then
    io.stdout:write(world.rank == 0 and parser:get_help() .. "\n" or "")
    os.exit(0)
  end
  return arguments
end

---@param arguments table
local function decode(arguments)
  local folder, new = arguments.folder, arguments.new
  local prompts = arguments.tokens[1] and arguments.tokens or { { 1, 2, 3 } }
  local c, context = folder and config.read(folder) or SMALL, 0
  for _, prompt in ipairs(prompts) do
    context = math.max(context, #prompt + new)
    for _, token in ipairs(prompt) do
      if token >= c.vocabulary then
        refuse("the token %.0f is not in the vocabulary of %d", token, c.vocabulary)
      end
    end
  end

  local source, has_head = weights.random(), false
  if folder then
    source, has_head = weights.from_checkpoint(folder)
  end
  c.tied = c.tied and not has_head -- as in transformers, a stored head overrules the setting
  local model = Model.new(world, c, source, { dtype = arguments.dtype, batch = #prompts, context = context })
  for i, prompt in ipairs(prompts) do
    model.tokens:view((i - 1) * context, #prompt):set(prompt)
  end

  -- The prompt goes through the same step, which fills the cache. Nothing waits until the tokens are read.
  local step = xr.graph(model.step, model)
  for _ = 2, context do
    step:launch()
  end
  for i, prompt in ipairs(prompts) do
    local continuation = model.tokens:view((i - 1) * context + #prompt, new)
    if continuation:min() < 0 then
      refuse "the logits are not finite; if f16 has overflowed, --dtype bf16 helps"
    elseif world.rank == 0 then
      print("tokens: " .. table.concat(continuation:totable(), ","))
    end
  end
end

decode(parse_arguments())
