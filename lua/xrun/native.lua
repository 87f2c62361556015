-- The FFI namespace of libxrun, with the public headers declared. Loading it makes no context.
local ffi = require "ffi"

local SONAME = "libxrun.so.0"

-- A test runner may load this module once per file, but a struct can be declared only once.
if not pcall(ffi.sizeof, "xrun_error") then
  ffi.cdef((require "xrun.declarations"))
end

---@return boolean
local function is_linked_in()
  return (pcall(function()
    return ffi.C.xrun_version
  end))
end

---Where the library may be, in the order to try.
---@return string[]
local function candidates()
  local chosen = os.getenv "XRUN_LIBRARY"
  if chosen and chosen ~= "" then
    return { chosen }
  end
  local here = debug.getinfo(1, "S").source:match "^@(.*/)" or "./"
  local prefix = here .. "../../../../" -- of PREFIX/share/lua/5.1/xrun/
  return { here .. SONAME, prefix .. "lib/" .. SONAME, prefix .. "lib64/" .. SONAME, SONAME }
end

---@return any
local function load_library()
  local failures = {}
  for _, path in ipairs(candidates()) do
    local loaded, result = pcall(ffi.load, path)
    if loaded then
      return result
    end
    failures[#failures + 1] = tostring(result)
  end
  error("cannot load libxrun; set XRUN_LIBRARY to its path:\n  " .. table.concat(failures, "\n  "), 0)
end

---@type any
local native = is_linked_in() and ffi.C or load_library()
return native
