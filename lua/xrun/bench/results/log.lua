-- Reads nccl-tests' text logs, of any release, with launcher prefixes and other programs' output mixed in.
-- A row is found by its size, count and type. Its cells are told apart by their number and form, since the
-- heading may be missing and some releases leave the redop or the root blank. A row with blank cells is laid
-- against a whole row of its table.
local catalog = require "xrun.bench.catalog"
local check = require "xrun.check"

local MAX_LINE_BYTES = 1024
local MAX_CELLS = 17
local BLANK_HALF = 30

local REDOPS = check.keys { "sum", "prod", "max", "min", "avg", "mulsum", "none" }

-- NCCL 1 called the first two "char" and "int".
local TYPES = { char = "int8", int = "int32" }
for _, name in pairs(catalog.type_names) do
  TYPES[name] = name
end

-- The cells in each half of a row: time, algbw, busbw and the error, which may be blank; under -I four more.
local HALVES = { { 4, 4 }, { 8, 8 }, { 4, 3 }, { 3, 4 }, { 3, 3 }, { 4 } }

---A row whose cells have not been told apart yet.
---@class xrun.bench.RawRow
---@field row xrun.bench.Row
---@field cells string[]
---@field ends integer[] where each cell on its first line ends, counted from the end of the type
---@field line integer
---@field prefix string
---@field gap boolean whether there is room for a blank half

---@class xrun.bench.LogReader
---@field results xrun.bench.Results
---@field benchmark string?
---@field iterations integer?
---@field ranks integer?
---@field hosts table<string, true> the names that start NCCL's own lines
---@field microseconds number in the time column's unit
---@field is_cpu_time boolean?
---@field counts_wrong boolean?
---@field full_cells integer in a whole row, after the root
---@field first_group string?
---@field raw_rows xrun.bench.RawRow[] since the latest heading

---@param word string
---@return number?
local function to_number(word)
  if word:find "^%-?inf$" or word:find "^%-?nan$" then
    return math.huge
  end
  return word:find "^%-?%d[%d.e+-]*$" and tonumber(word) or nil
end

---@param word string
---@return boolean
local function is_cell(word)
  return word == "N/A" or to_number(word) ~= nil
end

