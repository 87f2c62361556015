-- The little UTF-8 handling that tables, JSON and SVG need. LuaJIT has no utf8 library.

local utf8 = {}

local REPLACEMENT = "\239\191\189"

-- The well-formed multi-byte sequences of RFC 3629.
local SEQUENCES = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

---@param run string a byte outside ASCII and the continuation bytes after it
---@return string
local function repair_run(run)
  for _, pattern in ipairs(SEQUENCES) do
    local sequence = run:match(pattern)
    if sequence then
      return sequence .. REPLACEMENT:rep(#run - #sequence)
    end
  end
  return REPLACEMENT
end

---Replaces whatever is not well-formed UTF-8 with U+FFFD.
---@param text string
---@return string
function utf8.repair(text)
  return (text:gsub("[\128-\255][\128-\191]*", repair_run))
end

---@param text string
---@return integer # the number of code points
function utf8.length(text)
  return #text:gsub("[\128-\191]", "")
end

---Text as editors, shells and web pages save it, made plain: no byte-order mark, no no-break spaces, and
---lines that end in "\n". Of UTF-16, which PowerShell writes, the ASCII is kept.
---@param text string
---@return string
function utf8.from_saved(text)
  if text:find "^\255\254" or text:find "^\254\255" then
    local is_little_endian = text:byte() == 255
    text = text:sub(3):gsub("(.)(.)", function(first, second)
      local low, high = is_little_endian and first or second, is_little_endian and second or first
      return high == "\0" and low < "\128" and low or "?"
    end)
  end
  return (text:gsub("^\239\187\191", ""):gsub("\194\160", " "):gsub("\r+\n?", "\n"))
end

return utf8
