-- Real launchers, their variables, and two hosts in network namespaces.
local cluster = require "tests.cli.support.cluster"
local shell = require "tests.cli.support.shell"
local tables = require "tests.cli.support.tables"

local WHERE = "local all = world:share(world.node) if world.rank == 0 then print(table.concat(all)) end"
local KNOWN_LEAKS = shell.source_dir .. "/tests/cli/support/pmix_leaks.txt"
local ENV = {
  XRUN_BACKEND = "host",
  XRUN_LAUNCHER = false,
  LSAN_OPTIONS = "print_suppressions=0:suppressions=" .. KNOWN_LEAKS,
  OMPI_ALLOW_RUN_AS_ROOT = 1,
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1,
}

local function it_if(condition, name, body)
  (condition and it or pending)(name, body)
end

local has_mpirun = shell.run({ "mpirun", "--version" }).stdout:find "Open MPI"
local has_torchrun = shell.has "torchrun"

local function mpirun(...)
  return shell.run({ "mpirun", "--oversubscribe", ... }, { env = ENV })
end

describe("mpirun", function()
  it_if(has_mpirun, "starts one job, with its own count", function()
    assert.same({ status = 0, stdout = "000\n", stderr = "" }, mpirun("-n", 3, shell.executable, "-e", WHERE))
  end)

  it_if(has_mpirun, "gets the failing rank's status and message, after every rank's clean-ups", function()
    local code = [[world:on_close("say", function() os.execute "sleep 0.2" print "cleaned" end)
      world:barrier() if world.rank == 1 then os.exit(5) end world:barrier()]]
    local result = mpirun("-n", 3, shell.executable, "-e", code)
    assert.same({ 5, ("cleaned\n"):rep(3) }, { result.status, result.stdout })
    assert.same({ "xrun: rank 1 exited with status 5" }, { result.stderr:match "xrun: [^\n]*" })
  end)

  it_if(has_mpirun, "is not misled by the PyTorch variables of a container's hook", function()
    for size = 1, 2 do
      local env = { RANK = 0, WORLD_SIZE = size, LOCAL_RANK = 0, MASTER_ADDR = "127.0.0.1", MASTER_PORT = 1 }
      local argv = { "mpirun", "--oversubscribe", "-n", 3, shell.executable, "-e", WHERE }
      assert.equal("000\n", shell.run(argv, { env = tables.merge(ENV, env) }).stdout)
    end
  end)

  it_if(has_mpirun, "decides inside torchrun's worker, and yields to a torchrun inside it", function()
    local worker = { "env", "TORCHELASTIC_RUN_ID=none", "RANK=0", "WORLD_SIZE=1", "LOCAL_RANK=0" }
    local launch, xrun = { "mpirun", "--oversubscribe", "-n", 2 }, { shell.executable, "-e", WHERE }
    assert.equal("00\n", shell.run(tables.concat(worker, launch, xrun), { env = ENV }).stdout)
    local agent = { "sh", "-c", '"$@" MASTER_PORT=$$ "$0" -e "print(world.size)"; :' }
    local inner = tables.concat(launch, agent, { shell.executable }, worker)
    assert.equal("1\n1\n", shell.run(inner, { env = ENV }).stdout)
  end)

  it_if(has_mpirun, "is noticed behind a wrapper that clears the environment", function()
    local function cleared(count, variables)
      local script = ('env -i %s "$0" --backend host -n 3 -e "$1"; exit $?'):format(variables)
      return mpirun("-n", count, "sh", "-c", script, shell.executable, WHERE)
    end
    local result = cleared(2, "")
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("a wrapper has removed OMPI_COMM_WORLD_SIZE", result.stderr)
    assert.equal("000\n", cleared(1, "").stdout)
    assert.equal("000\n000\n", cleared(2, "XRUN_LAUNCHER=none").stdout)
  end)

  it_if(has_mpirun, "yields, with one process, to ranks that a script inside it starts", function()
    local loop =
      'for r in 0 1; do RANK=$r WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$$ "$@" & done; wait'
    assert.equal("00\n", mpirun("-n", 1, "sh", "-c", loop, "sh", shell.executable, "-e", WHERE).stdout)
  end)

  it_if(has_mpirun, "beats a launcher of one process when the ancestors are gone", function()
    local worker = { "env", "TORCHELASTIC_RUN_ID=none", "RANK=0", "WORLD_SIZE=1", "LOCAL_RANK=0" }
    local orphan = '(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec "$@") &'
    local launch = { "mpirun", "--oversubscribe", "-n", 2, "sh", "-c", 'sh -c "$0" sh "$@" | cat' }
    local argv = tables.concat(worker, launch, { orphan, shell.executable, "-e", WHERE })
    assert.equal("00\n", shell.run(argv, { env = ENV }).stdout)
  end)

  it_if(has_mpirun, "runs a benchmark", function()
    local result = mpirun("-n", 2, shell.executable, "bench", "all_reduce", "-b", 8, "-e", 8)
    assert.equal(0, result.status, result.stderr)
    assert.equal(1, shell.count(result.stdout, "Avg bus bandwidth"))
  end)
end)

