-- help(topic) at the prompt: the parts of the manual, which the build embeds, that describe a name.
local spelling = require "xrun.spelling"

---@type { name: string, text: string }[]
local manual = require "xrun.cli.repl.manual"

local TEXT_WIDTH = 96
local MOST_ENTRIES = 8

local OVERVIEW = [[
Each line runs on every rank. Equal answers are merged, as in "[0-3] 10".
  world.rank                   an expression shows its values; `xr` and `world` are ready
  x = world:window("f32", 4)   names stay from line to line
  @2 x:totable()               on rank 2 alone (also @0,2-3), where collectives are refused
  help("all_reduce")           what the manual says; help(xr.tensor) and help(x) work too
  Tab completes. Ctrl-C cancels, even a stuck collective. Ctrl-D leaves.]]

---@class xrun.cli.Passage
---@field kind "heading"|"row"|"paragraph"
---@field title string the part that says what it is about
---@field text string
---@field page string

---@param text string
---@param indent string
---@return string
local function wrap(text, indent)
  local lines = {}
  for word in text:gmatch("%S+") do
    if lines[1] and #lines[#lines] + #word < TEXT_WIDTH then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = indent .. word
    end
  end
  return table.concat(lines, "\n")
end

---@param row string of a Markdown table
---@return string[]
local function cells_of(row)
  local cells = {}
  for cell in row:sub(2):gsub("\\|", "\0"):gmatch("%s*(.-)%s*|") do
    cells[#cells + 1] = cell:gsub("%z", "|")
  end
  return cells
end

---@param block string lines of Markdown up to an empty one
---@param page string
---@param passages xrun.cli.Passage[]
local function add_block(block, page, passages)
  if not block:match("^|") then
    local heading = block:match("^#+ ([^\n]*)")
    local kind = heading and "heading" or "paragraph"
    local is_prose = not block:find("```") and not ("\n" .. block):find("\n[- ] ")
    local text = heading or is_prose and wrap(block, "") or block
    passages[#passages + 1] = { kind = kind, title = heading or block, text = text, page = page }
    return
  end
  local header = cells_of(block:match("[^\n]*"))
  for row in block:gsub("^[^\n]*\n[^\n]*", ""):gmatch("[^\n]+") do
    local cells = cells_of(row)
    local lines = { cells[1] }
    for column = 2, #cells do
      local label = #cells > 2 and (header[column] or "") .. ": " or ""
      lines[#lines + 1] = cells[column] ~= "" and wrap(label .. cells[column], "  ") or nil
    end
    passages[#passages + 1] =
      { kind = "row", title = cells[1] or "", text = table.concat(lines, "\n"), page = page }
  end
end

--- The Lua reference comes first, and pages about C or the build are of no use at the prompt.
---@return xrun.cli.Passage[]
local function read_manual()
  local passages = {}
  for _, is_reference in ipairs { true, false } do
    for _, page in ipairs(manual) do
      if (page.name == "lua.md") == is_reference and page.text:find("xr[.:]") then
        for block in (page.text .. "\n\n"):gmatch("\n*(.-)\n\n") do
          add_block(block, page.name, passages)
        end
      end
    end
  end
  return passages
end

--- The names that a title defines: those in code, but not inside a call's brackets.
---@param title string
---@return table<string, true>
local function names_defined(title)
  local names = {}
  for code in title:gmatch("`([^`]+)`") do
    for name in code:gsub("%b()", " "):gsub("%b{}", " "):gmatch("([%a_][%w_]*)%f[^%w_.:]") do
      names[name] = true
    end
  end
  return names
end

---@param passages xrun.cli.Passage[]
---@param index integer of a heading
---@return string
local function section(passages, index)
  local texts = { passages[index].text }
  while passages[index + 1] and passages[index + 1].kind ~= "heading" do
    index = index + 1
    texts[#texts + 1] = (passages[index].kind == "row" and "" or "\n") .. passages[index].text
  end
  return table.concat(texts, "\n")
end

---@param passages xrun.cli.Passage[]
---@param matches fun(passage: xrun.cli.Passage): any
---@return string?
local function collect(passages, matches)
  local texts, page = {}, nil
  for index, passage in ipairs(passages) do
    if #texts < MOST_ENTRIES and passage.page == (page or passage.page) and matches(passage) then
      page = passage.page
      texts[#texts + 1] = passage.kind == "heading" and section(passages, index) or passage.text
    end
  end
  return page and ("%s\n(docs/%s)"):format(table.concat(texts, "\n"), page)
end

---@param passages xrun.cli.Passage[]
---@param name string
---@return string?
local function find_topic(passages, name)
  return collect(passages, function(passage)
    return passage.kind == "heading" and passage.title:lower():find(name:lower(), 1, true)
  end)
end

--- Tries ever looser matches: the call as it was asked for, the calls of a module of that name, any call of
--- that name, the prose on `xr.NAME`, a section, a mention.
---@param passages xrun.cli.Passage[]
---@param name string
---@param owner string? "nvfp4." in "xr.nvfp4.wrap"
---@return string?
local function find_call(passages, name, owner)
  local function signature(prefix)
    return collect(passages, function(passage)
      return passage.kind ~= "paragraph" and passage.title:find(prefix .. name .. "%s*[({]")
    end)
  end
  local function introduction(prefix)
    return collect(passages, function(passage)
      return passage.kind ~= "row" and (passage.title .. " "):find("^`?" .. prefix .. name .. "[ `(]")
    end)
  end
  local function members()
    return collect(passages, function(passage)
      return passage.kind ~= "paragraph" and passage.title:find("^`?xr%." .. name .. "%.")
    end)
  end
  local function mention(in_paragraph)
    return collect(passages, function(passage)
      local is_code = passage.text:match("^```")
      return (passage.kind == "paragraph") == in_paragraph
        and not is_code
        and names_defined(passage.title)[name]
    end)
  end
  local prefix = owner and owner:gsub("%p", "%%%0")
  return prefix and (signature(prefix) or introduction(prefix))
    or members()
    or signature("[.:]")
    or introduction("xr%.")
    or mention(false)
    or find_topic(passages, name)
    or mention(true)
end

--- The name that a value has in `xr`, in one of its modules, or in the class of a variable's value.
---@param value any
---@param environment table
---@return string?
local function name_of(value, environment)
  local owners, prefixes = { environment.xr, getmetatable(environment.world) }, { [environment.xr] = "xr." }
  for key, held in next, environment.xr do
    if type(held) == "table" then
      owners[#owners + 1], prefixes[held] = held, key .. "."
    end
  end
  for _, held in next, _G do
    owners[#owners + 1] = type(held) == "table" and (debug.getmetatable(held) or held) or nil
  end
  for _, owner in ipairs(owners) do
    for name, member in next, owner do
      if rawequal(member, value) and type(name) == "string" then
        return (prefixes[owner] or "") .. name
      end
    end
  end
  return nil
end

---@param passages xrun.cli.Passage[]
---@param name string
---@return string
local function apologise(passages, name)
  local known = {}
  for _, passage in ipairs(passages) do
    for defined in pairs(passage.kind == "row" and names_defined(passage.title) or {}) do
      known[#known + 1] = defined
    end
  end
  table.sort(known)
  local meant = spelling.nearest(name, known)
  return ("The manual has nothing on '%s'.%s"):format(
    name,
    meant and (" Did you mean '%s'?"):format(meant) or ""
  )
end

---@param topic any a name, a function or an object
---@param environment table the prompt's globals
---@return string
return function(topic, environment)
  if topic == nil or rawequal(topic, environment.xr) then
    return OVERVIEW
  end
  local passages = read_manual()
  local noun = type(topic) == "table" and rawget(debug.getmetatable(topic) or {}, "_noun")
  if noun then
    return find_topic(passages, noun:match("%S+$")) or apologise(passages, noun)
  end
  local path = type(topic) == "string" and topic or name_of(topic, environment) or ""
  local name = path:match("([%w_]+)[^%w_]*$")
  if not name then
    return ("The manual has nothing on this %s. Try help()."):format(type(topic))
  end
  local owner = path:match("([%w_]+[.:])[%w_]+[^%w_]*$")
  return find_call(passages, name, owner) or apologise(passages, name)
end
