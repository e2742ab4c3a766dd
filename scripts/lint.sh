# Formatters and static analysers. All of them run, so that one pass shows every finding.

# sources PATTERN...: NUL-separated paths, new files included.
sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

on_sources() {
  local patterns
  read -r -a patterns <<<"$1"
  sources "${patterns[@]}" | xargs -0 --no-run-if-empty "${@:2}"
}

# Prints "-p=FOLDER FILE" for each C file, from the first of the given presets that compiles it.
tidy_jobs() {
  local file preset
  while IFS= read -r -d '' file; do
    for preset; do
      if grep --quiet --fixed-strings "${root:?}/$file\"" "build/$preset/compile_commands.json"; then
        printf '%s\0' "-p=build/$preset" "$file"
        break
      fi
    done
  done < <(sources '*.c')
}

# The C++ files that the sim preset compiles: the simulator, and a wrapper for each kernel file.
# A family's variants share their source, so its first stands for all. So does its first fitted one.
cpp_sources() {
  sed -n 's/^ *"file": "\(.*\.cpp\)",\?$/\1/p' build/sim/compile_commands.json |
    awk -v ORS='\0' '{ family = $0; sub(/_(bf16|f16|f32)_[0-9][^\/]*$/, "", family) }
      !seen[family, /_b?f16_[0-9]+_[0-9]+_/]++'
}

tidy() { xargs -0 -P "$(nproc)" "$@" 2>&1 | sed '/^[0-9]* warnings\? generated\.$/d'; }

lint_clang_format() { on_sources '*.c *.h *.cpp *.cu *.cuh' clang-format --dry-run --Werror; }

lint_includes() { on_sources '*.c *.h *.cpp *.cu *.cuh' python3 scripts/check_includes.py; }

lint_clang_tidy() {
  tidy_jobs "${presets[@]}" | tidy -n 2 clang-tidy --quiet
}

# CMake leaves the standard out where it is the build compiler's default.
lint_clang_tidy_kernels() {
  cpp_sources | tidy -n 1 clang-tidy --quiet -p=build/sim --extra-arg=-std=gnu++17
}

lint_shellcheck() { on_sources 'run .ci/run *.sh' shellcheck; }

lint_ruff() {
  "${tools:?}/lint/bin/ruff" check --quiet && "$tools/lint/bin/ruff" format --quiet --diff
}

lint_mypy() { PYTHONPATH=$tools/lint on_sources '*.py :!tests' python3 -m mypy; }

command_lint() {
  (($# == 0)) || die "lint takes no arguments; got: $*"
  cd "${root:?}" || return
  need git clang clang-format clang-tidy libomp-dev shellcheck
  need_from_pypi lint ruff==0.17.8 mypy==2.5.0
  local preset presets=(cpu sim) linter failures=()
  if has_program nvcc; then
    presets+=(cuda)
  else
    say "without nvcc, clang-tidy skips the files that only the cuda preset compiles"
  fi
  for preset in "${presets[@]}"; do
    configure "$preset" everything
  done
  for linter in clang-format includes shellcheck ruff mypy clang-tidy clang-tidy-kernels; do
    say "$linter"
    "lint_${linter//-/_}" || failures+=("$linter")
  done
  ((${#failures[@]} == 0)) || die "findings from: ${failures[*]}"
}
