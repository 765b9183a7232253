#!/usr/bin/env bash
# With pkg-config's flags, clang builds a program that uses Inlay and an LLVM of its own.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

command -v pkg-config >/dev/null || skip "there is no pkg-config"
[[ -e $SHARED_LLVM ]] || skip "there is no shared LLVM"
if ! has_source_location "$CLANG"; then
  echo "There is no clang++ that is new enough, so $CXX builds it."
  CLANG=$CXX
fi

install_to prefix
export PKG_CONFIG_PATH=$work/prefix/$INLAY_LIBDIR/pkgconfig
expect "$INLAY_VERSION" pkg-config --modversion inlay
expect "inlay $INLAY_VERSION" "$(pkg-config --variable=bindir inlay)/inlay" --version
[[ $(pkg-config --libs-only-l inlay-runtime | xargs) == -linlay_runtime ]] ||
  fail "inlay-runtime links more than the runtime"

read -r -a compile <<<"$(pkg-config --cflags inlay)"
read -r -a link <<<"$(pkg-config --libs inlay) -Wl,-rpath,$(pkg-config --variable=libdir inlay)"
"$CLANG" -std=c++20 -Wall -Wextra -Werror "${compile[@]}" -isystem "$LLVM_HEADERS" -c \
  "$here/own_llvm.cpp" "$here/consumer/products.cpp"

# The loader binds a name to the first library that has it, so try both orders.
llvm=("$SHARED_LLVM" "-Wl,-rpath,${SHARED_LLVM%/*}")
"$CLANG" ./*.o "${link[@]}" "${llvm[@]}" -o inlay_first
"$CLANG" ./*.o "${llvm[@]}" "${link[@]}" -o llvm_first
for program in inlay_first llvm_first; do
  INLAY_CACHE_DIR=$work/$program.cache expect "4 ranks are right" ./$program
done
