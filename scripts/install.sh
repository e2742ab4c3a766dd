# Installs what is missing. Its messages go to stderr, which leaves stdout to the programs.
tools=${root:?}/build/tools

say() { printf 'run: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 2
}

has_program() { command -v "$1" >/dev/null; }

# quietly COMMAND...: shows the output only if the command fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) && return
  printf '%s\n' "$output" >&2
  return 1
}

has_package() {
  case $1 in
    gcc) has_program "${CC:-cc}" ;;
    g++) has_program "${CXX:-c++}" ;;
    libc6-dev) "${CC:-cc}" -E -include stdio.h - </dev/null ;;
    ninja-build) has_program ninja ;;
    libboost-context-dev) "${CXX:-c++}" -E -x c++ -include boost/context/fiber.hpp /dev/null ;;
    libclang-rt-dev) compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" ;;
    llvm) has_program llvm-cov ;;
    libcriterion-dev) pkg-config --exists criterion ;;
    libopenblas-dev) pkg-config --exists openblas ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libopenmpi-dev) has_program mpicc && mpicc -E -include mpi.h - </dev/null ;;
    openmpi-bin) has_program mpirun ;;
    libomp-dev) clang -fopenmp -E -include omp.h - </dev/null ;;
    python3-pip) python3 -m pip --version ;;
    *) has_program "$1" ;;
  esac &>/dev/null
}

# need PACKAGE...: Debian's names.
need() {
  local package missing=() as_root=()
  for package; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  has_program apt-get || die "install your system's equivalents of these: ${missing[*]}"
  if ((EUID != 0)); then
    has_program sudo || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing with apt: ${missing[*]}"
  # One unreachable source fails the update, and need not fail the install.
  quietly "${as_root[@]}" apt-get update || true
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --no-install-recommends "${missing[@]}" ||
    die "apt could not install: ${missing[*]}"
}

# need_from_conda NAME PACKAGE...: installs from conda-forge into build/tools/NAME.
need_from_conda() {
  local folder=$tools/$1
  shift
  [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
  has_program micromamba || die "install micromamba, which gets these from conda-forge: $*"
  say "installing with micromamba into $folder: $*"
  rm -rf -- "$folder"
  quietly micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge \
    "$@" || die "micromamba could not install: $*"
  echo "$*" >"$folder/installed"
}

# need_from_pypi NAME PIP_ARGUMENTS...: installs into build/tools/NAME.
need_from_pypi() {
  local folder=$tools/$1
  shift
  [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
  need python3-pip
  say "installing with pip into $folder: $*"
  rm -rf -- "$folder"
  quietly python3 -m pip install --only-binary :all: --target "$folder" "$@" ||
    die "pip could not install: $*"
  echo "$*" >"$folder/installed"
}
