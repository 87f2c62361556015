-- The default report of `xrun test`, and the counts that end a report in any format.
local report = {}

local stdout = io.stdout

---@class xrun.cli.Tally
---@field passed integer
---@field failed integer specs, and blocks or files that failed outside any spec
---@field skipped integer

local COUNTED_AS = { success = "passed", pending = "skipped", failure = "failed", error = "failed" }

---@param busted table
---@param channel string[]
---@param listener function
local function listen(busted, channel, listener)
  busted.subscribe(channel, function(...)
    listener(...)
    return nil, true
  end)
end

---@param busted table
---@return xrun.cli.Tally
function report.count(busted)
  local tally = { passed = 0, failed = 0, skipped = 0 }
  listen(busted, { "test", "end" }, function(_, _, status)
    tally[COUNTED_AS[status]] = tally[COUNTED_AS[status]] + 1
  end)
  for _, status in ipairs { "failure", "error" } do
    listen(busted, { status }, function(element)
      tally.failed = tally.failed + (element.descriptor == "it" and 0 or 1)
    end)
  end
  return tally
end

---@param tally xrun.cli.Tally
---@return string
function report.summary(tally)
  return ("%d passed, %d failed, %d skipped"):format(tally.passed, tally.failed, tally.skipped)
end

---@param heading string
---@param details string?
local function print_entry(heading, details)
  stdout:write(heading, details and ("\n" .. details):gsub("%s+$", ""):gsub("\n", "\n    ") or "", "\n")
end

--- Prints each failure as it happens, so that a crash later on loses nothing, and a line for each file.
---@param busted table
---@param options { verbose: boolean?, suppressPending: boolean? }
function report.subscribe(busted, options)
  local full_name = require("busted.outputHandlers.base")().getFullName
  local in_file = report.count(busted)

  local function on_failure(element, parent, message, trace)
    local seed = parent and parent.randomseed and (" (--seed %d)"):format(parent.randomseed) or ""
    local name = (element.name or element.descriptor) and full_name(element) or "to find specs"
    local traceback = options.verbose and trace and trace.traceback or ""
    print_entry("FAILED " .. name .. seed, tostring(message) .. traceback)
  end
  listen(busted, { "failure" }, on_failure)
  listen(busted, { "error" }, on_failure)
  listen(busted, { "file", "start" }, function()
    in_file.passed, in_file.failed, in_file.skipped = 0, 0, 0
  end)
  listen(busted, { "file", "end" }, function(file)
    local verdict, count = in_file.failed > 0 and "FAIL" or "ok", in_file.passed + in_file.failed
    local skipped = in_file.skipped > 0 and (", %d skipped"):format(in_file.skipped) or ""
    print_entry(("%-4s %s (%d run%s, %.2f s)"):format(verdict, file.name, count, skipped, file.duration))
  end)
  if options.verbose then
    listen(busted, { "test", "start" }, function(element)
      print_entry("  " .. full_name(element))
    end)
  end
  if options.verbose and not options.suppressPending then
    listen(busted, { "pending" }, function(_, _, message)
      print_entry("    skipped on " .. tostring(message))
    end)
  end
end

return report
