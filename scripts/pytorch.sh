#!/usr/bin/env bash
# Installs the PyTorch package with pip, and runs tests/pytorch. Arguments go to pytest.
# With --sweep first, it runs the whole sweep over transformers' models, which takes the rest.
set -euo pipefail

root=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/..
source "$root/scripts/install.sh"
source "$root/scripts/build.sh"

need gcc g++ libc6-dev
need_from_pypi pytorch --no-compile torch==2.11.0 transformers==5.17.0 pytest==9.2.0

# Without a GPU the kernels would only cost minutes, so build as a machine without the Toolkit does.
options=()
has_gpu || options=(--config-settings cmake.define.CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
package=$root/build/pytorch
say "installing drivers/pytorch with pip into $package"
rm -rf -- "$package"
quietly python3 -m pip install --no-deps --target "$package" "${options[@]}" "$root/drivers/pytorch"

export PYTHONPATH=$package:${tools:?}/pytorch OMP_WAIT_POLICY=${OMP_WAIT_POLICY:-passive}
if [[ ${1-} == --sweep ]]; then
  PYTHONPATH+=:$root/tests/pytorch
  exec python3 -m sweep "${@:2}"
fi
exec python3 -m pytest -q -rs "$root/tests/pytorch" "$@"
