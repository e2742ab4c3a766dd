#!/usr/bin/env bash
# Checks that each LIBRARY holds what a release must: every kernel file as PTX, and as machine code
# for each GPU of the list below that this nvcc knows.
set -euo pipefail

root=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/..
source "$root/scripts/install.sh"
source "$root/scripts/build.sh"

(($# > 0)) || die "usage: $0 LIBRARY..."
has_program nvcc || die "this needs the CUDA Toolkit, and nvcc is not on the PATH"
if ! has_program cuobjdump; then
  need_from_pypi cuobjdump --no-deps nvidia-cuda-cuobjdump==13.2.86
  PATH=$PATH:${tools:?}/cuobjdump/nvidia/cu13/bin
fi
# A100, RTX 40, H100, B200 and RTX 50.
mapfile -t gpus < <(nvcc --list-gpu-code | grep -xE 'sm_(80|89|90|100|120)' | sort -V)

for library; do
  [[ -f $library ]] || die "there is no $library"
  contents=$(cuobjdump --list-elf --list-ptx "$library") || die "$library holds no kernels"
  files=$(grep -c '\.sm_80\.ptx$' <<<"$contents") || die "$library has no PTX for later GPUs"
  for gpu in "${gpus[@]}"; do
    count=$(grep -c "\\.$gpu\\.cubin\$" <<<"$contents") || true
    ((count == files)) || die "$library has $gpu machine code for $count of $files kernel files"
  done
  hopper=$(grep -c '\.sm_90a\.cubin$' <<<"$contents") || die "$library lacks Hopper's own kernels"
  echo "ok ${library##*/}: $files kernel files as PTX and for ${gpus[*]}, and $hopper for sm_90a"
done
