#!/usr/bin/env python3
"""Plants bugs in a copy of the tree, one at a time, and times the fuzzers on the simulator."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bugs import BUGS, Bug

ROOT = Path(__file__).resolve().parents[2]

# The first pattern that matches a fuzzer's output names the report.
REPORTS = [
    (r"isograd simulator: [^:]*: ([^\n;:,]{1,70})", "simulator: {}"),
    (r"ERROR: AddressSanitizer: ([\w-]+)", "ASan: {}"),
    (r"runtime error: ([a-z ]+)", "UBSan: {}"),
    (r"ERROR: libFuzzer: (timeout)", "{}"),
    (r"differ in bits\n(\w+):", "{} differs in bits"),
    (r"a check failed\n(\w+): \d+ wrong", "{} is wrong"),
    (r"a check failed\n([^\n]{1,70})", "{}"),
]


def with_bug(bug: Bug, text: str) -> str:
    for old, new in bug.edits.items():
        if text.count(old) != 1:
            sys.exit(f"{bug.name}: {bug.path} has {old!r} {text.count(old)} times; expected once")
        text = text.replace(old, new)
    return text


def must_run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def copy_tree(copy: Path) -> None:
    names = must_run("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)


def configure(copy: Path) -> None:
    """Takes cuRAND's headers from where the tree's own fuzz build found them."""
    cache = ROOT / "build/fuzz/CMakeCache.txt"
    if not cache.exists():
        sys.exit("run ./run build fuzz first: it installs what the fuzzers need")
    headers = re.findall(r"^IG_CUDA_INCLUDE_DIRS:.*", cache.read_text(), re.MULTILINE)
    parts = ["-DIG_BUILD_DRIVERS=OFF", "-DIG_BUILD_TESTS=OFF"]
    must_run("cmake", "-S", copy, "--preset=fuzz", *parts, f"-D{headers[0]}")


def build(copy: Path, target: str) -> None:
    must_run(
        "cmake", "--build", copy / "build/fuzz", "--target", f"fuzz_{target}", f"replay_{target}"
    )


def name_report(output: str) -> str:
    for pattern, name in REPORTS:
        if match := re.search(pattern, output):
            return name.format(match[1].strip())
    return "crash"


def hunt(copy: Path, bug: Bug, seed: int, seconds: int) -> Path | None:
    """Prints the bug's row, and gives the input that found it."""
    programs = copy / "build/fuzz"
    command = [f"{programs}/fuzz_{bug.target}", f"-seed={seed}", f"-max_total_time={seconds}"]
    command.append("-print_funcs=0")
    start = time.monotonic()
    output = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    taken = time.monotonic() - start
    inputs = re.search(r": (\d+) inputs, ", output)
    if not inputs:
        sys.exit(f"{bug.name}: the fuzzer did not run:\n{output}")
    finding = re.search(r"^\./run fuzz \w+ '(.*)'$", output, re.MULTILINE)
    report = name_report(output) if finding and taken <= seconds else "NOT FOUND"
    if finding and replays_cleanly(copy, bug, Path(finding[1])):
        sys.exit(f"{bug.name}: the finding does not replay:\n{output}")
    print(f"| `{bug.name}` | {bug.what} | {taken:.1f} | {inputs[1]} | {report} |", flush=True)
    return Path(finding[1]) if finding and taken <= seconds else None


def replays_cleanly(copy: Path, bug: Bug, finding: Path) -> bool:
    replayer = copy / f"build/fuzz/replay_{bug.target}"
    return subprocess.run([replayer, finding], capture_output=True).returncode == 0


def plant_all(copy: Path, bugs: list[Bug], seed: int, seconds: int) -> dict[str, Path]:
    print("| Bug | What is wrong | Seconds | Inputs | Report |\n|---|---|--:|--:|---|", flush=True)
    findings = {}
    for bug in bugs:
        source = copy / bug.path
        clean = source.read_text()
        source.write_text(with_bug(bug, clean))
        build(copy, bug.target)
        if finding := hunt(copy, bug, seed, seconds):
            findings[bug.name] = finding
        source.write_text(clean)
    # A finding counts only if the planted bug was its cause.
    for bug in bugs:
        build(copy, bug.target)
        if bug.name in findings and not replays_cleanly(copy, bug, findings[bug.name]):
            kept = shutil.copy(findings[bug.name], ROOT / "build/fuzz")
            sys.exit(f"{bug.name}: {kept} fails without the bug too")
    return findings


def main() -> None:
    by_name = {bug.name: bug for bug in BUGS}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Bugs: " + " ".join(by_name))
    parser.add_argument("names", nargs="*", metavar="BUG", help="all of them by default")
    parser.add_argument("--seconds", type=int, default=300, help="for each bug (300)")
    parser.add_argument("--seed", type=int, default=1, help="libFuzzer's (1)")
    parser.add_argument("--check", action="store_true", help="only check that the bugs still fit")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save findings as DIR/TARGET/BUG")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in by_name]:
        parser.error(f"unknown bug {unknown[0]!r}; the bugs are: {' '.join(by_name)}")
    if options.seconds < 1 or options.seed < 1:
        parser.error("--seconds and --seed must be 1 or more")
    bugs = [by_name[name] for name in options.names] or BUGS
    for bug in bugs:
        with_bug(bug, (ROOT / bug.path).read_text())
    if options.check:
        return
    with tempfile.TemporaryDirectory(prefix="isograd-planted-") as folder:
        copy_tree(Path(folder))
        configure(Path(folder))
        findings = plant_all(Path(folder), bugs, options.seed, options.seconds)
        for name, finding in findings.items() if options.keep else ():
            (options.keep / by_name[name].target).mkdir(parents=True, exist_ok=True)
            shutil.copy(finding, options.keep / by_name[name].target / name)
    if missed := [bug.name for bug in bugs if bug.name not in findings]:
        sys.exit(f"not found: {' '.join(missed)}")


if __name__ == "__main__":
    main()