describe("torchrun", function()
  it_if(has_torchrun, "starts one job on one node", function()
    local argv = { "torchrun", "--master-addr=127.0.0.1", "--master-port=" .. cluster.free_port() }
    argv = tables.concat(argv, { "--nproc-per-node=2", "--no-python", shell.executable, "-e", WHERE })
    local result = shell.run(argv, { env = ENV, timeout = 180 })
    assert.same({ 0, "00\n" }, { result.status, result.stdout }, result.stderr)
  end)
end)

describe("a launcher's variables", function()
  local function size_with(env, ...)
    env.XRUN_LAUNCHER = env.XRUN_LAUNCHER or false
    return shell.xrun(tables.concat({ ... }, { "-e", WHERE }), { env = env })
  end

  it("do not count when they describe a shell, or one process", function()
    assert.equal("000\n", size_with({ SLURM_PROCID = 0, SLURM_NTASKS = 8 }, "-n", 3).stdout)
    assert.equal("000\n", size_with({ SLURM_PROCID = 0, SLURM_STEP_NUM_TASKS = 1 }, "-n", 3).stdout)
    local hook = { RANK = 0, WORLD_SIZE = 1, LOCAL_RANK = 0, MASTER_ADDR = "127.0.0.1" }
    assert.equal("000\n", size_with(hook, "-n", 3).stdout)
    local batch = tables.merge(hook, { WORLD_SIZE = 8, SLURM_PROCID = 0, SLURM_NTASKS = 8 })
    assert.equal("000\n", size_with(batch, "-n", 3).stdout)
    assert.equal("000\n", size_with({ FLUX_TASK_RANK = 0, FLUX_JOB_SIZE = 1 }, "-n", 3).stdout)
    local cray = { SLURM_PROCID = 0, SLURM_STEP_NUM_TASKS = 1, PALS_RANKID = 0 }
    assert.equal("000\n", size_with(cray, "-n", 3).stdout)
    local inherited = { ENVIRONMENT = "BATCH", SLURM_PROCID = 0, SLURM_NTASKS = 1, SLURM_STEP_NUM_TASKS = 4 }
    assert.equal("000\n", size_with(inherited, "-n", 3).stdout)
  end)

  it("make one job of pods that have no LOCAL_RANK", function()
    local env = tables.merge(ENV, { WORLD_SIZE = 2, MASTER_ADDR = "127.0.0.1" })
    env.MASTER_PORT = cluster.free_port()
    local second = shell.start({ "-e", WHERE }, { env = tables.merge(env, { RANK = 1 }) })
    assert.equal("00\n", size_with(tables.merge(env, { RANK = 0 })).stdout)
    assert.same({ status = 0, stdout = "", stderr = "" }, second:wait())
  end)

  it("never let processes run apart in silence", function()
    for remedy, env in pairs {
      ["set MASTER_ADDR"] = { RANK = 1, WORLD_SIZE = 2 },
      ["PMI_FD"] = { PMI_RANK = 1, PMI_SIZE = 4, SLURM_PROCID = 0, SLURM_STEP_NUM_TASKS = 2 },
      ["-pmi-port"] = { PMI_ID = 0, PMI_PORT = "nowhere:1" },
      ["PMIX_ variables"] = { OMPI_COMM_WORLD_RANK = 0, OMPI_COMM_WORLD_SIZE = 2 },
      ["FLUX_TASK_RANK=0"] = { FLUX_TASK_RANK = 0, FLUX_JOB_SIZE = 2 },
      ["PALS_RANKID=1"] = { PALS_RANKID = 1 },
      ["MV2_COMM_WORLD_RANK=1"] = { MV2_COMM_WORLD_RANK = 1, MV2_COMM_WORLD_SIZE = 2, SLURM_PROCID = 0 },
      ["set RANK, WORLD_SIZE and MASTER_ADDR"] = { LOCAL_RANK = 1, WORLD_SIZE = 2 },
    } do
      local result = size_with(env)
      assert.same({ true, "" }, { result.status ~= 0, result.stdout })
      assert.matches(remedy, result.stderr, 1, true)
    end
  end)

  it("are refused if one of a rank and its count is empty, and not set if both are", function()
    for rank, size in pairs {
      RANK = "WORLD_SIZE",
      LOCAL_RANK = "WORLD_SIZE",
      PMI_RANK = "PMI_SIZE",
      SLURM_PROCID = "SLURM_STEP_NUM_TASKS",
      FLUX_TASK_RANK = "FLUX_JOB_SIZE",
    } do
      for _, values in ipairs { { "0", "" }, { "", "3" } } do
        local result = size_with { [rank] = values[1], [size] = values[2] }
        assert.same({ rank, 2, "" }, { rank, result.status, result.stdout })
        assert.matches(('%s is "%s" and %s is "%s"'):format(rank, values[1], size, values[2]), result.stderr)
      end
      assert.equal("00\n", size_with({ [rank] = "", [size] = "" }).stdout)
      assert.equal("00\n", size_with({ [rank] = "", [size] = 1 }).stdout)
    end
    assert.equal(2, size_with({ OMPI_COMM_WORLD_RANK = 1, OMPI_COMM_WORLD_SIZE = "" }).status)
    assert.equal("00\n", size_with({ RANK = "", WORLD_SIZE = "", LOCAL_RANK = 0 }).stdout)
    assert.equal("00\n", size_with({ RANK = 1, WORLD_SIZE = "", XRUN_LAUNCHER = "none" }).stdout)
  end)

  it("are checked", function()
    local result = size_with { SLURM_PROCID = 4, SLURM_STEP_NUM_TASKS = 4 }
    assert.equal(2, result.status)
    assert.matches('SLURM_PROCID must be a number from 0 to 3, not "4"', result.stderr)
    assert.matches("XRUN_LAUNCHER must be", size_with({ XRUN_LAUNCHER = "qsub" }).stderr)
  end)

  it("open no network port for one node", function()
    local port, release = cluster.take_port()
    finally(release)
    local code = [[world:barrier()
      local network = io.open("/proc/net/tcp"):read "*a" .. (io.popen "cat /proc/net/tcp6 2>&1"):read "*a"
      local lfs = require "lfs"
      for fd in lfs.dir "/proc/self/fd" do
        local inode = (lfs.symlinkattributes("/proc/self/fd/" .. fd, "target") or ""):match "socket:%[(%d+)"
        assert(not (inode and network:find(" " .. inode .. " ")), "a TCP socket is open")
      end]]
    local function errors(nodes, options)
      return cluster.srun(nodes, { "-e", code }, options).stderr
    end
    assert.equal("", errors({ 0, 0 }, { env = { XRUN_MASTER_PORT = port } }))
    assert.matches("a TCP socket is open", errors { 0, 1 })
  end)
end)

