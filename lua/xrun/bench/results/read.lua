-- Reads a result file of either kind, told apart by its contents.
local errors = require "xrun.errors"
local files = require "xrun.util.files"
local read_document = require "xrun.bench.results.document"
local read_log = require "xrun.bench.results.log"
local utf8 = require "xrun.util.utf8"

---One half of a row.
---@class xrun.bench.Result
---@field us number
---@field error_us number? the standard error of `us`, where the file has samples
---@field wrong number?
---@field alg_bw number? as the file gives it
---@field bus_bw number?

---What a file does not say is nil.
---@class xrun.bench.Row
---@field size integer?
---@field type string?
---@field shape string? of a GEMM
---@field benchmark string?
---@field redop string?
---@field root integer?
---@field variant string?
---@field ranks integer?
---@field is_cpu_time boolean?
---@field out_of_place xrun.bench.Result?
---@field in_place xrun.bench.Result?

---@class xrun.bench.Results
---@field rows xrun.bench.Row[]
---@field unreadable integer[] the rows that were left out, by number
---@field unit "line"|"result" what those numbers count

local read = {}

local MAX_FILE_BYTES = 2 ^ 26

---@param text string
---@return string? document without the comment lines or the Markdown fence that it was pasted with
local function find_json(text)
  local start = 1
  repeat
    local stop = select(2, text:find("^%s*[#/`][^\n]*", start))
    start = stop and stop + 1 or start
  until not stop
  if text:find('^%s*{%s*["}]', start) or text:find("^%s*%[%s*[]{[]", start) then
    return text:sub(start, (text:find("\n```", start, true)))
  end
  return nil
end

---@param text string
---@param results xrun.bench.Results
---@return string
local function explain_no_rows(text, results)
  if results.unreadable[1] then
    return ("no row is readable; the first is %s %d"):format(results.unit, results.unreadable[1])
  elseif text:find "%S" then
    return "it has no result rows: expected the JSON or the text table of xrun bench or nccl-tests"
  end
  return "it is empty"
end

---@param text string
---@return xrun.bench.Results? results with at least one row
---@return string? problem
function read.text(text)
  if text:find "^\31\139" then
    return nil, "it is compressed: unpack it with gunzip"
  end
  text = utf8.from_saved(text)
  local document = find_json(text)
  local results, problem = (document and read_document or read_log)(document or text)
  if results and #results.rows == 0 then
    return nil, explain_no_rows(text, results)
  end
  return results, problem
end

---@param path string
---@return xrun.bench.Results results or else a `file` error
function read.file(path)
  local text, problem = files.read(path, MAX_FILE_BYTES)
  if not text then
    errors.raise("file", "%s", problem)
  end
  local results, cause = read.text(text --[[@as string]])
  if not results then
    errors.raise("file", "cannot read %s: %s", path, cause)
  end
  return results --[[@as xrun.bench.Results]]
end

return read