---A time or a rate has decimals unless it fills its column, which tells it from a root or an error count.
---@param word string
---@return boolean
local function is_measure(word)
  return to_number(word) ~= nil and (#word >= 5 or not word:find "^%-?%d+$")
end

---@param reader xrun.bench.LogReader
---@param cells string[]
---@param first integer
---@param count integer
---@return xrun.bench.Result?
local function read_half(reader, cells, first, count)
  local time, check_cell = to_number(cells[first]), count > 3 and cells[first + 3] or "N/A"
  if not (time and time >= 0 and time < math.huge) or check_cell:find "^%d+%.%d+$" then
    return nil
  end
  local us = time * reader.microseconds
  local spread = count == 8 and reader.iterations and to_number(cells[first + 7])
  return {
    us = us,
    error_us = spread and spread < math.huge and us * spread / 100 / math.sqrt(reader.iterations) or nil,
    -- Before #wrong, this column held the largest difference, which need not be 0.
    wrong = reader.counts_wrong and to_number(check_cell) or nil,
    alg_bw = to_number(cells[first + 1]),
    bus_bw = to_number(cells[first + 2]),
  }
end

---@param reader xrun.bench.LogReader
---@param raw xrun.bench.RawRow
---@param roots integer 1 if the first cell is the root
---@param halves integer[]
---@return boolean fits whether the row has this layout; then it is filled in
local function try_layout(reader, raw, roots, halves)
  local row, cells, results, at = raw.row, raw.cells, {}, roots + 1
  if #cells ~= roots + halves[1] + (halves[2] or 0) or roots == 1 and not cells[1]:find "^%-?%d+$" then
    return false
  end
  -- In a row with gaps, or one that was cut, a root or an error count must not pass for a time.
  local is_whole = halves[1] == halves[2] and halves[1] > 3
  for i, count in ipairs(halves) do
    local has_rates = is_measure(cells[at + 1]) and is_measure(cells[at + 2])
    local has_time = is_whole or is_measure(cells[at])
    results[i] = has_time and has_rates and read_half(reader, cells, at, count) or nil
    if not results[i] then
      return false
    end
    at = at + count
  end
  row.root = roots == 1 and tonumber(cells[1]) or nil
  if raw.gap and not halves[2] then
    row.in_place = results[1]
  else
    row.out_of_place, row.in_place = results[1], results[2]
  end
  return true
end

---@param reader xrun.bench.LogReader
---@param raw xrun.bench.RawRow
---@return boolean fits false if the cells do not form a row
local function read_by_form(reader, raw)
  for _, halves in ipairs(HALVES) do
    if try_layout(reader, raw, 0, halves) or try_layout(reader, raw, 1, halves) then
      return true
    end
  end
  return false
end

---@param reader xrun.bench.LogReader
---@param raw xrun.bench.RawRow
---@param columns integer[] the `ends` of a whole row
---@return boolean fits whether the row has blanks, a time, and each cell in a column; then it is filled in
local function read_by_column(reader, raw, columns)
  local cells, placed = {}, 0
  for i, stop in ipairs(columns) do
    local is_filled = raw.ends[placed + 1] == stop
    placed = placed + (is_filled and 1 or 0)
    cells[i] = is_filled and raw.cells[placed] or "N/A"
  end
  if placed < #raw.cells or placed == #columns then
    return false
  end
  local row, roots, count = raw.row, #columns % 2, math.floor(#columns / 2)
  row.root = roots == 1 and tonumber(cells[1]:match "^%-?%d+$") or nil
  row.out_of_place = read_half(reader, cells, roots + 1, count)
  row.in_place = read_half(reader, cells, roots + 1 + count, count)
  return (row.out_of_place or row.in_place) ~= nil
end

---@param reader xrun.bench.LogReader
---@return integer[] columns the `ends` of the table's first whole row; empty if it has none
local function find_columns(reader)
  local columns, half = {}, reader.full_cells / 2
  for _, raw in ipairs(reader.raw_rows) do
    local is_wider = #raw.ends == #raw.cells and #raw.ends > #columns
    if is_wider and try_layout(reader, raw, #raw.cells % 2, { half, half }) then
      columns = raw.ends
    end
  end
  return columns
end

---A blank redop or root would keep a row from its match, so it takes the value that all the others have.
---@param raw_rows xrun.bench.RawRow[]
---@param key string
local function fill_blanks(raw_rows, key)
  local common
  for _, raw in ipairs(raw_rows) do
    common = common or raw.row[key]
    if raw.row[key] and raw.row[key] ~= common then
      return
    end
  end
  for _, raw in ipairs(raw_rows) do
    raw.row[key] = common
  end
end

---@param reader xrun.bench.LogReader
local function close_table(reader)
  local results, columns = reader.results, find_columns(reader)
  for _, raw in ipairs(reader.raw_rows) do
    if read_by_column(reader, raw, columns) or read_by_form(reader, raw) then
      results.rows[#results.rows + 1] = raw.row
    else
      results.unreadable[#results.unreadable + 1] = raw.line
    end
  end
  fill_blanks(reader.raw_rows, "redop")
  fill_blanks(reader.raw_rows, "root")
  reader.raw_rows = {}
end

---Cuts off what NCCL has logged, which may start in the middle of a row, right after a cell.
---@param line string
---@param hosts table<string, true>
---@return string
local function without_nccl_text(line, hosts)
  local stop = line:find ":%d+:%d+ %[%d+%] "
  if not stop then
    return line
  end
  local start = stop - #line:sub(1, stop - 1):reverse():match "^%S*"
  local glued = line:sub(start, stop - 1)
  for length = 0, #glued do
    if hosts[glued:sub(length + 1)] then
      return line:sub(1, start + length - 1)
    end
  end
  hosts[glued] = start == 1 or nil
  return line:sub(1, start - 1) .. (glued:match "^N/A" or glued:match "^%-?[%d.]+" or "")
end

---@param line string
---@return string[] words
---@return integer[] starts
local function split(line)
  local words, starts = {}, {}
  for start, word in line:gmatch "()(%S+)" do
    words[#words + 1], starts[#words + 1] = word, start
  end
  return words, starts
end

---@param line string
---@param stop integer
---@return string shape of the text before `stop`, the same for every line that a launcher has prefixed
local function prefix_of(line, stop)
  return (line:sub(1, stop - 1):gsub("%d+", "0"):gsub("%s+", ""))
end

---@param reader xrun.bench.LogReader
---@param line string
---@param number integer
---@return boolean started
local function start_row(reader, line, number)
  local words, starts = split(line)
  for at = 3, #words do
    -- A wide size can touch the launcher's prefix.
    local prefix, size = words[at - 2]:match "^(.*[]:>|])(%d+)$"
    size = size or words[at - 2]:match "^%d+$"
    if TYPES[words[at]] and size and #size < 17 and words[at - 1]:find "^%d+$" then
      local row =
        { size = tonumber(size), type = TYPES[words[at]], benchmark = reader.benchmark, ranks = reader.ranks }
      row.redop, row.is_cpu_time = REDOPS[words[at + 1]] and words[at + 1] or nil, reader.is_cpu_time
      local cells, ends, next_word = {}, {}, row.redop and at + 2 or at + 1
      while words[next_word] and is_cell(words[next_word]) and #cells <= MAX_CELLS do
        ends[#ends + 1] = starts[next_word] + #words[next_word] - starts[at] - #words[at]
        cells[#cells + 1], next_word = words[next_word], next_word + 1
      end
      reader.raw_rows[#reader.raw_rows + 1] = {
        row = row,
        cells = cells,
        ends = ends,
        line = number,
        prefix = prefix_of(line, starts[at - 2] + #(prefix or "")),
        gap = line:find((" "):rep(BLANK_HALF) .. "%S", starts[at]) ~= nil,
      }
      return true
    end
  end
  return false
end

---Takes the rest of a row that a logged line has broken in two.
---@param open xrun.bench.RawRow
---@param line string
local function continue_row(open, line)
  local words, starts = split((line:gsub("%d%d%d%d%-%d%d%-%d%d %d%d:%d%d:%d%d%s*$", "")))
  local first = #words + 1
  while first > 1 and is_cell(words[first - 1]) do
    first = first - 1
  end
  local prefix = starts[first] and prefix_of(line, starts[first])
  if #words - first >= 3 and (prefix == "" or prefix == open.prefix) then
    for i = first, #words do
      open.cells[#open.cells + 1] = words[i]
    end
  end
end

---@alias xrun.bench.HeadingReader fun(reader: xrun.bench.LogReader, line: string, captured: string)

---@type { [1]: string, [2]: xrun.bench.HeadingReader }[]
local HEADINGS = {
  {
    "Collective test starting: (%S+)",
    function(reader, _, program)
      local collective = catalog.find(program)
      reader.benchmark = collective and collective.name
    end,
  },
  {
    "warmup iters: %d+ iters: ([1-9]%d*)",
    function(reader, _, iterations)
      reader.iterations = tonumber(iterations)
    end,
  },
  {
    "# Using devices",
    function(reader)
      reader.ranks, reader.first_group = nil, nil
    end,
  },
  {
    "#%s+Rank%s+%d+ .*on%s+(%S+) device",
    function(reader, line, host)
      local group = line:match "Group%s+(%d+)" or ""
      reader.first_group, reader.hosts[host] = reader.first_group or group, true
      reader.ranks = (reader.ranks or 0) + (group == reader.first_group and 1 or 0)
    end,
  },
  {
    "algbw%s+busbw",
    function(reader, line)
      -- The first releases headed the size "bytes", and gave times in milliseconds.
      reader.microseconds = line:find "bytes%s+N%s+type" and 1000 or 1
      reader.is_cpu_time, reader.counts_wrong = line:find "cputime" ~= nil, line:find "#wrong" ~= nil
      reader.full_cells = line:find "i_min" and 16 or 8
    end,
  },
  { "Out of bounds values", function() end },
}

---@param reader xrun.bench.LogReader
---@param line string
---@return boolean is_heading
local function read_heading(reader, line)
  for _, heading in ipairs(HEADINGS) do
    local captured = line:match(heading[1])
    if captured then
      close_table(reader)
      heading[2](reader, line, captured)
      return true
    end
  end
  return false
end

---@param text string with plain line ends
---@return xrun.bench.Results
return function(text)
  local results = { rows = {}, unreadable = {}, unit = "line" }
  local reader = { results = results, hosts = {}, microseconds = 1, full_cells = 8, raw_rows = {} }
  local number = 0
  for raw in (text .. "\n"):gmatch "([^\n]*)\n" do
    number = number + 1
    local line = without_nccl_text(raw:sub(1, MAX_LINE_BYTES):gsub("\27%[[%d;]*%a", ""), reader.hosts)
    local is_taken = read_heading(reader, line) or start_row(reader, line, number)
    local last = reader.raw_rows[#reader.raw_rows]
    if not is_taken and last and #last.cells < reader.full_cells then
      continue_row(last, line)
    end
  end
  close_table(reader)
  return results
end
