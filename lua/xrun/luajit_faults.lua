-- Works around the faults of Debian 12's x86-64 LuaJIT.
local jit = require "jit"

if jit.version == "LuaJIT 2.1.0-beta3" and jit.arch == "x64" then
  -- It may fuse a load into an instruction that runs after the memory has changed. Compiled code then takes
  -- one result of `buffer.decode` for another, such as the ranks' values in `comm:share`.
  jit.opt.start "-fuse"

  -- It can crash in a compiled `next` or `pairs`. The xrun program repairs that, and has its modules
  -- preloaded. A stock interpreter loads them from files, which stay uncompiled.
  local from_file = package.loaders[2]
  table.insert(package.loaders, 2, function(name)
    local chunk = name:find "^xrun%." and from_file(name)
    if type(chunk) == "function" then
      jit.off(chunk, true)
      return chunk
    end
  end)
end
