#!/usr/bin/env bash
# Packs the built command, libraries, headers, GPU tests and their data into .pack/, to be copied to
# a GPU machine that has neither MLIR nor the sources. There, .pack/run starts them.
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

pack=$root/.pack
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir -p "$tree"/{bin,lib,include}

programs=(inlay expert_parallel_moe moe_layer_test tensor_parallel_mlp)
while read -r name; do programs+=("${name}_test"); done < <(
  ctest --test-dir "$build" --show-only | sed -n 's/^ *Test *#[0-9]*: \(.*\)\.cuda$/\1/p')
for program in "${programs[@]}"; do
  if [[ -x $build/bin/$program ]]; then
    strip -o "$tree/bin/$program" "$build/bin/$program"
  else
    echo "Leaving out $program, which is not built." >&2
  fi
done
for link in "$build"/lib/libinlay{,_runtime}.so; do
  # Programs ask for a library by the versioned name that its link gives.
  name=$(readlink "$link")
  strip -o "$tree/lib/$name" "$link"
  ln -s "$name" "$tree/lib/${link##*/}"
done
(cd "$build/include" &&
  find -L inlay \( -path inlay/tests -o -path inlay/tools \) -prune -o -type f -name '*.h' \
    -exec cp -L --parents -t "$tree/include" {} +)
cp -rL "$build/test_data" "$tree"

rm -rf "$pack"
mkdir "$pack"
tar -C "$tree" -c bin lib include test_data | xz -1 -T "$jobs" >"$pack/inlay.tar.xz"
cp "$root/tools/run_packed.sh" "$pack/run"
echo "Packed $(cd "$tree/bin" && echo *) into $pack ($(du -sh "$pack" | cut -f1))."
