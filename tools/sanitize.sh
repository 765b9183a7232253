#!/usr/bin/env bash
# Builds with sanitizers, in a folder of its own, and runs the tests.
# Usage: tools/sanitize.sh address [CTEST_OPTION...]   AddressSanitizer and UBSan, on every test
#        tools/sanitize.sh thread [CTEST_OPTION...]    ThreadSanitizer, on those that start threads
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

case ${1:-} in
  address) sanitizers=address,undefined targets=(all) choice=(--label-exclude package) ;;
  thread)
    sanitizers=thread
    targets=(threads_test runtime_test fake_gpus_test fake_host_test emulator_test compiler_test
      tuning_test)
    choice=(--tests-regex '^(threads|runtime|fake_gpus|fake_host|emulator|compiler|tuning)$')
    ;;
  *) echo "usage: $0 address|thread [CTEST_OPTION...]" >&2 && exit 2 ;;
esac

build=$build-$1
"$root/tools/install.sh"
for target in "${targets[@]}"; do
  build_target "$target" -DCMAKE_BUILD_TYPE=None "-DINLAY_SANITIZERS=$sanitizers"
done

# LLVM's headers poison their allocators' memory, and its libraries, which are not instrumented, do
# not undo that.
export ASAN_OPTIONS=allow_user_poisoning=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS="suppressions='$root/tools/thread_sanitizer.supp'${TSAN_OPTIONS:+:$TSAN_OPTIONS}"
# The sanitizers of g++ 12 cannot place their memory among the random addresses of newer kernels.
setarch -R ctest --test-dir "$build" --parallel "$jobs" --output-on-failure --no-tests=error \
  "${choice[@]}" "${@:2}"
