#!/usr/bin/env bash
# tools/pack.sh copies this beside its archive, as `run`.
# Usage: run inlay ARGUMENT...        the command
#        run tests [NAME...]          every test that runs on a GPU, or those programs'
#        run NAME_test [ARGUMENT...]  one test program, on the GPU
set -euo pipefail

pack=$(cd "$(dirname "$0")" && pwd)
tree=$pack/unpacked-$(cksum <"$pack/inlay.tar.xz" | cut -d' ' -f1)
if [[ ! -d $tree ]]; then
  draft=$(mktemp -d "$tree.XXXXXX")
  tar -C "$draft" -xJf "$pack/inlay.tar.xz"
  # Another run may have been quicker.
  mv -T "$draft" "$tree" 2>/dev/null || rm -r "$draft"
fi
export INLAY_TEST_DEVICE=cuda

if [[ ${1:-} != tests ]]; then
  [[ -f $tree/bin/${1:-} ]] || { echo "Give 'tests' or one of: $(cd "$tree/bin" && echo *)" >&2 && exit 2; }
  exec "$tree/bin/$1" "${@:2}"
fi

names=("${@:2}")
((${#names[@]} > 0)) || mapfile -t names < <(basename -s _test "$tree"/bin/*_test)
failures=$(mktemp)
trap 'rm "$failures"' EXIT

# Having no GPU is a failure here, not a reason to skip.
run_test() {
  local output start=$SECONDS
  output=$("$tree/bin/$1_test" '[device],[gpu]' 2>&1) || echo "$1" >>"$failures"
  printf '== %s, %d s\n%s\n' "$1" $((SECONDS - start)) "$output"
}

# A GPU has room for only so many contexts. Some programs start several, or watch its memory.
alone=()
for name in "${names[@]}"; do
  if [[ $name == collective || $name == processes ]]; then
    alone+=("$name")
    continue
  fi
  while (($(jobs -pr | wc -l) >= ${INLAY_TEST_JOBS:-4})); do wait -n; done
  run_test "$name" &
done
wait
for name in "${alone[@]}"; do run_test "$name"; done

[[ ! -s $failures ]] || { echo "Failed: $(xargs <"$failures")" && exit 1; }
echo "All GPU tests passed."
