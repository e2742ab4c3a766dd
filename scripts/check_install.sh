#!/usr/bin/env bash
# Builds and runs projects outside the checkout: from build/PRESET's archive, and from the git URL
# of the last commit. They go in FOLDER, or else in a temporary one.
set -euo pipefail

fail() {
  printf 'check_install: %s\n' "$*" >&2
  exit 1
}

[[ $# -le 2 && ${1:-} =~ ^(cpu|cuda)$ ]] || fail "usage: $0 cpu|cuda [FOLDER]"
preset=$1
root=$(readlink -f -- "$(dirname -- "${BASH_SOURCE[0]}")/..")
build=$root/build/$preset
[[ -f $build/CMakeCache.txt ]] || fail "there is no $build; make it with ./run build $preset"
source "$root/scripts/install.sh"
source "$root/scripts/build.sh"
need git pkg-config

if (($# == 2)); then
  mkdir -- "$2"
  work=$(readlink -f -- "$2")
else
  work=$(mktemp -d)
  trap 'rm -rf -- "$work"' EXIT
fi
prefix="$work/moved here"
sources="$work/my project"
unset LD_LIBRARY_PATH

unpack_archive() {
  quietly cmake --build "$build" --target isograd isograd_static
  quietly cpack --config "$build/CPackConfig.cmake" -B "$work/archive"
  mkdir -- "$prefix"
  tar -xzf "$work"/archive/isograd-*-"$preset".tar.gz -C "$prefix" --strip-components=1
  rm -r -- "$work/archive"
  libdir=$(dirname -- "$(find "$prefix" -name libisograd.a)")
  [[ -s $prefix/share/doc/isograd/LICENSE ]] || fail "the archive has no licence"
  ! grep -rIF "$root/" "$prefix" || fail "the archive names the checkout"
}

# check_names LIBRARY NM_OPTION
check_names() {
  diff <(sed -n 's/^[a-z].*[ *]\(ig_[a-z0-9_]*\)(.*/\1/p' "$prefix/include/isograd.h" | sort) \
    <(nm "$2" --defined-only "$libdir/$1" | awk 'NF == 3 { print $3 }' | sort) ||
    fail "$1 does not show exactly the header's functions"
}

# run_program PATH: its name ends in the kind of library that it must use.
run_program() {
  local kind=static output
  [[ $(readelf --dynamic "$1") != *"[libisograd.so.0]"* ]] || kind=shared
  [[ $1 == *-$kind ]] || fail "$1 uses the $kind library"
  if output=$("$1" 2>&1); then
    echo "ok ${1#"$work/"}: ${output##*$'\n'}"
  elif [[ $preset == cuda && $output == *"no GPU"* ]] && ! has_gpu; then
    echo "built, not run ${1#"$work/"}: it needs a GPU"
  else
    fail "$1 failed: $output"
  fi
}

# check_project NAME CMAKE_OPTION...
check_project() {
  local program
  quietly cmake -G Ninja -S "$sources/$1" -B "$work/$1 build" "${@:2}"
  quietly cmake --build "$work/$1 build"
  for program in "$work/$1 build"/*-{shared,static}; do run_program "$program"; done
}

check_pkg_config() {
  local -x PKG_CONFIG_PATH=$libdir/pkgconfig
  local compile=("${CC:-cc}" -std=c99 -Wall -Wextra -pedantic -Werror "$sources/consumer.c"
    "-DPACKAGE_VERSION=\"$(pkg-config --modversion isograd)\"")
  # pkg-config escapes spaces, and xargs reads that.
  pkg-config --cflags --libs isograd |
    xargs "${compile[@]}" -o "$work/pkg-config-shared" -Wl,-rpath,"$libdir"
  pkg-config --cflags --libs --static isograd |
    xargs "${compile[@]}" -o "$work/pkg-config-static" -Wl,--as-needed -l:libisograd.a
  run_program "$work/pkg-config-shared"
  run_program "$work/pkg-config-static"
}

check_fetch() {
  local folder="$work/parent build"
  check_project parent -DURL="file://$root" -DCOMMIT="$(git -C "$root" rev-parse HEAD)" \
    -DIG_DEVICE=none -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DIG_CUDA_INCLUDE_DIRS="$(sed -n 's/^IG_CUDA_INCLUDE_DIRS:[A-Z]*=//p' "$build/CMakeCache.txt")"
  ! grep -E '"command".* -(Wall|std=|fvisibility|fPI|fopenmp|fno-).*consumer\.c' \
    "$folder/compile_commands.json" || fail "isograd's flags reach its parent"
  [[ $(ctest --test-dir "$folder" --show-only) == *"Total Tests: 0"* ]] ||
    fail "isograd adds tests to its parent"
  quietly cmake --install "$folder" --prefix "$work/parent prefix"
  [[ ! -e "$work/parent prefix" ]] || fail "isograd installs itself with its parent"
}

cp -r -- "$root/tests/install" "$sources"
for example in "$root"/drivers/examples/*.{c,cpp}; do
  (($(wc -l <"$example") < 100)) || fail "$example has 100 lines or more"
  cp -- "$example" "$sources"
done
unpack_archive
check_names libisograd.so --dynamic
check_names libisograd.a --extern-only
check_project package -DCMAKE_PREFIX_PATH="$prefix" -DWITH_CUDA="$([[ $preset == cpu ]] || echo ON)"
check_pkg_config
check_fetch
echo "the $preset archive and the git URL both work"
