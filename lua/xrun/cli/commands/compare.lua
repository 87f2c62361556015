-- xrun compare: two benchmark results, row by row.
local new_parser = require "xrun.cli.parser"

---@param text string
---@return number? fraction
---@return string? problem
local function to_tolerance(text)
  local digits, sign = text:match "^%s*([%d.]+)%s*(%%?)%s*$"
  local percent = tonumber(digits)
  if not percent then
    return nil, ("--max-regress takes a percentage such as 5%%, not '%s'"):format(text)
  elseif sign == "" and percent > 0 and percent < 1 then
    return nil, ("--max-regress %s is ambiguous: write %g%% or %s%%"):format(digits, 100 * percent, digits)
  end
  return percent / 100
end

---@param args string[]
---@return { old: string, new: string, json: boolean?, max_regress: number }
local function parse(args)
  local parser = new_parser(
    "xrun compare",
    "Compares two results of xrun bench or nccl-tests, each as JSON or as a text log.",
    "The status is 1 if a row is slower than --max-regress and the noise of its samples allow, or is wrong."
  )
  parser:argument("old", "The baseline."):argname "OLD"
  parser:argument("new", "The results to judge. Either may be - for standard input."):argname "NEW"
  parser:flag("--json", "Print JSON.")
  parser:option("--max-regress", "The slowdown to allow.", "5%"):argname("PERCENT"):convert(to_tolerance)
  return parser:parse(args)
end

---@param format string
---@param ... any
local function say(format, ...)
  io.stderr:write("xrun: ", format:format(...), "\n")
end

---@param path string
---@return xrun.bench.Results
local function load_results(path)
  local results = require("xrun.bench.results.read").file(path == "-" and "/dev/stdin" or path)
  local skipped = results.unreadable
  if skipped[1] then
    say("%s: left out %d unreadable row(s), the first at %s %d", path, #skipped, results.unit, skipped[1])
  end
  return results
end

---Names what differs between the runs without keeping their rows apart.
---@param pair xrun.bench.Pair
local function warn_of_differences(pair)
  local old, new = pair.old, pair.new
  for _, key in ipairs { "ranks", "redop", "root" } do
    if old[key] and new[key] and old[key] ~= new[key] then
      say("the runs differ in %s: %s and %s", key, old[key], new[key])
    end
  end
  if (old.is_cpu_time or false) ~= (new.is_cpu_time or false) then
    say "only one of the runs reports CPU time (-C 1)"
  end
end

---@param args string[]
---@return integer status
local function main(args)
  local options, report = parse(args), require "xrun.bench.results.report"
  local old, new = load_results(options.old), load_results(options.new)
  local result = require("xrun.bench.results.comparison").compare(old.rows, new.rows, options.max_regress)
  if #result.pairs == 0 then
    say("no rows match by %s", table.concat(result.keys, ", "))
    say("%s has %s", options.old, report.list_rows(result.only_old, result.keys))
    say("%s has %s", options.new, report.list_rows(result.only_new, result.keys))
    return 2
  end
  warn_of_differences(result.pairs[1])
  local comparing = { old = old, new = new, tolerance = options.max_regress, result = result }
  print(options.json and report.json(comparing) or report.text(comparing))
  return result.regressions > 0 and 1 or 0
end

return { summary = "Compare two benchmark results, and fail on a regression", on_ranks = false, main = main }
