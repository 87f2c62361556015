-- For seeded random specs, which XRUN_FUZZ_ROUNDS lengthens.
local fuzz = { ROUNDS = tonumber(os.getenv "XRUN_FUZZ_ROUNDS") or 1500 }

-- Returns a function that draws from 1 to its limit, by Park and Miller's generator.
function fuzz.generator()
  local state = 1
  return function(limit)
    state = state * 48271 % 2147483647
    return state % limit + 1
  end
end

return fuzz
