#!/bin/sh
# A compiler launcher. ptxas reports that it serialised wgmma, or added waits to it, only as
# information (C7500 to C7519), so -Werror lets a much slower kernel through.
output=$("$@" 2>&1)
status=$?
[ -z "$output" ] || printf '%s\n' "$output" >&2
case $output in
  *"(C75"[01][0-9]")"*)
    echo "error: ptxas could not keep wgmma asynchronous; see its message above" >&2
    exit 1
    ;;
esac
exit "$status"
