#!/usr/bin/env python3
"""Checks each #include of the given files against the table in docs/internals/architecture.md.

Run it from the root of the tree.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = Path("docs/internals/architecture.md")
ROW = re.compile(r"^\| `([\w/]+/)` \|[^|]*\|([^|]*)\|$", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
PUBLIC = "include/"
ANYTHING = "anything"

Rules = dict[str, list[str]]


def read_rules() -> Rules:
    """Gives each folder the folders and files that its row names."""
    return {
        folder: [ANYTHING] if uses.strip() == ANYTHING else re.findall(r"`([^`]+)`", uses)
        for folder, uses in ROW.findall(TABLE.read_text())
    }


def folder_of(rules: Rules, path: str) -> str | None:
    return max((folder for folder in rules if path.startswith(folder)), key=len, default=None)


def may_use(rules: Rules, folder: str) -> set[str]:
    allowed = {folder, PUBLIC}
    pending = list(rules[folder])
    while pending:
        name = pending.pop()
        if name not in allowed:
            allowed.add(name)
            pending += rules.get(name, [])
    return allowed


def faults_of(rules: Rules, path: str) -> Iterator[str]:
    folder = folder_of(rules, path)
    if folder is None:
        yield f"{path}: no row of {TABLE} has its folder"
        return
    allowed = may_use(rules, folder)
    if ANYTHING in allowed:
        return
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        # As for the compiler, a file's own folder comes first. What is in neither is not ours.
        places = (os.path.relpath(Path(path).parent / match[1]), os.path.relpath(match[1]))
        target = next((place for place in places if os.path.isfile(place)), None)
        if target and not {target, folder_of(rules, target)} & allowed:
            yield f"{path}:{number}: {folder} may not use {target}; see {TABLE}"


def main() -> None:
    rules = read_rules()
    if faults := [fault for path in sys.argv[1:] for fault in faults_of(rules, path)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
