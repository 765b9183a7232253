#!/usr/bin/env bash
# The programs that tools/pack.sh packs run where the sources are not, so none may know their path.
# Usage: packed_tests.sh SOURCE_FOLDER PROGRAM...
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

(($# > 1)) || fail "there are no programs"
for program in "${@:2}"; do
  objcopy -O binary --only-section=.rodata "$program" constants
  tr '\0' '\n' <constants >texts
  if grep -a -F -x "$1" texts || grep -a -F "$1/" texts; then
    fail "$program has this path; use inlay_add_test_data"
  fi
done
