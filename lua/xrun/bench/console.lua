-- A benchmark's output: result lines from rank 0 alone, and a progress line while a terminal is watching.
local files = require "xrun.util.files"

---@class xrun.bench.Console
---@field speaks boolean
---@field shows_progress boolean
---@field has_progress boolean whether a progress line is on the screen
local Console = {}
Console.__index = Console

local ERASE_LINE = "\r\27[K"
local BAR_WIDTH = 20

function Console:clear()
  if self.has_progress then
    io.stderr:write(ERASE_LINE)
    self.has_progress = false
  end
end

---@param text string? nil prints nothing
function Console:line(text)
  if self.speaks and text then
    self:clear()
    io.stdout:write(text, "\n")
    io.stdout:flush()
  end
end

---@param done integer steps that are finished
---@param total integer
---@param text string the step that starts now
function Console:progress(done, total, text)
  if self.shows_progress then
    local filled = math.floor(BAR_WIDTH * done / total)
    local bar = ("#"):rep(filled) .. ("."):rep(BAR_WIDTH - filled)
    io.stderr:write(("%s[%s] %d/%d %s"):format(ERASE_LINE, bar, done + 1, total, text))
    self.has_progress = true
  end
end

---@param speaks boolean false on the ranks that print nothing
---@return xrun.bench.Console
return function(speaks)
  local shows_progress = speaks and files.is_terminal(io.stderr) and os.getenv "TERM" ~= "dumb"
  return setmetatable({ speaks = speaks, shows_progress = shows_progress, has_progress = false }, Console)
end
