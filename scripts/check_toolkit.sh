#!/usr/bin/env bash
# Compiles with another CUDA Toolkit, in build/cuda-VERSION: the host code that uses CUDA, the
# drivers' kernels, and a kernel of each family. With `all`, it builds everything instead.
set -euo pipefail

root=$(readlink -f -- "$(dirname -- "${BASH_SOURCE[0]}")/..")
source "$root/scripts/install.sh"
source "$root/scripts/build.sh"

[[ $# -le 2 && ${1:-} =~ ^[0-9]+\.[0-9]+$ && ${2:-all} == all ]] || die "usage: $0 VERSION [all]"
toolkit=${tools:?}/cuda-$1
folder=$root/build/cuda-$1
need_packages cuda everything
need_from_conda "cuda-$1" "cuda-version=$1" cuda-nvcc-impl libcublas-dev libcurand-dev

# The list 80 takes both sides of each test of the architecture, since Hopper is added to it.
quietly cmake -S "$root" --preset cuda -B "$folder" -DIG_BUILD_DRIVERS=ON -DIG_BUILD_TESTS=ON \
  -DCMAKE_CUDA_COMPILER="$toolkit/bin/nvcc" -DCUDAToolkit_ROOT="$toolkit" \
  -DIG_CUDA_ARCHITECTURES=80 -DIG_WARNINGS_ARE_ERRORS="${IG_WARNINGS_ARE_ERRORS:-OFF}"

# Prints the objects that stand for all. A family's variants share their source, so its first will
# do, and the probes hold every instruction of the PTX layer.
sample() {
  local objects
  objects=$(ninja -C "$folder" -t targets all | sed -n 's/\.o: .*/.o/p')
  grep -E '_(bf16|f16|f32)_[0-9][^/]*\.cu\.o$' <<<"$objects" |
    awk '{ family = $0; sub(/_(bf16|f16|f32)_[0-9][^\/]*$/, "", family) } !seen[family]++'
  grep -E '/(gather_kernels|scatter/group|probes_[a-z]*)\.cu\.o$' <<<"$objects"
  grep -E '^drivers/|_cuda\.c\.o$|/curand/' <<<"$objects"
}

targets=(all)
(($# == 2)) || mapfile -t targets < <(sample)
say "compiling ${#targets[@]} targets with CUDA $1"
quietly cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target "${targets[@]}"
echo "ok: CUDA $1 compiles them"
