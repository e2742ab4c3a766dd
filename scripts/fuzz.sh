# Runs the fuzz targets, replays their findings and measures what their corpora cover.

# The targets that have a committed corpus.
corpus_names() { find "${root:?}/fuzz/corpus" -mindepth 1 -maxdepth 1 -type d -printf '%f\n' | sort; }

check_target() {
  local targets
  targets=$(ninja -C "$root/build/$1" -t targets all | sed -n 's/^replay_\([^:]*\):.*/\1/p' | sort)
  grep --quiet --line-regexp --fixed-strings -- "$2" <<<"$targets" ||
    die "unknown fuzz target '$2'; the targets are: ${targets//$'\n'/ }"
}

check_count() {
  [[ $2 =~ ^[1-9][0-9]{0,8}$ ]] || die "$1 takes a whole number from 1 to 999999999; got '$2'"
}

# Sets the caller's `scratch` to a folder that lasts until the script ends.
make_scratch() {
  scratch=$(mktemp -d)
  # shellcheck disable=SC2064 # the name is gone by the time of the exit
  trap "rm -rf -- ${scratch@Q}" EXIT
}

# fuzz_targets PRESET SECONDS SEED TARGET...: stops at the first finding.
fuzz_targets() {
  local preset=$1 seconds=$2 seed=$3 target scratch corpora
  shift 3
  build "$preset" library "${@/#/fuzz_}"
  make_scratch
  for target; do
    say "fuzzing $target: its corpus, then new inputs for $seconds seconds with seed $seed"
    # libFuzzer adds inputs to the first folder.
    corpora=("$scratch/$target")
    mkdir -- "${corpora[0]}"
    [[ ! -d $root/fuzz/corpus/$target ]] || corpora+=("$root/fuzz/corpus/$target")
    "$root/build/$preset/fuzz_$target" --seconds="$seconds" -seed="$seed" -verbosity=0 \
      -print_funcs=0 "${corpora[@]}"
  done
}

# replay_inputs PRESET TARGET FILE...
replay_inputs() {
  build "$1" library "replay_$2"
  "$root/build/$1/replay_$2" --verbose "${@:3}"
}

command_fuzz() {
  local seconds='' seed='' targets=() files=() preset
  while (($# > 0)); do
    case $1 in
      -h | --help) command_help && return ;;
      --seconds) check_count "$1" "${2:-}" && seconds=$2 && shift ;;
      --seed) check_count "$1" "${2:-}" && seed=$2 && shift ;;
      -*) die "unknown option '$1'; fuzz takes --seconds N and --seed N" ;;
      *)
        if ((${#targets[@]} == 0)); then
          targets=("$1")
        else
          [[ -e $1 ]] || die "there is no file '$1' to replay"
          files+=("$1")
        fi
        ;;
    esac
    shift
  done
  [[ ${#files[@]} == 0 || -z $seconds$seed ]] || die "a replay takes no --seconds or --seed"

  preset=$(choose_preset fuzz-cuda fuzz)
  case $preset in
    fuzz) say "the kernels run on the simulator" ;;
    fuzz-cuda) say "the kernels run on the GPU" ;;
    *) die "IG_PRESET is '$preset'; fuzz takes fuzz (the simulator) or fuzz-cuda (the GPU)" ;;
  esac
  configure "$preset" library
  if ((${#targets[@]} == 0)); then
    mapfile -t targets < <(corpus_names)
  else
    check_target "$preset" "${targets[0]}"
  fi
  if ((${#files[@]} > 0)); then
    replay_inputs "$preset" "${targets[0]}" "${files[@]}"
  else
    fuzz_targets "$preset" "${seconds:-60}" "${seed:-$((SRANDOM % 999999999 + 1))}" "${targets[@]}"
  fi
  say "no finding"
}

command_coverage() {
  (($# == 0)) || die "coverage takes no arguments; got: $*"
  local folder=$root/build/coverage targets target scratch
  mapfile -t targets < <(corpus_names)
  build coverage drivers "${targets[@]/#/replay_}"
  make_scratch
  for target in "${targets[@]}"; do
    LLVM_PROFILE_FILE=$scratch/%m.profraw "$folder/replay_$target" "$root/fuzz/corpus/$target"
  done
  llvm-profdata merge --output="$folder/corpora.profdata" "$scratch"/*.profraw
  local arguments=("$folder/libisograd.so" -instr-profile="$folder/corpora.profdata"
    "$root/fwd" "$root/bwd" "$root/core/rows")
  llvm-cov report -show-region-summary=false -show-branch-summary=false "${arguments[@]}"
  llvm-cov show -show-instantiations=false "${arguments[@]}" >"$folder/lines.txt"
  say "each line's count is in $folder/lines.txt"
}
