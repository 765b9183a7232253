#!/usr/bin/env bash
# A C++ compiler that is too old is named as such, wherever one is used.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

printf '#!/bin/sh\nexec "%s" "$@" -std=c++17\n' "$CXX" >old++
chmod +x old++
compilers=("$work/old++")
if [[ -x $CLANG ]] && ! has_source_location "$CLANG"; then compilers+=("$CLANG"); fi

install_to prefix
echo '#include <inlay/inlay.h>' >k.cpp
for CXX in "${compilers[@]}"; do
  refuses "compiler is too old for Inlay" "$CXX" -std=c++20 -Iprefix/include -fsyntax-only k.cpp
  refuses "the C++ compiler $CXX is too old" prefix/bin/inlay list k.cpp
  expect "C++ compiler  problem  the C++ compiler $CXX is too old" prefix/bin/inlay doctor
  refuses "compiler is too old for Inlay" cmake -S "$INLAY_SOURCE" -B "build-${CXX##*/}"
done
