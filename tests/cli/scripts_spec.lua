local shell = require "tests.cli.support.shell"

local SCRIPTS = shell.source_dir .. "/scripts/"

describe("the scripts", function()
  local folder = shell.scratch_folder()

  local function program(name, body)
    shell.write_tree(folder, { [name] = "#!/bin/sh\n" .. body })
    shell.run { "chmod", "+x", folder .. "/" .. name }
  end

  -- `folder` is the build folder, and its programs come ahead of the real ones.
  local function run(script, args, options)
    options = options or {}
    options.env = {
      PATH = folder .. ":" .. os.getenv "PATH",
      XRUN_BUILD_DIR = folder,
      XRUN_NO_INSTALL = options.no_install and "1" or false,
    }
    options.cwd = folder
    return shell.run({ SCRIPTS .. script, unpack(args) }, options)
  end

  -- A machine that lacks one package, and on which apt-get and CMake only pretend.
  local function lacking(package)
    program("dpkg-query", ('shift 3; for p; do [ $p = %s ] || echo "installed $p "; done'):format(package))
    program("apt-get", 'echo "$*" >>apt.log; echo noise; cat')
    program("sudo", '[ "$1" = -n ] || exec "$@"')
    program("cmake", 'echo "[1/1] Linking"; cat')
    program("ninja", "exit 1")
  end

  it("name a missing package and the command for it, where they may not install", function()
    lacking "libhwloc-dev"
    local result = run("run", { "--version" }, { no_install = true })
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("apt-get install --no-install-recommends libhwloc-dev\n", result.stderr, 1, true)
    assert.is_false(shell.exists(folder .. "/apt.log"))
  end)

  it("install what is missing, and leave arguments, input, output and status to xrun", function()
    lacking "libnuma-dev"
    program("bin/xrun", 'printf "[%s]" "$@"; cat; exit 7')
    local result = run("run", { "-e", "two words" }, { stdin = "input" })
    assert.same({ 7, "[-e][two words]input" }, { result.status, result.stdout })
    assert.matches("^xrun: these packages are missing: libnuma%-dev\n", result.stderr)
    assert.matches(" update\n.* install %-y %S+ libnuma%-dev\n$", shell.read(folder .. "/apt.log"))
  end)

  it("do not run an old xrun after a failed build", function()
    lacking "nothing"
    program("cmake", '[ "$1" != --build ] || { echo "main.c: no good"; exit 1; }')
    program("bin/xrun", "echo ran")
    local result = run("run", {})
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("main.c: no good", result.stderr, 1, true)
  end)

  it("count a crash, and a suite that ran nothing, as failures", function()
    lacking "nothing"
    program(
      "bin/xrun",
      [[case $4 in
        1) echo "5 passed, 0 failed, 1 skipped" ;;
        2) echo "3 passed, 2 failed, 0 skipped"; exit 1 ;;
        3) echo "5 passed, 0 failed, 0 skipped"; exit 139 ;;
        4) echo "0 passed, 0 failed, 0 skipped" ;;
      esac]]
    )
    local result = run("test", { "spec" })
    assert.equal(1, result.status)
    assert.matches("\n14 passed, 5 failed, 1 skipped\n$", result.stdout)
  end)

  it("check a GPU with each NCCL and rank count, and go on after a failure", function()
    program(
      "bin/xrun",
      [[case "$*" in
        *" -e "*) basename "$4" ;;
        *"old -n 2"*) echo "8 passed, 1 failed, 0 skipped"; exit 1 ;;
        *) echo "9 passed, 0 failed, 0 skipped" ;;
      esac]]
    )
    shell.write(folder .. "/old", "")
    shell.write(folder .. "/new", "")
    local result = run("gpu-check", { "--nccl", "old", "--nccl", "new", "--ranks", "2,4", "specs" })
    local rows = {}
    for row, counts in result.stdout:gmatch "\nspecs +(%d +%a+ +%a+) +%d+ +(%d+ passed)" do
      rows[#rows + 1] = row:gsub(" +", " ") .. ", " .. counts
    end
    assert.equal(1, result.status)
    assert.same({
      "2 old FAILED, 8 passed",
      "4 old ok, 9 passed",
      "2 new ok, 9 passed",
      "4 new ok, 9 passed",
    }, rows)
  end)
end)
