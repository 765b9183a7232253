#!/usr/bin/env bash
# Installs what is missing, builds the command, and runs the all-gather matmul on four ranks: on a
# Hopper GPU if there is one, otherwise on the emulator.
# Usage: tools/demo.sh [CMAKE_OPTION...]
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

"$root/tools/install.sh"
build_target inlay_cli "$@"
printf '\n$ inlay run all_gather_matmul --ranks 4\n'
"$build/bin/inlay" run all_gather_matmul --ranks 4
