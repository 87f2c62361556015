local cluster = require "tests.cli.support.cluster"
local shell = require "tests.cli.support.shell"
local tables = require "tests.cli.support.tables"

local FAKE = shell.build_dir .. "/tests/fake_gpus/libfake_gpus.so"

describe("the launcher with GPUs", function()
  if not shell.exists(FAKE) then
    pending("needs a build with XRUN_TESTS")
    return
  end

  local folder = shell.scratch_folder()

  local function with(changes)
    local env = {
      XRUN_BACKEND = false,
      XRUN_MPS = false,
      CUDA_MPS_PIPE_DIRECTORY = false,
      CUDA_MPS_LOG_DIRECTORY = false,
      CUDA_VISIBLE_DEVICES = false,
      CUDA_DEVICE_MAX_CONNECTIONS = false,
      LD_PRELOAD = FAKE,
      ASAN_OPTIONS = "verify_asan_link_order=0:detect_leaks=0",
      PATH = shell.source_dir .. "/tests/fixtures/fake_gpus:" .. os.getenv("PATH"),
      FAKE_GPUS = "1",
      FAKE_MPS_LOG = folder .. "/log",
    }
    return { env = tables.merge(env, changes) }
  end

  local function run(ranks, chunk, changes)
    return shell.xrun({ "-n", ranks, "-e", chunk }, with(changes))
  end

  local function printing(variable)
    return ("print(os.getenv '%s')"):format(variable)
  end

  local function log()
    return shell.read(folder .. "/log")
  end

  local function daemon_is_gone()
    local pid, private = log():match("^start (%d+) (%S+)/pipe")
    return not shell.is_running(pid) and not shell.exists(private)
  end

  before_each(function()
    shell.write(folder .. "/log", "")
  end)

  it("starts one rank per GPU, without MPS", function()
    local chunk = "print(require('xrun.host').options.backend)"
    local result = shell.xrun({ "-e", chunk }, with { FAKE_GPUS = "3" })
    assert.same({ status = 0, stdout = ("cuda\n"):rep(3), stderr = "" }, result)
    assert.equal("", log())
  end)

  it("binds each rank to its GPU, unless told not to", function()
    local chunk = "print(require('xrun.host').rank, os.getenv 'FAKE_BOUND_TO')"
    local lines = shell.sorted_lines(run(3, chunk, { FAKE_GPUS = "2" }).stdout)
    assert.same({ "0\tffff:00:00.0", "1\tffff:01:00.0", "2\tffff:00:00.0" }, lines)
    assert.equal("0\tnil\n", shell.xrun({ "--bind", "none", "-e", chunk }, with()).stdout)
  end)

  it("does not kill a rank whose teardown outlasts Ctrl-C's two seconds", function()
    local chunk = [[
      local ffi = require "ffi"
      ffi.cdef "int __cxa_atexit(void *, const void *, void *); int puts(char *); int sleep(int);"
      done = "torn down"
      ffi.C.__cxa_atexit(ffi.C.puts, done, nil)
      ffi.C.__cxa_atexit(ffi.C.sleep, ffi.cast("void *", 3), nil)
      jit.off() print "up" while true do end]]
    local job = shell.start({ "-e", chunk }, with())
    job:await("stdout", "up")
    shell.kill("INT", job.pid)
    local result = job:wait()
    assert.same({ 130, "up\ntorn down\n" }, { result.status, result.stdout })
  end)

  it("starts two host ranks where there is no GPU", function()
    assert.equal("host\nhost\n", shell.xrun({ "-e", "print(xr.backend())" }, with { FAKE_GPUS = "0" }).stdout)
  end)

  it("does not fall back to the CPU when the driver is broken", function()
    local result = run(2, "print(1)", { FAKE_GPUS = "crash" })
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("driver crashed.*%-%-backend host", result.stderr)
  end)

  it("serves ranks that share a GPU from a private daemon, and removes it", function()
    local result = run(2, printing "CUDA_MPS_PIPE_DIRECTORY")
    local pipes, mode = log():match("^start %d+ (%S+) (%d+)")
    assert.same({ status = 0, stdout = (pipes .. "\n"):rep(2), stderr = "" }, result)
    assert.equal("700", mode)
    assert.matches("\nquit\n$", log())
    assert.is_true(daemon_is_gone())
  end)

  it("starts one daemon for each node under srun, and binds by the rank within the node", function()
    local chunk = "print(os.getenv 'FAKE_BOUND_TO', os.getenv 'CUDA_MPS_PIPE_DIRECTORY')"
    local result = cluster.srun({ 0, 1, 1, 1 }, { "-e", chunk }, with { FAKE_GPUS = "2" })
    local pipes = log():match("^start %d+ (%S+)")
    local expected = "ffff:00:00.0\tnil\nffff:00:00.0\t%s\nffff:01:00.0\t%s\nffff:00:00.0\t%s\n"
    assert.same({ expected:format(pipes, pipes, pipes), "" }, { result.stdout, result.stderr })
    shell.wait_for("the daemon to go", daemon_is_gone)
  end)

  it("does not make a rank wait for a daemon that waits for the rank", function()
    assert.same({ 0, 0 }, cluster.srun({ 0, 0 }, { "-e", "" }, with { FAKE_MPS = "deaf" }).statuses)
    assert.is_false(daemon_is_gone())
    shell.wait_for("the daemon to go", daemon_is_gone)
  end)

  it("keeps the daemon's socket paths short", function()
    local long = folder .. "/" .. ("x"):rep(100)
    shell.run { "mkdir", long }
    local printed = run(2, printing "CUDA_MPS_PIPE_DIRECTORY", { TMPDIR = long }).stdout
    assert.matches("^/%S+/pipe%S*\n/%S+\n$", printed)
    assert.is_true(#printed < 2 * 80)
  end)

  it("sets a default for the hardware queues, and no thread percentage", function()
    local queues = printing "CUDA_DEVICE_MAX_CONNECTIONS"
    assert.equal("8\n8\n", run(2, queues).stdout)
    assert.equal("3\n3\n", run(2, queues, { CUDA_DEVICE_MAX_CONNECTIONS = "3" }).stdout)
    assert.equal("nil\nnil\n", run(2, printing "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").stdout)
  end)

  it("gives GPU ordinals to the daemon alone, since it renumbers them", function()
    assert.equal("nil\nnil\n", run(2, printing "CUDA_VISIBLE_DEVICES", { CUDA_VISIBLE_DEVICES = "5" }).stdout)
    assert.matches("visible=5", log())
  end)

  it("leaves the user's daemon and refusal alone", function()
    local pipes = printing "CUDA_MPS_PIPE_DIRECTORY"
    assert.equal("/mine\n/mine\n", run(2, pipes, { CUDA_MPS_PIPE_DIRECTORY = "/mine" }).stdout)
    assert.same({ status = 0, stdout = "nil\nnil\n", stderr = "" }, run(2, pipes, { XRUN_MPS = "0" }))
    assert.equal("", log())
  end)

  for reason, changes in pairs {
    ["-d failed"] = { FAKE_MPS = "refuses" },
    ["driver crashed"] = { FAKE_GPUS_UNDER_MPS = "crash" },
  } do
    it("goes on time-sliced, with one warning, after: " .. reason, function()
      local result = run(2, printing "CUDA_MPS_PIPE_DIRECTORY", changes)
      assert.same({ 0, "nil\nnil\n" }, { result.status, result.stdout })
      assert.equal(1, shell.count(result.stderr, "time-sliced"))
      assert.equal(1, shell.count(result.stderr, reason))
    end)
  end

  it("removes the daemon after a failed script", function()
    assert.equal(1, run(2, "error 'no'").status)
    assert.is_true(daemon_is_gone())
  end)

  it("removes a daemon that does not quit", function()
    assert.equal(0, run(2, "", { FAKE_MPS = "deaf" }).status)
    assert.is_true(daemon_is_gone())
  end)

  for name, sign in pairs { launcher = 1, ["process group"] = -1 } do
    it("removes the daemon when the " .. name .. " is killed", function()
      local job = shell.start({ "-n", 2, "-e", "print 'up' while true do end" }, with())
      job:await("stdout", "up\nup\n")
      assert.is_false(daemon_is_gone())
      shell.kill("KILL", sign * job.pid)
      job:wait()
      shell.wait_for("the daemon to go", daemon_is_gone)
      assert.matches("\nquit\n$", log())
    end)
  end
end)
