-- Times and sizes as people read them.
local units = {}

---Three significant digits, or more before the decimal point.
---@param value number
---@return string
function units.digits(value)
  local magnitude = math.abs(value)
  return (magnitude < 9.995 and "%.2f" or magnitude < 99.95 and "%.1f" or "%.0f"):format(value)
end

---@param seconds number
---@return string text such as "3.10 us"
function units.time(seconds)
  for _, unit in ipairs { { 1, "s" }, { 1e-3, "ms" }, { 1e-6, "us" } } do
    if math.abs(seconds) >= unit[1] then
      return units.digits(seconds / unit[1]) .. " " .. unit[2]
    end
  end
  return units.digits(seconds * 1e9) .. " ns"
end

---@param seconds number
---@return string text for a column whose heading names the unit
function units.microseconds(seconds)
  return ("%.2f"):format(seconds * 1e6)
end

units.size = require("xrun.size").format

---@param factor number
---@return string text what bus bandwidth is, lest it be held against a link's line rate
function units.bus_note(factor)
  return ("busbw = algbw x %.4g, a normalised figure and not the traffic measured on any link"):format(factor)
end

return units
