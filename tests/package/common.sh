# shellcheck shell=bash
# What the package's tests share. Each works in a temporary folder; CTest sets the environment.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export INLAY_CACHE_DIR=$work/cache INLAY_TUNING_FILE=$work/tuning.json LC_ALL=C
export CUDA_VISIBLE_DEVICES=""
unset LD_LIBRARY_PATH DESTDIR INLAY_CACHE

fail() { echo "FAILED: $*" >&2 && exit 1; }
skip() { echo "Skipped: $*" && exit 77; }

# expect TEXT COMMAND...: the command succeeds, and prints the text.
expect() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2}"$'\n'"$output"
  [[ $output == *"$1"* ]] || fail "${*:2} does not print '$1':"$'\n'"$output"
}

# refuses TEXT COMMAND...: the command fails, and prints the text.
refuses() {
  local output
  if output=$("${@:2}" 2>&1); then fail "${*:2} succeeds:"$'\n'"$output"; fi
  [[ $output == *"$1"* ]] || fail "${*:2} does not print '$1':"$'\n'"$output"
}

# has_source_location COMPILER: whether it is new enough for the DSL. Debian 12's clang 14 is not.
has_source_location() {
  printf '#include <source_location>\nstd::source_location here;\n' |
    "$1" -std=c++20 -fsyntax-only -x c++ - 2>/dev/null
}

# install_to PREFIX [OPTION...]: by way of another prefix, so that nothing can rely on its path.
install_to() {
  cmake --install "$INLAY_BUILD" --prefix "$work/first" "${@:2}" >/dev/null
  mv "$work/first" "$1"
}
