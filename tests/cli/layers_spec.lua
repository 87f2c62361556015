local shell = require "tests.cli.support.shell"

describe("scripts/check-layers", function()
  local folder = shell.scratch_folder()

  -- Checks a small runtime folder in which `file` holds `line`.
  local function check(file, line)
    local files = { ["base/status.h"] = "", ["core/op.h"] = "", ["net/nccl_net.h"] = "" }
    files[file] = "\n" .. line
    return shell.run { shell.source_dir .. "/scripts/check-layers", shell.write_tree(folder, files) }
  end

  for _, case in ipairs {
    { "core/comm.c", '#include "base/status.h"' },
    { "backends/cuda/kernels/sum.cu", "#include <cuda_fp16.h>" },
    { "cli/main.c", "#include <lua.h>" },
    { "net/plugin.c", '#include "net/nccl_net.h"' },
  } do
    it(("allows %s in %s"):format(case[2], case[1]), function()
      assert.same({ status = 0, stdout = "", stderr = "" }, check(unpack(case)))
    end)
  end

  for _, case in ipairs {
    { "base/log.c", '#include "core/op.h"' },
    { "topology/bind.c", '  #  include "../core/op.h"' },
    { "cli/main.c", '#include "base/status.h"' },
    { "core/comm.c", "#include <luajit-2.1/lauxlib.h>" },
    { "backends/host/sum.c", "#include <nccl.h>" },
    { "elsewhere/new.c", "#include <stdio.h>" },
    { "include/xrun/api/base.h", "#define XRUN_MAX 4" },
  } do
    it(("refuses %s in %s"):format(case[2], case[1]), function()
      local result = check(unpack(case))
      assert.equal(1, result.status)
      assert.matches(case[1] .. ":2: ", result.stdout, 1, true)
    end)
  end
end)
