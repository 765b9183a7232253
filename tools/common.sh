# shellcheck shell=bash
# What the scripts share. INLAY_BUILD_DIR and INLAY_JOBS change its defaults.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$(realpath -m "${INLAY_BUILD_DIR:-$root/build}")
jobs=${INLAY_JOBS:-$(nproc)}

# build_target TARGET [CMAKE_OPTION...]
build_target() {
  local generator=()
  if [[ ! -e $build/CMakeCache.txt ]] && command -v ninja >/dev/null; then generator=(-G Ninja); fi
  cmake -S "$root" -B "$build" "${generator[@]}" "${@:2}"
  cmake --build "$build" --parallel "$jobs" --target "$1"
}
