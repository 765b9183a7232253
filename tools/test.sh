#!/usr/bin/env bash
# Installs what is missing, builds everything and runs the tests. CTest's summary lists those that
# were skipped for want of a GPU.
# Usage: tools/test.sh [CMAKE_OPTION...]
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

"$root/tools/install.sh"
build_target all "$@"
ctest --test-dir "$build" --parallel "$jobs" --output-on-failure --no-tests=error
