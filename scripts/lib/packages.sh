# shellcheck shell=bash disable=SC2034,SC2154 # sourced after common.sh
# The Debian and Ubuntu packages that each task needs, and how they get installed.

run_packages=(
    gcc g++ libc6-dev cmake ninja-build pkg-config
    luajit libluajit-5.1-dev lua-argparse lua-dkjson
    libedit-dev libexpat1-dev libhwloc-dev libjansson-dev libnuma-dev
)
spec_packages=(lua-busted)
unit_packages=(libcmocka-dev)
lint_packages=(clang-format clang-tidy lua-check shellcheck)
bundle_packages=(patchelf)
cross_packages=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)

# dpkg-query also lists packages that are known but absent, so the status decides.
missing_packages() {
    local installed package
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} \n' "$@" 2>/dev/null || true)
    for package in "$@"; do
        [[ $'\n'$installed == *$'\n'"installed $package "* ]] || echo "$package"
    done
}

may_install() {
    [[ -z ${XRUN_NO_INSTALL:-} ]] || return 1
    ((EUID == 0)) && return 0
    have sudo || return 1
    sudo -n true 2>/dev/null || { [[ -t 2 ]] && sudo -v; }
}

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
    ((EUID == 0)) || command=(sudo "${command[@]}")
    "${command[@]}" </dev/null >&2
}

# Elsewhere than on Debian and Ubuntu this does nothing, and CMake names what it cannot find.
need_packages() {
    have dpkg-query && have apt-get || return 0
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0

    say "these packages are missing: ${missing[*]}"
    may_install || die "they cannot be installed from here. Run this, or ask an administrator to:
    sudo apt-get update && sudo apt-get install --no-install-recommends ${missing[*]}
If they are installed in another way, build with plain CMake: see docs/install.md"
    say "installing them with apt-get"
    apt_get update || say "apt-get update failed; trying the package lists that are already here"
    apt_get install -y --no-install-recommends "${missing[@]}" || die "apt-get could not install them"
}

# Debian has no lua-language-server; conda-forge has. Prints the program's path.
need_language_server() {
    command -v lua-language-server && return 0
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/xrun/lua-language-server-3.17.1
    local program=$prefix/libexec/lua-language-server/bin/lua-language-server
    if [[ ! -x $program ]]; then
        if [[ -n ${XRUN_NO_INSTALL:-} ]] || ! have micromamba; then
            say "lua-language-server is missing. Put it on PATH (https://luals.github.io), or install" \
                "micromamba (https://mamba.readthedocs.io), with which this script gets it from conda-forge"
            return 1
        fi
        say "installing lua-language-server from conda-forge into $prefix"
        micromamba create -qy -p "$prefix" -c conda-forge lua-language-server=3.17.1 >&2 || return 1
    fi
    echo "$program"
}
