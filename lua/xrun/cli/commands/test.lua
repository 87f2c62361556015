-- xrun test: busted's own runner on every rank, with one report.
local host = require "xrun.cli.host"
local message = require "xrun.cli.message"

local refuse = message.refuse

local PREFIX = host.executable:match("^(.*)/[^/]*/[^/]*$")
local OWN_REPORT = "xrun"
local DEFAULT_ROOTS = { "spec", "tests/spec", PREFIX .. "/share/xrun/tests/spec" }

---@type table? busted's parsed arguments
local settings
---@type string?
local junit_path

local function find_busted()
  local share, lib = PREFIX .. "/share/xrun/lua", PREFIX .. "/lib/xrun/lua"
  package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(share, share, package.path)
  package.cpath = ("%s/?.so;%s"):format(lib, package.cpath)
  local found, problem = pcall(require, "busted.runner")
  if not found then
    refuse(1, "test: busted is needed (on Debian: apt install lua-busted): %s", problem:match "[^\n]*")
  end
end

--- Checks the paths to run, and lets specs require what lies beside them, or `tests.*` from any folder.
---@param parsed table
local function settle_roots(parsed)
  local path = require "pl.path"
  local function locate(root)
    return path.abspath(path.join(parsed.directory, root))
  end
  if type(parsed.ROOT) == "string" then
    parsed.ROOT = { parsed.ROOT }
  end
  for _, root in ipairs(#parsed.ROOT == 1 and parsed.ROOT[1] == "spec" and DEFAULT_ROOTS or {}) do
    if path.isdir(locate(root)) then
      parsed.ROOT = { root }
      break
    end
  end
  for _, root in ipairs(parsed.ROOT) do
    local place = locate(root)
    if not path.exists(place) then
      refuse(2, "test: cannot read %s: No such file or directory", root)
    end
    local folder = path.isdir(place) and place or path.dirname(place)
    package.path = ("%s;%s/?.lua;%s/?.lua"):format(
      package.path,
      folder,
      folder:match("^(.*)/tests/") or folder
    )
  end
end

---@param parsed table
local function check_output(parsed)
  local name, path = parsed.output, parsed.lpath .. ";" .. package.path
  local is_own_file = name == OWN_REPORT or name:find("%.lua$") or package.searchpath(name, path)
  if not (is_own_file or package.searchpath("busted.outputHandlers." .. name, path)) then
    refuse(2, "test: unknown output '%s': use TAP, json, junit, gtest or a Lua module", name)
  end
end

---@param args string[]
---@return table
local function parse(args)
  find_busted()
  local cli = require "busted.modules.cli" { standalone = false, output = OWN_REPORT }
  cli:set_name("xrun test")
  local parsed, problem = cli:parse { "--ignore-lua", unpack(args) }
  local help = not parsed and problem:match("(Usage:.*); re%-run")
  if help then
    print(help)
    os.exit(0)
  elseif not parsed then
    problem = problem:gsub("^xrun test: error: ", ""):gsub("; re%-run.*", "")
    refuse(2, "test: %s\nTry 'xrun test --help'. xrun's own options, such as -n, go before 'test'.", problem)
  elseif parsed.version then
    print(require "busted.core"().version)
    os.exit(0)
  end
  settle_roots(parsed)
  check_output(parsed)
  return parsed
end

--- busted forgets the modules that a spec file loads, and xrun's must live as long as its context.
local function load_xrun()
  for name in pairs(package.preload) do
    if name:match("^xrun") and not name:match("^xrun%.cli") then
      require(name)
    end
  end
end

--- Makes every rank draw the same seeds for shuffling.
local function share_seeds()
  local utils = require "busted.utils"
  local seed = require("xrun.cli.link").broadcast((utils.urandom() or os.time()) % 2 ^ 30)
  function utils.urandom()
    seed = seed + 1
    return seed
  end
end

--- The runner builds its core object itself, and first shows it to the loader of output handlers.
---@param attach fun(busted: table, load_handler: function, options: table)
local function run_busted(attach)
  local load_handler = require "busted.modules.output_handler_loader"()
  package.loaded["busted.modules.output_handler_loader"] = function()
    return function(busted, output, options)
      options.defaultOutput = "plainTerminal"
      attach(busted, function()
        load_handler(busted, output, options)
      end, options)
    end
  end
  package.loaded["busted.modules.cli"] = function()
    return {
      set_name = function() end,
      parse = function()
        return settings
      end,
    }
  end
  require "busted.runner" { standalone = false }
end

---@param args string[]
---@return integer? ranks
local function choose_ranks(args)
  settings = parse(args)
  local junit = require "xrun.cli.test.junit"
  junit_path = junit.path(settings)
  if junit_path and not host.launcher then
    junit.reserve(junit_path)
  end
  load_xrun()
  return settings.list and not host.launcher and 1 or nil
end

---@return integer status
local function main()
  local ffi, report = require "ffi", require "xrun.cli.test.report"
  local lockstep = require "xrun.cli.test.lockstep"
  local own_report, typeof, tally = assert(settings).output == OWN_REPORT, ffi.typeof, nil
  require "busted.languages.en" -- else loaded by an output handler, which only rank 0 may have
  local junit, publish = require "xrun.cli.test.junit", nil
  if junit_path and host.rank == 0 then
    if host.launcher then -- other nodes need not have the folder, and only now is the rank known
      junit.reserve(junit_path)
    end
    publish = junit.divert(assert(settings), junit_path)
  end
  share_seeds()
  if assert(settings).list and host.rank ~= 0 then
    rawset(_G, "print", function() end) -- busted prints the list itself
  end
  local passed, failure = pcall(run_busted, function(busted, load_handler, options)
    lockstep.install(busted)
    require("xrun.cli.test.tensors").install()
    tally = report.count(busted)
    -- busted caches ffi.typeof by its first argument, which breaks parameterised types.
    busted.subscribe({ "suite", "start" }, function()
      rawset(ffi, "typeof", typeof)
      return nil, true
    end)
    if host.rank == 0 and own_report then
      report.subscribe(busted, options)
    elseif host.rank == 0 then
      load_handler()
    end
  end)
  -- busted ends a failed run with a nil error.
  if failure ~= nil then
    error(failure, 0)
  elseif host.rank ~= 0 then
    return 0
  elseif tally and not assert(settings).list then
    host.end_line();
    (own_report and io.stdout or io.stderr):write(report.summary(tally), "\n")
  end
  if publish then
    local written, problem = publish()
    if not written then
      message.say("test: %s", problem)
      passed = false
    end
  end
  return lockstep.exit_status or passed and 0 or 1
end

return {
  summary = "Run busted specs on every rank, with one merged report",
  on_ranks = true,
  ranks = choose_ranks,
  main = main,
}
