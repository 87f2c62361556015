-- Reads the prompt's input on rank 0, from a line editor or a pipe, until it is a whole chunk.
local complete = require "xrun.cli.repl.complete"
local ending = require "xrun.cli.ending"
local host = require "xrun.cli.host"
local decode = require("xrun.util.text").decode

local input = {}

---@class xrun.cli.Request
---@field code string?
---@field chosen table<integer, true> the ranks that are to run it
---@field count integer
---@field first integer

---@class xrun.cli.Reader
---@field interactive boolean
---@field has_editor boolean
---@field environment table
---@field next_line (fun(): string?)? once the first has been read
local Reader = {}
Reader.__index = Reader

local stdin, stderr = io.stdin, io.stderr

local LEAVING = { exit = true, quit = true }

---@return string?
local function history_path()
  local chosen, home = os.getenv("XRUN_HISTORY"), os.getenv("HOME")
  if chosen then
    return chosen ~= "" and chosen or nil
  end
  return home and home .. "/.xrun_history"
end

---@param environment table where completion looks for names
---@return xrun.cli.Reader
function input.open(environment)
  local interactive = host.is_terminal(0)
  local has_editor = interactive and host.is_terminal(1) and host.open_editor(history_path())
  host.at_prompt(interactive)
  return setmetatable(
    { interactive = interactive, has_editor = has_editor, environment = environment },
    Reader
  )
end

--- Someone at a terminal has seen the error. Piped input is a script, and its status must show it.
function Reader:note_failure()
  if not self.interactive then
    host.blemish()
  end
end

--- Lines are read as they come, but UTF-16, with its zero bytes, can only be decoded whole.
---@return string? line
function Reader:read_stdin()
  if not self.next_line then
    local bytes = {}
    repeat -- as reading a line would stop at a zero
      local byte = stdin:read(1)
      bytes[#bytes + 1] = byte
    until byte == nil or byte == "\n"
    local head = table.concat(bytes)
    local text, problem = decode(head:find("%z") and head .. stdin:read "*a" or head)
    if not text then
      ending.exit(2, "cannot read stdin: " .. problem)
    end
    self.next_line = assert(text):gsub("[^\n]$", "%0\n"):gmatch "(.-)\n"
  end
  return self.next_line() or stdin:read "*l"
end

---@param prompt string
---@return string? line nil at the end of the input
---@return boolean? cancelled
function Reader:read_line(prompt)
  host.at_prompt(self.interactive)
  local outcome = ending.protect(function()
    if self.has_editor then
      return host.edit_line(prompt, function(before)
        return complete(before, self.environment)
      end)
    elseif self.interactive then
      stderr:write(prompt)
    end
    return self:read_stdin()
  end)
  if host.stopping() then
    ending.exit(1, nil, true)
  end
  local line = outcome.ok and not outcome.cancelled and outcome.value or nil
  if self.interactive and not line then
    stderr:write("\n")
  end
  return line and (line:gsub("\r$", "")), outcome.cancelled
end

---@param list string such as "2" or "0,2-3"
---@return xrun.cli.Request? request without its code
local function choose_ranks(list)
  local request = { chosen = {}, count = 0, first = host.size }
  for part in (list .. ","):gmatch("(.-),") do
    local from = tonumber(part:match("^%d+$") or part:match("^(%d+)%-%d+$"))
    local to = tonumber(part:match("%d+$"))
    if not (from and to and from <= to and to < host.size) then
      return nil
    end
    for rank = from, to do
      request.count = request.count + (request.chosen[rank] and 0 or 1)
      request.chosen[rank], request.first = true, math.min(request.first, rank)
    end
  end
  return request
end

--- Drops a leading `local`, or the names would be gone by the next line. Those without a value get nil.
---@param text string
---@return string
local function to_global(text)
  local rest = text:match("^%s*local%s+(.*)")
  if not rest or loadstring(rest) then
    return rest or text
  end
  local after, further = nil, rest:match("^[%w_]*()")
  while further do
    after, further = further, rest:match("^%s*,%s*[%w_]+()", further)
  end
  return ("%s = nil %s"):format(rest:sub(1, after - 1), rest:sub(after))
end

--- An expression is made to return its values.
---@param text string
---@return string? code
---@return string? problem
---@return boolean? incomplete
local function to_code(text)
  local problem, incomplete
  local as_global = to_global(text)
  for _, code in ipairs { "return " .. text:gsub("^%s*=", ""), as_global, text } do
    local chunk
    chunk, problem = loadstring(code, "=stdin")
    if chunk and not (code == as_global and code ~= text and incomplete) then
      return code
    end
    incomplete = incomplete
      or (code ~= as_global or code == text) and tostring(problem):match("'<eof>'$") ~= nil
  end
  return nil, problem, incomplete
end

---@param text string the first line
---@return string? code nil if there is nothing to run
function Reader:read_chunk(text)
  local code, problem, incomplete = to_code(text)
  while incomplete do
    local line, cancelled = self:read_line("...   ")
    if cancelled then
      return nil
    elseif not line then
      break
    end
    text = text .. "\n" .. line
    code, problem, incomplete = to_code(text)
  end
  if not code then
    stderr:write("syntax error: ", (tostring(problem):gsub("^stdin:1: ", "")), "\n")
    self:note_failure()
  end
  return code
end

---@param line string
---@return xrun.cli.Request?
function Reader:read_request(line)
  local list, text = line:match("^%s*@(%S*)%s*(.*)$")
  local request = choose_ranks(list or ("0-%d"):format(host.size - 1))
  if not request then
    stderr:write(("'@%s' does not name ranks from 0 to %d; write @0 or @0,2-3\n"):format(list, host.size - 1))
    self:note_failure()
    return nil
  end
  text = text or line
  request.code = text:match("%S") and self:read_chunk(text:match("^%s*help%s*$") and "help()" or text)
  return request.code and request or nil
end

---@return xrun.cli.Request? request nil at the end of the input
function Reader:read()
  while true do
    local line, cancelled = self:read_line("xrun> ")
    local word = line and line:match("^%s*(%a+)%s*$")
    if not (line or cancelled) or LEAVING[word] and rawget(_G, word) == nil then
      return nil
    end
    local request = line and self:read_request(line)
    if request then
      return request
    end
  end
end

return input
