#!/usr/bin/env bash
# The libraries export only Inlay's names, and need neither LLVM nor CUDA nor the build folder.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

install_to prefix
libraries=("prefix/$INLAY_LIBDIR"/libinlay{,_runtime}.so)
ours="^(_ZN(K[RO]?)?5inlay|_ZT[ISV]N5inlay|inlay_)"

for library in "${libraries[@]}"; do
  expect "[${library##*/}.${INLAY_VERSION%.*}]" readelf --dynamic "$library"
  nm --dynamic --defined-only --format=just-symbols "$library" >exported
  grep -q '^_ZN5inlay' exported || fail "$library exports nothing of Inlay's"
  if grep -v -E "$ours" exported; then
    fail "$library exports these names of others"
  fi
  # An undefined one would bind to the consumer's LLVM.
  if nm --dynamic --format=just-symbols "$library" | grep -v -E "$ours" | grep -i -E "llvm|mlir"; then
    fail "$library takes these names from another library"
  fi
done

for file in "${libraries[@]}" prefix/bin/inlay; do
  if readelf --dynamic "$file" | grep NEEDED | grep -E 'LLVM|MLIR|cuda|cublas|nccl|fmt'; then
    fail "$file needs these libraries"
  fi
  if readelf --dynamic "$file" | grep -E 'R(UN)?PATH.*[[:]/'; then
    fail "$file looks for libraries in a fixed place"
  fi
done
if grep -r -l -F -e "$INLAY_SOURCE" -e "$INLAY_BUILD" -e "$work" "prefix/$INLAY_LIBDIR"/{cmake,pkgconfig}; then
  fail "these name the place where Inlay was built or first installed"
fi
