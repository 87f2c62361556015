local fuzz = require "tests.cli.support.fuzz"

describe("a size on the command line", function()
  local to_size = require("xrun.bench.arguments").size "-b"
  local PIECES =
    { "0", "7", "512", "99999999", ".", "5", " ", "K", "m", "G", "T", "i", "B", "-", "e", "x", "\255" }
  local POWERS = { [""] = 0, k = 10, m = 20, g = 30, t = 40 }

  -- The grammar, written again with a pattern.
  local function model(text)
    local digits, unit, binary = text:lower():match "^ *([%d.]+) *([kmgt]?)(i?)b? *$"
    local bytes = tonumber(digits) and tonumber(digits) * 2 ^ POWERS[unit]
    local is_plain = unit == ""
    return bytes
        and bytes <= 2 ^ 53
        and not (is_plain and (binary ~= "" or digits:find "%.%d*[1-9]"))
        and bytes
      or nil
  end

  it("is read as its grammar says, or refused by name", function()
    local draw = fuzz.generator()
    for _ = 1, fuzz.ROUNDS do
      local text = ""
      for _ = 1, draw(5) do
        text = text .. PIECES[draw(#PIECES)]
      end
      local bytes, problem = to_size(text)
      if model(text) then
        assert.near(model(text), bytes, 1, text)
      else
        assert.matches("^%-b takes a size", problem)
      end
    end
  end)
end)
