-- The file of `xrun test -o junit -Xoutput FILE`. busted would overwrite anything and ignore a failure, so it
-- writes a draft, which is then copied under the rule of other outputs.
local files = require "xrun.util.files"
local host = require "xrun.cli.host"
local refuse = require("xrun.cli.message").refuse

local junit = {}

local MAX_BYTES = 2 ^ 30

---@type xrun.OutputKind
local REPORT = {
  name = "a JUnit report",
  recognize = function(head)
    return head:find "^%s*<testsuites%s"
  end,
}

---What --trace may replace is checked when the trace is opened.
---@type xrun.OutputKind
local TRACE = {
  name = "a trace",
  recognize = function()
    return true
  end,
}

---@param settings table busted's parsed arguments
---@return string? path absolute, since specs may change the folder
function junit.path(settings)
  local path = require "pl.path"
  local is_junit = settings.output == "junit" or settings.output == "busted.outputHandlers.junit"
  local name = is_junit and settings.Xoutput[1]
  return name and path.join(path.abspath(settings.directory), name) or nil
end

---@param path string
function junit.reserve(path)
  local trace = { path = host.options.trace, kind = TRACE }
  local ok, problem = files.can_write { trace, { path = path, kind = REPORT } }
  if not ok then
    refuse(2, "test: %s", problem)
  end
end

---@param settings table busted's parsed arguments, which are changed to name the draft
---@param path string
---@return fun(): boolean?, string? publish to call after the run; it returns as `files.write` does
function junit.divert(settings, path)
  local folder, problem = host.temporary_folder()
  if not folder then
    refuse(1, "test: cannot write %s: %s", path, problem)
  end
  local draft = folder .. "/junit.xml"
  settings.Xoutput[1] = draft
  return function()
    local text = files.read(draft, MAX_BYTES)
    if not (text and text:find "</testsuites>%s*$") then
      return nil, ("cannot write %s: busted has left no whole report in %s"):format(path, folder)
    end
    return files.write(path, REPORT, text)
  end
end

return junit
