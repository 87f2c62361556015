-- Gets the ranks back to a working world after a failed spec or a cancelled chunk. A reset closes the
-- script's windows and takes seconds on a GPU, so it is the last resort.
local communicator = require "xrun.communicator"
local host = require "xrun.cli.host"
local link = require "xrun.cli.link"
local ranks = require "xrun.util.ranks"
local runtime = require "xrun.runtime"

local recovery = {}

-- All ranks are known to be there, so any longer wait means that their calls no longer match.
local PROBE_SECONDS = 2

--- Making the world is collective, so this looks whether it is there first.
---@return xrun.Communicator?
local function existing_world()
  for _, resource in ipairs(host.has_context() and communicator.resources(0) or {}) do
    if resource.name == "world" then
      return communicator.world()
    end
  end
  return nil
end

---@return boolean
function recovery.has_failed()
  local readable, failure = pcall(function()
    local world = existing_world()
    return world and world:failure()
  end)
  return readable and failure ~= nil
end

--- What must be equal on all ranks for their next collective calls to match.
---@param world xrun.Communicator?
---@return string
local function symmetric_state(world)
  local parts = {}
  for _, resource in ipairs(world and world:resources() or {}) do
    if resource.kind == "window" or resource.kind == "workspace" then
      parts[#parts + 1] = tostring(resource)
    end
  end
  return world and tostring(world:pool()) .. table.concat(parts, ",") or "no world"
end

---@param world xrun.Communicator?
---@return boolean
local function probe(world)
  if not world then
    return true
  end
  local timeout = runtime.set_timeout(PROBE_SECONDS)
  local works = pcall(world.barrier, world) and pcall(runtime.sync)
  runtime.set_timeout(timeout)
  return works
end

---@param condition boolean
---@return boolean
local function holds_everywhere(condition)
  return #ranks.group(link.all_gather(condition), tostring) == 1 and condition
end

---@param interrupted boolean?
---@return boolean
local function is_usable(interrupted)
  local readable, state = pcall(function()
    return symmetric_state(existing_world())
  end)
  return holds_everywhere(readable and not interrupted and not recovery.has_failed())
    and #ranks.group(link.all_gather(state), tostring) == 1
    and holds_everywhere(probe(existing_world()))
end

--- Scripts keep the world in a variable. The old object stays closed, and so does all that it owned, but
--- its methods now go to the current world, and so does a kernel that is given it.
local FORWARDER = {
  _current = communicator.world,
  __index = function(_, name)
    local value = name:sub(1, 1) ~= "_" and communicator.world()[name] or nil
    if type(value) ~= "function" then
      return value
    end
    return function(_, ...)
      return value(communicator.world(), ...)
    end
  end,
  __tostring = function()
    return tostring(communicator.world())
  end,
}

--- Collective over the link.
---@param interrupted boolean? whether this rank has interrupted the job
---@return xrun.Resource[]? closed what a reset has closed; nil if the world still works
function recovery.restore(interrupted)
  if is_usable(interrupted) then
    return nil
  end
  local found, old = pcall(existing_world)
  local listed, closed = pcall(found and old and old.resources or error, old)
  communicator.reset()
  if found and old then
    setmetatable(old, FORWARDER)
  end
  return listed and closed or {}
end

return recovery
