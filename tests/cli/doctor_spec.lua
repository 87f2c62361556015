local network = require "tests.cli.support.network"
local shell = require "tests.cli.support.shell"

local examine = network.findings

describe("xrun doctor", function()
  it("passes a machine with no GPU, after real trials on the host backend", function()
    local checks, result, report = examine()
    assert.equal(0, result.status)
    assert.same({ 1, true }, { report.version, report.ok })
    assert.same({ "absent", "absent" }, { checks.gpus.status, checks.multicast.status })
    assert.same({ "ok", "ok" }, { checks.windows.status, checks.kernels.status })
    assert.matches("^%d%d+ self%-checks pass %(host%)", checks.kernels.summary)
    assert.equal("Socket on lo", checks.network.summary)
  end)

  it("fits one screen, and is a gate with --require", function()
    local result = network.xrun { "-n", 3, "doctor", "--require", "NVLS, gdr", "--require", "kernels" }
    assert.equal(1, result.status)
    local complaints = "^xrun: doctor: NVLS is required, but [^\n]+\nxrun: doctor: gdr is [^\n]+\n$"
    assert.matches(complaints, result.stderr)
    assert.matches("\nFAIL  multicast +no GPU\n +cause: [^\n]+\n +remedy: ", result.stdout)
    assert.matches("3 ranks, host backend", result.stdout)
    assert.is_true(#shell.lines(result.stdout) <= 36)
  end)

  describe("--report", function()
    local folder = shell.scratch_folder()
    local path = folder .. "/report.json"

    it("writes versions, topology, settings, self-checks and timings, and no secret", function()
      local env = {
        NCCL_CONF_FILE = shell.write(folder .. "/site.conf", "NCCL_IB_PKEY=7\nNCCL_PLUGIN_API_KEY=hidden1\n"),
        NCCL_TELEMETRY = "https://me:hidden2@example.invalid/x?token=hidden3",
        XRUN_SECRET = "hidden4",
        UNRELATED = "hidden5",
        HOME = folder,
      }
      assert.equal(0, network.xrun({ "doctor", "--report", path }, env).status)
      local text = shell.read(path)
      assert.not_matches("hidden%d", text)
      assert.not_matches(folder, text, 1, true)
      local report, settings = require("dkjson").decode(text), {}
      for _, setting in ipairs(report.nccl_settings) do
        settings[setting.name] = setting
      end
      assert.same({ name = "NCCL_IB_PKEY", value = "7", file = "~/site.conf" }, settings.NCCL_IB_PKEY)
      assert.same({ require("xrun").version(), "live" }, { report.versions.xrun, report.topology.source })
      local kernels = report.facts.job.kernels[1]
      assert.equal(kernels.passed + #kernels.refused, #kernels.cases)
      assert.equal(13, #report.benchmarks)
      assert.is_true(report.benchmarks[1].microseconds > 0)
      assert.equal("CPU", report.benchmarks[1].label)
      assert.equal(0, network.xrun({ "doctor", "--report", path }).status)
    end)

    it("shows text only of settings that it knows, and no secret that has got into other text", function()
      local env = {
        NCCL_SITE_HEADERS = "Bearer hidden1",
        NCCL_SITE_STORE = "me:hidden2@db:5432",
        NCCL_site_token_FILE = "hidden3",
        NCCL_TUNER_CONFIG_FILE = "https://me:hidden4/x@example.invalid/tuner.conf",
        NCCL_NET_PLUGIN = "/nowhere/hidden5/plugin.so",
        STORAGE_TOKEN = "hidden5",
        NCCL_SITE_BYPASS = "0x1",
        NCCL_IB_HCA = "^mlx5_0:1",
      }
      assert.equal(0, network.xrun({ "doctor", "--report", path }, env).status)
      local text = shell.read(path)
      assert.not_matches("hidden%d", text)
      for _, shown in ipairs { "NCCL_SITE_STORE", '"0x1"', "^mlx5_0:1", "example.invalid/tuner.conf" } do
        assert.matches(shown, text, 1, true)
      end
    end)

    it("keeps its own names and statuses when a secret is the same word", function()
      local env = { A_KEY = "kernels", B_KEY = "absent", C_KEY = "all_reduce" }
      assert.equal(0, network.xrun({ "doctor", "--report", path }, env).status)
      local report, statuses = require("dkjson").decode(shell.read(path)), {}
      for _, check in ipairs(report.checks) do
        statuses[check.name] = check.status
      end
      assert.same({ "ok", "absent" }, { statuses.kernels, statuses.gpus })
      assert.not_matches("withheld", require("dkjson").encode(report.benchmarks))
    end)

    it("leaves a file of another kind alone, and says so before the checks", function()
      local result = network.xrun { "doctor", "--report", shell.write(path, '{ "mine": 1 }') }
      assert.same({ 2, "", '{ "mine": 1 }' }, { result.status, result.stdout, shell.read(path) })
    end)
  end)

  it("refuses to require what it does not check", function()
    local result = network.xrun { "doctor", "--require", "nvsl" }
    assert.equal(2, result.status)
    assert.matches("nvls", result.stderr)
  end)

  it("prints both of two NCCLs on the path, and calls an old one's windows unsupported", function()
    local folders = ("%s/nccl-22005:%s/nccl-23007"):format(network.fixtures, network.fixtures)
    local env = { XRUN_NCCL = false, LD_LIBRARY_PATH = folders }
    local nccl = examine({}, env).nccl
    assert.same({ "warn", "2.20.5 at " .. network.nccl(22005) }, { nccl.status, nccl.summary })
    assert.matches("unsupported", nccl.why)
    assert.equal("also on the library path: 2.30.7 at " .. network.nccl(23007), nccl.details[1])

    nccl = examine({ "--nccl", network.nccl(23007) }, env).nccl
    assert.same({ "ok", "2.30.7 at " .. network.nccl(23007) }, { nccl.status, nccl.summary })
    assert.matches("2.20.5", nccl.details[1], 1, true)
  end)

  it("says why a named NCCL does not load", function()
    local nccl = examine({ "--nccl", "libm.so.6" }).nccl
    assert.equal("warn", nccl.status)
    assert.matches("ncclGetVersion", nccl.why)
  end)

  it("warns of a silent fallback, and fails on a plugin that NCCL would crash in", function()
    local checks, result = examine({}, { NCCL_NET_PLUGIN = "init_fails" })
    assert.same({ 0, "falls back to Socket on lo" }, { result.status, checks.network.summary })
    assert.matches("no provider was found", checks.network.why)

    checks, result = examine({}, { NCCL_NET_PLUGIN = "crashes" })
    assert.same({ 1, "fail" }, { result.status, checks.network.status })
  end)

  it("reads the locked-memory limit", function()
    local result = shell.run { "sh", "-c", 'ulimit -l 64; exec "$0" --backend host doctor', shell.executable }
    assert.matches("WARN  memlock +64 KiB\n.-ulimit %-l unlimited", result.stdout)
  end)

  it("reports a trial job that does not start", function()
    local result = network.xrun { "--backend", "cuda", "doctor" }
    assert.equal(1, result.status)
    assert.matches("FAIL  windows.-cause: the trial job ended while starting: %S", result.stdout)
  end)
end)

describe("the doctor's self-check", function()
  it("names exactly the cases in which one rank has one wrong element", function()
    local script = [[
      local world = require("xrun").world()
      local function spoil(class, method, applies)
        local real = class[method]
        class[method] = function(self, a, b, options)
          local out = real(self, a, b, options)
          if world.rank == 1 and applies(self, out, options) then
            local last = out:view(out.count - 1, 1)
            last:fill(last:totable()[1] + 1)
          end
        end
      end
      spoil(getmetatable(world), "all_reduce", function(_, out, options)
        return options.algo == "twoshot" and out.dtype == "f16" and out.count == 24
      end)
      local workspace = world:workspace { size = "1M", default = true }
      spoil(getmetatable(world:gemm_allreduce {}), "run", function(gemm, out, options)
        return gemm.input == "e4m3" and options.config == 1 and out.shape[1] == 5
      end)
      local result = require("xrun.doctor.self_check").run(world, workspace, function() end)
      if world.rank == 0 then print(table.concat(result.wrong, "\n")) end
    ]]
    local result = shell.xrun { "-n", 2, "-e", script }
    local wrong = shell.lines(result.stdout)
    assert.equal(2, #wrong, result.stderr)
    assert.equal("all-reduce twoshot of 24 f16 (rank 1)", wrong[1])
    assert.matches("^GEMM .*, e4m3 x e4m3 %-> bf16, M 5 %(rank 1%)$", wrong[2])
  end)
end)
