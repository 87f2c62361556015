local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local it = t.scoped(it)
local world = xr.world()
local rank, size = world.rank, world.size

describe("a workspace", function()
  it("has the size that was asked for, and agrees with `fits` to the byte", function()
    local workspace = world:workspace { size = "1.5M" }
    assert.equal(1.5 * 2 ^ 20, workspace.bytes)
    assert.is_true(workspace:fits(workspace.bytes - 1) and workspace:fits "1536K")
    assert.is_false(workspace:fits(workspace.bytes + 1))
    assert.is_false(workspace:fits "3GiB" or workspace:fits(2 ^ 32 + 1))
    assert.equal(workspace.bytes, workspace:tensor("u8", workspace.bytes).bytes)
    t.raises("argument", "needs 1572865 bytes", workspace.tensor, workspace, "u8", workspace.bytes + 1)
  end)

  it("lets each rank address the others' bytes", function()
    local workspace = world:workspace { size = 4096 }
    local mine = workspace:tensor("i32", size):fill(-1)
    assert.equal(mine:ptr(), workspace:peer(rank))
    xr.sync()
    world:barrier()
    for peer = 0, size - 1 do
      xr.wrap(workspace:peer(peer), "i32", size):view(rank, 1):fill(100 * peer + rank)
    end
    xr.sync()
    world:barrier()
    t.holds(
      mine,
      t.list(size, function(writer)
        return 100 * rank + writer
      end)
    )
    t.raises("argument", "the rank", workspace.peer, workspace, size)
  end)

  it("gives tensors that collectives take", function()
    local x = world:workspace({ size = 4096 }):tensor("f32", { 4, 256 })
    t.holds(world:all_reduce(x:fill(rank + 1)), t.triangle(size))
  end)

  it("uses multicast on all ranks or on none, and says why", function()
    local automatic, off = world:workspace { size = "2M" }, world:workspace { size = "2M", multicast = "off" }
    t.agree(world, { automatic.mode, automatic.why })
    assert.same({ "peer", nil }, { off.mode, off:multicast() })
    assert.is_string(off.why)
    assert.matches("workspace of world: 2 MiB, peer mode (" .. off.why, tostring(off), 1, true)
    if automatic.mode == "multicast" then
      assert.is_not_nil(automatic:multicast())
      assert.equal("multicast", world:workspace({ size = "2M", multicast = "require" }).mode)
    else
      local before = t.allocated_bytes()
      assert.is_nil(automatic:multicast())
      t.raises("unsupported", "multicast", world.workspace, world, { size = "2M", multicast = "require" })
      assert.equal(before, t.allocated_bytes())
      t.works(world)
    end
  end)

  it("is the same default each time, and outlives scopes", function()
    local default = xr.scope(world.workspace, world)
    assert.equal(xr.size(os.getenv "XRUN_WORKSPACE_SIZE" or "128M"), default.bytes)
    assert.equal(default, world:workspace { multicast = "auto" })
    assert.not_equal(default, world:workspace { size = 4096 })
    assert.equal(default, world:workspace())
    if default.mode ~= "multicast" then
      t.raises("unsupported", default.why, world.workspace, world, { multicast = "require" })
    end
    default:close()
    local chosen = world:workspace { size = 4096, default = true }
    assert.equal(chosen, world:workspace())
  end)

  it("takes its tensors and graphs with it when it closes, and frees its memory", function()
    local before = t.allocated_bytes()
    local workspace = world:workspace { size = "4M" }
    local x = workspace:tensor("f32", 4)
    local graph = xr.graph(x.fill, x, 1)
    workspace:tensor("f32", 4):close()
    t.holds(x:fill(2), 2)
    workspace:close()
    workspace:close()
    t.raises("closed", "closed", x.totable, x)
    t.raises("closed", "closed", graph.launch, graph)
    t.raises("closed", "closed", workspace.tensor, workspace, "f32", 1)
    t.raises("closed", "closed", workspace.multicast, workspace)
    t.raises("closed", "closed", world.gemm_allreduce, world, { workspace = workspace })
    graph:close()
    assert.equal(before, t.allocated_bytes())
  end)

  it("refuses bad arguments", function()
    t.raises("argument", "at least 1", world.workspace, world, { size = 0 })
    t.raises("argument", "the size", world.workspace, world, { size = -1 })
    t.raises("argument", "use auto, off or require", world.workspace, world, { multicast = true })
    t.raises("memory", "", world.workspace, world, { size = "64T" })
    t.works(world)
  end)
end)
