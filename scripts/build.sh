# Chooses a preset, and configures and builds it.

# The CUDA Toolkit's installer leaves nvcc off the PATH.
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

has_gpu() { [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]; }

# choose_preset WITH_A_GPU WITHOUT
choose_preset() {
  if [[ -n ${IG_PRESET:-} ]]; then
    echo "$IG_PRESET"
  elif ! has_gpu; then
    echo "$2"
  elif has_program nvcc; then
    echo "$1"
  else
    say "this machine has a GPU but no CUDA Toolkit (nvcc), so the build is for the CPU"
    echo "$2"
  fi
}

# Prints the folder of cuRAND's headers, which every preset needs for dropout.
cuda_include_folder() {
  local header=curand_philox4x32_x.h text
  if text=$(nvcc --preprocess -x c --pre-include $header /dev/null 2>/dev/null); then
    sed -n "\\|^# 1 \"\(.*\)/$header\".*|{s||\1|p;q}" <<<"$text"
    return
  fi
  need_from_pypi cuda --no-deps nvidia-curand==10.4.0.35 nvidia-cuda-runtime==13.0.96 \
    nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85
  rm -rf -- "${tools:?}/cuda/nvidia/cu13/lib"
  echo "$tools/cuda/nvidia/cu13/include"
}

check_preset() {
  local presets
  presets=$(cmake -S "${root:?}" --list-presets | sed -n 's/^ *"\([^"]*\)".*/\1/p')
  grep --quiet --line-regexp --fixed-strings -- "$1" <<<"$presets" ||
    die "unknown preset '$1'; the presets are: ${presets//$'\n'/ }"
}

# need_packages PRESET PARTS, where PARTS is library, drivers, ranks (drivers with MPI) or everything.
need_packages() {
  local preset=$1 parts=$2 packages=(cmake ninja-build gcc libc6-dev)
  [[ $parts == library ]] || packages+=(pkg-config libopenblas-dev libjansson-dev)
  [[ ! $parts =~ ^(ranks|everything)$ ]] || packages+=(libopenmpi-dev openmpi-bin)
  [[ $parts != everything ]] || packages+=(libcriterion-dev python3)
  # The simulator, which every preset's tests include.
  [[ $preset =~ ^(cpu|cuda)$ && $parts != everything ]] || packages+=(g++ libboost-context-dev)
  [[ $preset != fuzz* ]] || packages+=(clang libclang-rt-dev libomp-dev)
  [[ $preset != coverage ]] || packages+=(clang libclang-rt-dev libomp-dev llvm)
  [[ $preset != *cuda ]] || packages+=(g++)
  need "${packages[@]}"
}

# configure PRESET PARTS
configure() {
  local preset=$1 parts=$2 drivers=ON tests=OFF headers='' options=()
  [[ $parts != library ]] || drivers=OFF
  [[ $parts != everything ]] || tests=ON
  [[ $preset != *cuda ]] || has_program nvcc ||
    die "the $preset preset needs the CUDA Toolkit, and nvcc is not on the PATH"
  need_packages "$preset" "$parts"
  check_preset "$preset"
  [[ $preset == *cuda ]] || headers=$(cuda_include_folder)
  if [[ $preset == *cuda && -n ${IG_CUDA_ARCHITECTURES:-} ]]; then
    options=(-UCMAKE_CUDA_ARCHITECTURES -DIG_CUDA_ARCHITECTURES="$IG_CUDA_ARCHITECTURES")
  elif [[ $preset == *cuda && ! -d $root/build/$preset ]] && has_gpu; then
    say "building for every GPU; IG_CUDA_ARCHITECTURES=native builds for this one, in half the time"
  fi
  mkdir -p -- "$root/build"
  quietly flock "$root/build/$preset.lock" cmake -S "$root" --preset "$preset" \
    -DIG_BUILD_DRIVERS=$drivers -DIG_BUILD_TESTS=$tests -DIG_CUDA_INCLUDE_DIRS="$headers" \
    -DIG_WARNINGS_ARE_ERRORS="${IG_WARNINGS_ARE_ERRORS:-OFF}" "${options[@]}"
}

# build PRESET PARTS TARGET...: silent if there is nothing to do.
build() {
  configure "$1" "$2"
  local folder=$root/build/$1
  local command=(flock "$folder.lock" cmake --build "$folder" --target "${@:3}")
  [[ $("${command[@]}" -- -n) == *"no work to do"* ]] ||
    "${command[@]}" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2 </dev/null
}
