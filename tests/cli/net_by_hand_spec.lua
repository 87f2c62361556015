local ffi = require "ffi"
local network = require "tests.cli.support.network"
local shell = require "tests.cli.support.shell"
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

local TCP = shell.build_dir .. "/lib/libnccl-net-tcp.so"

local function is_mapped(path)
  return shell.read("/proc/self/maps"):find(path:match "[^/]*$", 1, true) ~= nil
end

describe("xr.net.open", function()
  local net, listener, sender, receiver
  before_each(function()
    net = xr.net.open(TCP)
    listener = net:listen()
    sender, receiver = net:connect(listener.handle), listener:accept()
  end)
  after_each(function()
    net:close()
  end)

  it("describes the network", function()
    assert.same({ "TCP", 12, TCP, "127.0.0.1" }, { net.name, net.abi, net.path, net.devices[1].name })
    assert.matches("^network TCP %(ABI v12, .*%): 127.0.0.1$", tostring(net))
    assert.is_true(net:loopback().bandwidth_gb_per_s > 0)
  end)

  it("sends and receives, with both ends in one script", function()
    local source, target = sender:register(16):write "one\0two", receiver:register "1K"
    local receive = receiver:recv(target, { offset = 2 })
    assert.is_nil(receive:test())
    assert.equal(7, sender:send(source, { bytes = 7 }):wait())
    assert.equal(7, receive:wait())
    assert.equal(7, receive:test())
    assert.equal("\0\0one\0two\0", target:read { bytes = 10 })
  end)

  it("moves more than the sockets hold, from the caller's memory", function()
    local count = 2 ^ 21
    local from, to = ffi.new("int[?]", count), ffi.new("int[?]", count)
    from[count - 1] = 42
    local send = sender:send(sender:register { pointer = from, bytes = 4 * count })
    receiver:recv(receiver:register { pointer = to, bytes = 4 * count }):wait()
    assert.same({ 4 * count, 42 }, { send:wait(), to[count - 1] })
  end)

  it("refuses misuse and stays usable", function()
    local source, target = sender:register(8), receiver:register(8)
    t.raises("argument", "one-way", sender.recv, sender, source)
    t.raises("argument", "another connection", sender.send, sender, target)
    t.raises("argument", "from 0 to 4", sender.send, sender, source, { offset = 4, bytes = 5 })
    t.raises("argument", "from 0 to 8", source.write, source, "nine bytes")
    t.raises("argument", "128 bytes", net.connect, net, "short")
    t.raises("argument", "no device 1", net.listen, net, 1)
    t.raises("argument", "no option", xr.net.open, TCP, { timout = 1 })
    local on_gpu = { pointer = 4096, bytes = 8, gpu = true }
    t.raises("unsupported", "GPU memory", sender.register, sender, on_gpu)
    local receive = receiver:recv(target)
    t.raises("argument", "in use", target.close, target)
    sender:send(source)
    assert.equal(8, receive:wait())
    target:close()
    t.raises("closed", "region", target.read, target)
  end)

  it("reports a receive that is too small, and a peer that has gone", function()
    sender:send(sender:register(9))
    local receive = receiver:recv(receiver:register(8))
    t.raises("backend", "Message too long", receive.wait, receive)

    local leaver, stayer = net:connect(listener.handle), listener:accept()
    local target = stayer:register(8)
    leaver:close()
    t.raises("backend", "reset by peer", function()
      stayer:recv(target):wait()
    end)
  end)

  it("times out when nobody connects", function()
    local impatient = xr.net.open(TCP, { timeout = 0.05 })
    local waiting = impatient:listen():accept()
    t.raises("timeout", "accept did not complete", waiting.register, waiting, 8)
    impatient:close()
  end)

  it("closes everything with the network, and unloads the plugin", function()
    local target = receiver:register(8)
    local receive = receiver:recv(target)
    assert.is_true(is_mapped(TCP))
    net:close()
    assert.is_false(is_mapped(TCP))
    t.raises("closed", "network", net.listen, net)
    t.raises("closed", "listener", listener.accept, listener)
    t.raises("closed", "connection", sender.register, sender, 8)
    t.raises("closed", "request", receive.wait, receive)
    receiver:close()
  end)

  it("closes with a scope", function()
    local inner = xr.scope(xr.net.open, TCP)
    t.raises("closed", "network", inner.listen, inner)
  end)
end)

describe("xr.net in a script", function()
  it("opens NCCL's choice, a plugin, or a network by its name", function()
    local script = [[
      local open = require("xrun").net.open
      local socket = open "socket"
      print(open().name, open("tcp-v7").abi, open("RELUCTANT").name, socket.devices[1].name)
      print(select(2, pcall(open, "absent")).kind, select(2, pcall(socket.listen, socket)).kind)
    ]]
    local result = network.xrun({ "-n", 1, "-e", script }, { NCCL_NET_PLUGIN = "init_fails,tcp,reluctant" })
    assert.equal("TCP\t7\treluctant\tlo\nfile\tunsupported\n", result.stdout)
  end)

  it("passes tensors round a ring of ranks", function()
    local script = [[
      local xr = require "xrun"
      local world, net = xr.world(), xr.net.open "tcp"
      local listener = net:listen()
      local sender = net:connect(world:share(listener.handle)[(world.rank + 1) % world.size + 1])
      local receiver = listener:accept()
      local mine, theirs = xr.tensor("i32", 1000):fill(world.rank), xr.tensor("i32", 1000):fill(-1)
      local send = sender:send(sender:register(mine))
      receiver:recv(receiver:register(theirs)):wait()
      send:wait()
      local got = world:share(theirs:totable()[1000])
      if world.rank == 0 then print(table.concat(got, " ")) end
    ]]
    local result = network.xrun { "-n", 3, "-e", script }
    assert.equal("2 0 1\n", result.stdout, result.stderr)
  end)
end)
