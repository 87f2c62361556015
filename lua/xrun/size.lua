-- Byte counts as people read them.
local size = {}

local UNITS = { "KiB", "MiB", "GiB", "TiB" }

---@param bytes integer
---@return string text such as "512 B" or "1.5 MiB"
function size.format(bytes)
  local value, unit = bytes, "B"
  for _, larger in ipairs(UNITS) do
    if value >= 1024 then
      value, unit = value / 1024, larger
    end
  end
  return ("%.4g %s"):format(value, unit)
end

return size
