local network = require "tests.cli.support.network"
local shell = require "tests.cli.support.shell"

local column = network.column

local function probe(args, env)
  return network.json("net", args, env)
end

local function requires(what, plugin, env)
  return network.xrun({ "net", "--plugin", plugin, "--require", what }, env)
end

describe("xrun net", function()
  it("lists plugins, then IB, then Socket, and selects the first that works", function()
    local report, result = probe { "--plugin", "absent,tcp" }
    assert.equal(0, result.status)
    assert.equal(1, report.version)
    assert.equal("TCP", report.selected)
    assert.same({ "absent", "TCP", "IB", "Socket" }, column(report.candidates, "name"))
    assert.same({ false, 12, false, false }, column(report.candidates, "abi"))
    assert.same({ "disabled", "enabled", "disabled", "untried" }, column(report.candidates, "state"))
    local device = report.candidates[2].devices[1]
    assert.equal("127.0.0.1", device.name)
    assert.is_true(device.loopback.latency_us > 0 and device.loopback.bandwidth_gb_per_s > 0)
    assert.matches('"abi":null', result.stdout, 1, true)
  end)

  it("does not blame the library path for a file that is no library", function()
    local result = shell.xrun({ "net", "--plugin", "/dev/null" }, { env = { NCCL_SOCKET_IFNAME = "lo" } })
    assert.matches("not_found.*cannot load /dev/null.*remedy: name a shared library", result.stdout)
  end)

  -- The plugin, its verdict, words from the cause, and whether NCCL would fail instead of falling back.
  for _, case in ipairs {
    { "absent", "not_found", "no libnccl-net-absent.so" },
    { "v4", "no_symbol", "exports ABI v4" },
    { "libm.so.6", "no_symbol", "exports no ncclNetPlugin_vN" },
    { "init_fails", "init_failed", "init returned ncclSystemError: no provider was found" },
    { "no_devices", "no_devices", "0 devices" },
    { "bad_offload", "bad_device_version", "device 0 has offload type 1, version 6" },
    { "bad_second_offload", "bad_device_version", "device 1 has", true },
    { "corrupts", "transfer_failed", "wrong data at byte 100000", true },
    { "truncates", "transfer_failed", "4099 bytes were sent, but 4098 arrived", true },
    { "refuses_receive", "transfer_failed", "irecv returned ncclSystemError: the queue pair", true },
    { "no_send", "transfer_failed", "does not implement isend", true },
    { "crashes_loading", "crashed", "signal 6 (Aborted) while loading", true },
    { "crashes", "crashed", "signal 11 (Segmentation fault) while initialising", true },
    { "exits", "crashed", "exited with status 0 while initialising", true },
    { "hangs", "timed_out", "0.5 s while initialising", true },
    { "never_connects", "timed_out", "127.0.0.1", true },
    { "never_completes", "timed_out", "127.0.0.1", true },
  } do
    local plugin, verdict, cause, nccl_fails = unpack(case)
    it(("gives the plugin %s the verdict %s"):format(plugin, verdict), function()
      local timeout = verdict == "timed_out" and 0.5 or 30
      local report, result = probe { "--plugin", plugin, "--timeout", timeout, "--require", "socket" }
      local candidate = report.candidates[1]
      assert.equal(verdict, candidate.verdict)
      assert.matches(cause, candidate.why, 1, true)
      assert.is_string(candidate.remedy)
      assert.equal("Socket", report.selected)
      assert.equal(nccl_fails and plugin or "Socket", report.nccl.network)
      assert.equal(nccl_fails and 1 or 0, result.status)
    end)
  end

  it("works with a plugin of each ABI, and says which the loaded NCCL would pick", function()
    local plugins = "tcp-v12,tcp-v11,tcp-v10,tcp-v9,tcp-v8,tcp-v7,tcp-v6,tcp"
    local report = probe { "--plugin", plugins, "--nccl", network.nccl(22803) }
    assert.same({ 12, 11, 10, 9, 8, 7, 6, 12, false, false }, column(report.candidates, "abi"))
    assert.same({ false, 11, 10, 9, 8, 7, 6, 11, false, false }, column(report.candidates, "nccl_abi"))
    for index = 1, 8 do
      assert.equal("ok", report.candidates[index].verdict)
      assert.equal(index == 1, report.candidates[index].nccl_rejects)
    end
    assert.same({ "2.28.3", 1 }, { report.nccl.version, report.nccl.candidate })
  end)

  it("fails the gate when NCCL would drop to Socket", function()
    assert.equal(0, requires("tCp", "tcp-v12").status)
    local rejected = requires("tcp", "tcp-v12", { XRUN_NCCL = network.nccl(22803) })
    assert.equal(1, rejected.status)
    assert.matches("NCCL 2.28.3 would reject it", rejected.stdout, 1, true)
    assert.equal("xrun: net: tcp is required, but NCCL would use Socket\n", rejected.stderr)
    assert.equal(1, requires("init_fails", "init_fails").status)
    assert.equal(1, requires("tcp,gdr", "tcp").status)
  end)

  it("answers without an NCCL", function()
    local report = probe({ "--plugin", "tcp" }, { XRUN_NCCL = "/no/such/libnccl.so.2" })
    assert.matches("No such file", report.nccl.why)
    assert.same({ "TCP", false }, { report.nccl.network, report.candidates[1].nccl_rejects })
  end)

  it("takes NCCL_NET_PLUGIN, and NCCL_NET in any case", function()
    local env = { NCCL_NET_PLUGIN = "tcp,reluctant", NCCL_NET = "RELUCTANT" }
    local report = probe({}, env)
    assert.same({ "reluctant", "reluctant" }, { report.selected, report.nccl.network })
    assert.same({ "IB", "Socket" }, column(probe({}, { NCCL_NET_PLUGIN = "None" }).candidates, "name"))

    env.NCCL_NET = "missing"
    assert.is_nil(probe({}, env).selected)
    assert.matches("would find no network", network.xrun({ "net" }, env).stdout)
  end)

  it("compares NCCL_NET with the name that a plugin has before its init", function()
    assert.equal("renamed", probe({ "--plugin", "renames" }, { NCCL_NET = "renames" }).selected)
    assert.is_nil(probe({ "--plugin", "renames" }, { NCCL_NET = "renamed" }).selected)
  end)

  it("keeps what a plugin prints out of the JSON's way", function()
    local report, result = probe { "--plugin", "noisy" }
    assert.equal("ok", report.candidates[1].verdict)
    assert.matches('chatter "19999"', report.candidates[1].log, 1, true)
    assert.equal("", result.stderr)
  end)

  it("shows a CollNet and every property", function()
    local candidate = probe({ "--plugin", "witness-v12" }).candidates[1]
    assert.same({ name = "WitnessColl", abi = 12, device_count = 2 }, candidate.collnet)
    local device = candidate.devices[2]
    assert.same({ "0xfedcba9876543210", 2 ^ 40 }, { device.guid, device.max_p2p_bytes })
    assert.same({ host = true, gpu = true, dma_buf = true }, device.memory)
  end)

  it("prints causes, devices and a conclusion", function()
    local text = network.xrun({ "net", "--plugin", "init_fails,tcp", "--abi", 12, "--verbose" }).stdout
    assert.matches("cause: init returned ncclSystemError", text, 1, true)
    assert.matches("0  127%.0%.0%.1  10 Gb/s  host .* us .* GB/s", text)
    assert.matches("| NET/TCP : Using 127.0.0.1", text, 1, true)
    assert.matches("NCCL 2%.30%.7 %b() would use TCP%.\nGDR off", text)
  end)

  it("refuses bad usage", function()
    for _, args in ipairs { { "--abi", 5 }, { "--timeout", "soon" }, { "--require", "," }, { "--jsn" } } do
      assert.equal(2, network.xrun({ "net", unpack(args) }).status)
    end
    assert.matches("is not a folder", network.xrun({ "net", "--sysroot", "/no/such" }).stderr)
  end)
end)