describe("two hosts", function()
  local folder = shell.scratch_folder()
  local hosts

  local function it_on_hosts(condition, name, body)
    it(name, function()
      hosts = condition and cluster.two_hosts()
      if not hosts then
        return pending "needs network namespaces, and its launcher"
      end
      finally(function()
        hosts:close()
      end)
      body()
    end)
  end

  it_on_hosts(true, "meet through srun's list of nodes", function()
    local result = cluster.step({ 0, 1, 0, 1 }, hosts):start({ "-e", WHERE }):wait()
    assert.same({ statuses = { 0, 0, 0, 0 }, stdout = "0101\n", stderr = "" }, result)
  end)

  local function start_pod(rank, env)
    local usual = tables.merge(ENV, { RANK = rank, WORLD_SIZE = 2, MASTER_ADDR = hosts.addresses[0] })
    env = tables.merge(usual, env)
    return shell.spawn(tables.concat(hosts:enter(rank), { shell.executable, "-e", WHERE }), { env = env })
  end

  it_on_hosts(true, "meet as pods, of which the first knows itself as localhost", function()
    local first = start_pod(0, { MASTER_ADDR = "localhost", KUBERNETES_SERVICE_HOST = "set" })
    assert.same({ 0, "01\n" }, { start_pod(1):wait().status, first:wait().stdout })
  end)

  it_on_hosts(true, "keep clear of the ports beside MASTER_PORT, and of another job's", function()
    local function listening_ports(count)
      return shell.wait_for(count .. " listeners", function()
        local ports = {}
        for port in shell.run(tables.concat(hosts:enter(0), { "ss", "-Hltn" })).stdout:gmatch ":(%d+) " do
          ports[#ports + 1] = tonumber(port)
        end
        table.sort(ports)
        return #ports == count and ports
      end)
    end
    local ours, theirs = { MASTER_PORT = 29500 }, { MASTER_PORT = 29501 }
    local trial = start_pod(0, ours)
    local port = listening_ports(1)[1]
    assert.is_true(port >= 20000 and port < 29000)
    shell.kill("KILL", trial.pid)
    trial:wait()

    theirs.XRUN_MASTER_PORT = port
    local hubs = { start_pod(0, theirs) }
    listening_ports(1)
    hubs[2] = start_pod(0, ours)
    assert.same({ port, port + 1 }, listening_ports(2))
    assert.same({ 0, "01\n" }, { start_pod(1, ours):wait().status, hubs[2]:wait().stdout })
    assert.same({ 0, "01\n" }, { start_pod(1, theirs):wait().status, hubs[1]:wait().stdout })
  end)

  it_on_hosts(true, "end a cut link in a timeout that names the other side", function()
    local code = "world:barrier() xr.set_timeout(1) print 'in' while true do world:barrier() end"
    local step = cluster.step({ 0, 0, 1, 1 }, hosts):start { "-e", code }
    for rank = 0, 3 do
      step.ranks[rank]:await("stdout", "in")
    end
    hosts:ip(1, "link", "set", "wire", "down")
    local result = step:wait()
    assert.same({ 1, 1, 1, 1 }, result.statuses)
    assert.matches("timeout error: ranks? [23%-]+ did not.*timeout error: ranks? [01%-]+ did", result.stderr)
    assert.equal(2, shell.count(result.stderr, "xrun: "))
  end)

  it_on_hosts(true, "ride out a cut that is shorter than the timeout", function()
    local code = "world:barrier() print 'in' xr.sleep(0.3) " .. WHERE
    local step = cluster.step({ 0, 1 }, hosts):start { "-e", code }
    step.ranks[1]:await("stdout", "in")
    hosts:ip(1, "link", "set", "wire", "down")
    require("xrun").sleep(0.6)
    hosts:ip(1, "link", "set", "wire", "up")
    assert.same({ statuses = { 0, 0 }, stdout = "in\n01\nin\n", stderr = "" }, step:wait())
  end)

  it_on_hosts(has_mpirun, "meet through mpirun's daemons", function()
    local agent = ('#!/bin/sh\nshift\nexec %s sh -c "$*"\n'):format(table.concat(hosts:enter(1), " "))
    os.execute("chmod +x " .. shell.write(folder .. "/agent", agent))
    local places = ("%s:2,%s:2"):format(hosts.addresses[0], hosts.addresses[1])
    local argv = { "mpirun", "--mca", "plm_rsh_agent", folder .. "/agent", "--bind-to", "none", "-H", places }
    argv = tables.concat(hosts:enter(0), argv, { shell.executable, "-e", WHERE })
    local result = shell.run(argv, { env = ENV })
    assert.same({ 0, "0011\n" }, { result.status, result.stdout }, result.stderr)
  end)

  it_on_hosts(has_torchrun, "meet through torchrun, whose store holds MASTER_PORT", function()
    local agents = {}
    for node = 0, 1 do
      local argv = { "torchrun", "--nnodes=2", "--node-rank", node, "--master-addr", hosts.addresses[0] }
      argv = tables.concat(argv, { "--nproc-per-node=2", "--no-python", shell.executable, "-e", WHERE })
      agents[node] = shell.spawn(tables.concat(hosts:enter(node), argv), { env = ENV })
    end
    local first, second = agents[0]:wait(180), agents[1]:wait()
    assert.same({ 0, 0, "0011\n" }, { first.status, second.status, first.stdout }, first.stderr)
  end)

  it_on_hosts(has_torchrun, "run two torchrun jobs on neighbouring ports", function()
    -- No worker goes on until all four are there, and with them both stores.
    local worker = 'touch "$0/$MASTER_PORT.$RANK"; until [ $(ls "$0" | wc -l) = 4 ]; do sleep 0.1; done; "$@"'
    local agents = {}
    for index = 0, 3 do
      local node, port = index % 2, 29500 + math.floor(index / 2)
      local argv = { "torchrun", "--nnodes=2", "--node-rank", node, "--master-addr", hosts.addresses[0] }
      argv = tables.concat(argv, { "--master-port", port, "--no-python", "sh", "-c", worker, folder })
      argv = tables.concat(hosts:enter(node), argv, { shell.executable, "-e", WHERE })
      agents[index] = shell.spawn(argv, { env = ENV })
    end
    for index = 0, 3 do
      local result = agents[index]:wait(180)
      assert.same({ 0, index % 2 == 0 and "01\n" or "" }, { result.status, result.stdout }, result.stderr)
    end
  end)
end)
