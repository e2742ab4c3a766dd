#!/usr/bin/env bash
# Builds the PyTorch package's wheel, installs it, and runs tests/pytorch. Arguments go to pytest.
# With --sweep first, it runs the whole sweep over transformers' models, which takes the rest.
# With --lint, it runs clang-tidy on the binding, which needs PyTorch's headers.
set -euo pipefail

root=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/..
source "$root/scripts/install.sh"
source "$root/scripts/build.sh"

need gcc g++ libc6-dev cmake ninja-build
need_from_pypi pytorch --no-compile torch==2.11.0 transformers==5.17.0 pytest==9.2.0 \
  psutil==7.2.2 scikit-build-core==1.2.1
export PYTHONPATH=${tools:?}/pytorch OMP_WAIT_POLICY=${OMP_WAIT_POLICY:-passive}

folder=$root/build/pytorch
options=(-C "build-dir=$folder/cmake" -C cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
  -C "cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=${IG_WARNINGS_ARE_ERRORS:-OFF}")
# Without a GPU the kernels would only cost minutes, so build as a machine without the Toolkit does.
has_gpu || options+=(-C cmake.define.CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
  -C "cmake.define.IG_CUDA_INCLUDE_DIRS=$(cuda_include_folder)")
say "building the wheel of drivers/pytorch in $folder, and installing it there"
rm -rf -- "$folder/wheel" "$folder/package"
quietly python3 -m pip wheel --no-deps --no-build-isolation --wheel-dir "$folder/wheel" \
  "${options[@]}" "$root/drivers/pytorch"
quietly python3 -m pip install --no-deps --target "$folder/package" "$folder"/wheel/*.whl
PYTHONPATH=$folder/package:$PYTHONPATH

case ${1-} in
  --sweep) PYTHONPATH+=:$root/tests/pytorch exec python3 -m sweep "${@:2}" ;;
  --lint)
    need clang-tidy
    exec clang-tidy --quiet -p="$folder/cmake" "$root"/drivers/pytorch/binding/*.cpp
    ;;
  *) exec python3 -m pytest -q -rsfE "$root/tests/pytorch" "$@" ;;
esac
