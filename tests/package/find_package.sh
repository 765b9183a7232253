#!/usr/bin/env bash
# A CMake project finds the package, compiles and runs the all-gather matmul, and makes a bundle
# that programs with only the runtime run, in C++ and in C.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

prefix="$work/moved prefix"
install_to "$prefix"
cp -r "$here/consumer" source
configure() { cmake -S "$1" -B "$1.build" "-DCMAKE_PREFIX_PATH=$prefix"; }
rebundle() { cmake --build source.build --target kernels; }

configure source
cmake --build source.build
bundle=source.build/bundles/kernels.inlay
expect "4 ranks are right" source.build/compiling
expect "4 ranks are right" source.build/bundled $bundle
expect "scale gives 6" source.build/bundled $bundle
expect "scale needs a GPU" source.build/from_c $bundle
if ldd source.build/{bundled,from_c} | grep 'libinlay\.so'; then fail "the compiler is linked"; fi

# The bundle is made again when, and only when, something that went into it has changed.
if rebundle | grep Bundling; then fail "an unchanged bundle is made again"; fi
sed -i 's/= 3;/= 5;/' source/factor.h
expect Bundling rebundle
expect "scale gives 10" source.build/bundled $bundle
retune() { cmake --build source.build --target tuned; }
echo "{" >source/tuning.json
refuses "tuning.json is damaged" retune
cp "$here/consumer/tuning.json" source
expect "PTX, untuned" retune
touch "$prefix/bin/inlay"
expect Bundling retune

# project_with LANGUAGE LINES
project_with() {
  mkdir -p small
  printf 'cmake_minimum_required(VERSION 3.22)\nproject(small %s)\n%s\n' "$1" "$2" >small/CMakeLists.txt
  configure small
}
found="find_package(inlay REQUIRED)"$'\n'
refuses "version: $INLAY_VERSION" project_with C "find_package(inlay 99 REQUIRED)"
refuses "needs OUTPUT and KERNELS" project_with C "$found inlay_add_bundle(b KERNELS matmul)"
refuses 'does not take "matmul"' project_with C "$found inlay_add_bundle(b OUTPUT b.inlay matmul)"
refuses "has a C++ file" project_with C "$found inlay_add_bundle(b OUTPUT b KERNELS k.cpp)"
cp source/scale.cpp small/Scale.cu
cp source/factor.h small
rebuild() { cmake --build small.build; }
project_with CXX "$found inlay_add_bundle(b OUTPUT b.inlay OPTIONS --ptx-only KERNELS Scale.cu:scale)"
expect Bundling rebuild
touch small/factor.h
expect Bundling rebuild
project_with C "$found add_executable(from_c ../source/from_c.c)
  target_link_libraries(from_c PRIVATE inlay::runtime)"
cmake --build small.build
expect "scale needs a GPU" small.build/from_c $bundle
