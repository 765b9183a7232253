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
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
failures=$work/failures

# Arguments: a program's name, a title, and its options. Having no GPU is a failure here, not a
# reason to skip.
run_test() {
  local output start=$SECONDS
  output=$("$tree/bin/$1_test" "${@:3}" 2>&1) || echo "$1" >>"$failures"
  printf '== %s, %s, %d s\n%s\n' "$1" "$2" $((SECONDS - start)) "$output"
}

# As patterns that match only themselves. Catch2 2 and 3 list differently, and 2 exits with the count.
list_cases() {
  local options=(--list-tests --verbosity quiet)
  [[ $("$1" --help) != *names-only* ]] || options=(--list-test-names-only)
  { "$1" '[device]~[soak],[gpu]~[soak]' "${options[@]}" || true; } | sed 's/[][,"\\]/\\&/g'
}

# Arguments: a program's name, the cases in a part, and the parts that run at once. Most of their
# time goes to compiling and to references, on one core each.
start_parts() {
  local part
  INLAY_TEST_DEVICE= list_cases "$tree/bin/$1_test" >"$work/$1"
  split --number="r/$(($(wc -l <"$work/$1") / $2 + 1))" -d "$work/$1" "$work/$1."
  for part in "$work/$1".*; do
    while (($(jobs -pr | wc -l) >= $3)); do wait -n; done
    run_test "$1" "part ${part##*.}" --input-file "$part" &
  done
}

# A GPU has room for only so many contexts. Some programs start several, and soak tests watch its memory.
crowded=()
for name in "${names[@]}"; do
  if [[ $name == collective || $name == processes ]]; then
    crowded+=("$name")
  else
    start_parts "$name" 8 "${INLAY_TEST_JOBS:-4}"
  fi
done
for name in "${crowded[@]}"; do start_parts "$name" 7 4; done
wait
for name in "${crowded[@]}"; do run_test "$name" soak '[soak]'; done

[[ ! -s $failures ]] || { echo "Failed: $(sort -u "$failures" | xargs)" && exit 1; }
echo "All GPU tests passed."
