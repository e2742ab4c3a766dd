# Runs CTest's suites, and counts the Criterion tests inside them.

# Prints "passed failed skipped" for a TAP report.
count_results() {
  awk '/^ok .*# SKIP/ { skipped++; next }
       /^ok / { passed++ }
       /^not ok / { failed++ }
       END { print passed + 0, failed + 0, skipped + 0 }' "$1"
}

# run_suite FOLDER SUITE: adds to the caller's passed, failed and skipped.
run_suite() {
  local report=$1/tests/$2.tap status=0 output passes failures skips
  : >"$report"
  output=$(ctest --test-dir "$1" --tests-regex "^$2\$" --output-on-failure 2>&1 </dev/null) ||
    status=$?
  read -r passes failures skips < <(count_results "$report")
  # A suite that dies or reports no test is a failure too. One that skips all its tests only fails
  # the run if the others do the same.
  if ((failures == 0 && (passes > 0 ? status != 0 : skips == 0))); then failures=1; fi
  ((failures == 0)) || printf '%s\n' "$output" >&2
  sed -n -e 's/^ok - \([^ ]*\).*# SKIP */  skipped \1: /p' \
    -e 's/^not ok - \([^ ]*\).*/  FAILED \1/p' "$report"
  echo "$2: $passes ok, $failures not ok, $skips not run"
  passed=$((passed + passes)) failed=$((failed + failures)) skipped=$((skipped + skips))
}

command_test() {
  local preset folder suite suites passed=0 failed=0 skipped=0
  preset=$(choose_preset cuda sim)
  folder=${root:?}/build/$preset
  configure "$preset" everything
  mapfile -t suites < <(ctest --test-dir "$folder" --show-only | sed -n 's/^ *Test *#[0-9]*: //p')
  for suite; do
    [[ " ${suites[*]} " == *" $suite "* ]] ||
      die "unknown suite '$suite'; the suites are: ${suites[*]}"
  done
  (($# == 0)) || suites=("$@")
  build "$preset" everything "${suites[@]/#/test_}"
  for suite in "${suites[@]}"; do
    run_suite "$folder" "$suite"
  done
  echo "$passed passed, $failed failed, $skipped skipped"
  ((passed + failed > 0)) || say "no test ran"
  ((failed == 0 && passed > 0))
}
