#!/usr/bin/env bash
# tools/pack.sh copies this beside its archive, as `run`.
# Usage: run inlay ARGUMENT...        the command
#        run tests                    every test that runs on a GPU
#        run NAME_test [ARGUMENT...]  one test program, on the GPU
set -euo pipefail

pack=$(cd "$(dirname "$0")" && pwd)
tree=$pack/unpacked-$(cksum <"$pack/inlay.tar.xz" | cut -d' ' -f1)
if [[ ! -d $tree ]]; then
  draft=$(mktemp -d "$tree.XXXXXX")
  tar -C "$draft" -xJf "$pack/inlay.tar.xz"
  mv -T "$draft" "$tree"
fi
export INLAY_TEST_DEVICE=cuda

if [[ ${1:-} != tests ]]; then
  [[ -f $tree/bin/${1:-} ]] || { echo "Give 'tests' or one of: $(cd "$tree/bin" && echo *)" >&2 && exit 2; }
  exec "$tree/bin/$1" "${@:2}"
fi

# Having no GPU is a failure here, not a reason to skip.
failed=()
for test in "$tree"/bin/*_test; do
  echo "== ${test##*/}"
  "$test" '[device],[gpu]' || failed+=("${test##*/}")
done
((${#failed[@]} == 0)) || { echo "Failed: ${failed[*]}" && exit 1; }
echo "All GPU tests passed."
