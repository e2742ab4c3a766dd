# Compares the bits of two libraries' outputs over the fuzzers' corpora. One set of replay programs
# runs on both, so both get the same calls, whatever their own fuzzers drew.

# `arguments` is left out: what its tensors hold depends on the workspace that a library asks for.
bits_targets=(attention canvas merge rows)

# resolve_library NAME: prints the absolute path of a library's folder, or the hash of a commit.
resolve_library() {
  if [[ -f $1/libisograd.so ]]; then
    realpath -- "$1"
  elif ! git -C "${root:?}" rev-parse --quiet --verify --end-of-options "$1^{commit}" 2>/dev/null; then
    die "'$1' is neither a commit of this repository nor a folder that holds libisograd.so"
  fi
}

bits_preset() {
  local preset
  preset=$(choose_preset cuda sim)
  [[ $preset =~ ^(sim|cuda)$ ]] ||
    die "IG_PRESET is '$preset'; bits takes sim (the simulator) or cuda (the GPU)"
  echo "$preset"
}

# build_commit COMMIT PRESET: the commit's own ./run builds it, in build/bits/COMMIT.
build_commit() {
  local folder=$root/build/bits/$1
  if [[ ! -d $folder ]]; then
    git -C "$root" cat-file -e "$1:run" 2>/dev/null || die "commit $1 has no ./run to build it"
    say "building commit $1 in $folder, where it stays for the next time"
    # The folder gets its name once it is whole, so an interruption leaves no half of a commit.
    mkdir -p -- "$folder.part/build" "${tools:?}"
    git -C "$root" archive "$1" | tar -x -C "$folder.part"
    ln -sfT -- "$tools" "$folder.part/build/tools"
    mv -T -- "$folder.part" "$folder"
  fi
  IG_WARNINGS_ARE_ERRORS=OFF "$folder/run" build "$2" >/dev/null || die "commit $1 does not build"
}

# Turns the named variable from a commit into the folder of its library. A folder stays as it is.
provide_library() {
  local -n library=$1
  local preset
  [[ $library != /* ]] || return 0
  preset=$(bits_preset)
  build_commit "$library" "$preset"
  library=$root/build/bits/$library/build/$preset
}

# print_hashes PROGRAM FOLDER CORPUS TARGET: the lines of fuzz/targets/bits.h, on FOLDER's library.
print_hashes() {
  local link=${scratch:?}/libisograd.so
  # LD_PRELOAD would split the library's own path at a space.
  ln -sfT -- "$2/libisograd.so" "$link"
  if ! env --chdir="$3" LD_PRELOAD="$link" "$1" --bits "$4" >"$scratch/lines" 2>"$scratch/log"; then
    cat -- "$scratch/log" >&2
    die "$1 failed with the library in $2"
  fi
  [[ $(head -n 1 -- "$scratch/lines") == "$link" ]] || die "$1 could not load $2/libisograd.so"
  tail -n +2 -- "$scratch/lines"
}

command_bits() {
  local names=() corpus=$root/fuzz/corpus targets=() target old new='' programs preset scratch
  while (($# > 0)); do
    case $1 in
      -h | --help) command_help && return ;;
      --corpus)
        [[ -d ${2:-} ]] || die "--corpus takes a folder like fuzz/corpus; got '${2:-}'"
        corpus=$2 && shift
        ;;
      -*) die "unknown option '$1'; bits takes --corpus FOLDER" ;;
      *) names+=("$1") ;;
    esac
    shift
  done
  ((${#names[@]} == 1 || ${#names[@]} == 2)) ||
    die "bits takes OLD and perhaps NEW, each a commit or a folder that holds libisograd.so"
  for target in "${bits_targets[@]}"; do
    [[ ! -d $corpus/$target ]] || targets+=("$target")
  done
  ((${#targets[@]} > 0)) || die "$corpus has none of these folders: ${bits_targets[*]}"
  old=$(resolve_library "${names[0]}")
  ((${#names[@]} == 1)) || new=$(resolve_library "${names[1]}")

  # A folder that brings its own programs needs no compiler on this machine.
  if [[ $new == /* && -x $new/replay_${targets[0]} ]]; then
    programs=$new
  else
    preset=$(bits_preset)
    programs=$root/build/$preset
    [[ $old != "$(realpath -m -- "$programs")" ]] ||
      die "OLD is $programs, which this would rebuild; give a commit, or a copy of that folder"
    build "$preset" drivers "${targets[@]/#/replay_}"
  fi
  new=${new:-$programs}
  provide_library old
  provide_library new

  make_scratch
  for target in "${targets[@]}"; do
    [[ -x $programs/replay_$target ]] || die "there is no program $programs/replay_$target"
    say "replaying $target on both libraries"
    print_hashes "$programs/replay_$target" "$old" "$corpus" "$target" >>"$scratch/old"
    print_hashes "$programs/replay_$target" "$new" "$corpus" "$target" >>"$scratch/new"
  done
  awk -f "$root/scripts/compare_bits.awk" "$scratch/old" "$scratch/new"
}
