# shellcheck shell=bash
# What every script in a checkout starts with: its folders, messages, packages and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
build=${XRUN_BUILD_DIR:+$(realpath -m "$XRUN_BUILD_DIR")}
build=${build:-$root/build}

say() {
    printf 'xrun: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Prints the comment at the top of the calling script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# shellcheck source=scripts/lib/packages.sh
source "$root/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/cmake.sh
source "$root/scripts/lib/cmake.sh"
