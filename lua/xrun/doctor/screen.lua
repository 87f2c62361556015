-- The doctor's findings on one screen.

local WIDTH = 100
local MARGIN = 21
local LABELS = { ok = "ok", absent = "-", warn = "WARN", fail = "FAIL" }

---@param lines string[]
---@param head string fills the margin of the first line
---@param text string
local function add_wrapped(lines, head, text)
  local line = head .. (" "):rep(MARGIN - 1 - #head)
  for word in text:gsub("%c", " "):gmatch "%S+" do
    if #line + 1 + #word > WIDTH and #line >= MARGIN then
      lines[#lines + 1], line = line, (" "):rep(MARGIN + 1)
    end
    line = line .. " " .. word
  end
  lines[#lines + 1] = line
end

---What a node merely lacks is explained only if it was asked for, or for the driver, which all else needs.
---@param findings xrun.Finding[]
---@param required table<string, string>
---@return string
return function(findings, required)
  local lines = {}
  for _, found in ipairs(findings) do
    local status = required[found.name] and found.status ~= "ok" and "fail" or found.status
    add_wrapped(lines, ("%-4s  %s"):format(LABELS[status], found.name), found.summary)
    if found.why and (status ~= "absent" or found.name == "driver") then
      add_wrapped(lines, "", "cause: " .. found.why)
      add_wrapped(lines, "", "remedy: " .. found.remedy)
    end
    for _, detail in ipairs(found.details or {}) do
      add_wrapped(lines, "", detail)
    end
  end
  return table.concat(lines, "\n")
end
