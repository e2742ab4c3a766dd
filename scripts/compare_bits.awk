# Compares the lines of fuzz/targets/bits.h in two files: the old library's, then the new one's.
# It exits with 0 for the same bits, 1 for a change, and 2 if nothing could be compared.

function note_change(input, call, what) {
  if (!(input in changes)) {
    changed[++changed_count] = input
    changes[input] = call ": " what
  } else {
    changes[input] = changes[input] (call == last_call ? ", " : "; " call ": ") what
  }
  last_call = call
}

BEGIN { FS = "\t" }

FILENAME == ARGV[1] {
  if ($3 != "refused") {
    old_hash[$1, $2, $3] = $4
    old_served[$1, $2]
    unmatched[$1, $2, $3]
  } else {
    refusals++
    if (!($1 in refusal)) refusal[refused[++refused_count] = $1] = $2 ": " $4
  }
  next
}

# A call that the old library did not serve has no bits to keep.
($1, $2) in old_served {
  if (!($1 in compared)) inputs++
  compared[$1]
  outputs++
  # Without the empty strings, awk would compare hashes such as 1e999 as numbers.
  if ($3 == "refused") note_change($1, $2, "now refused (" $4 ")")
  else if (old_hash[$1, $2, $3] "" != $4 "") note_change($1, $2, $3)
  delete unmatched[$1, $2, $3]
}

END {
  # A refusal has already been noted, and takes the outputs of later calls with it.
  for (key in unmatched) {
    split(key, line, SUBSEP)
    if (!(line[1] in changes)) note_change(line[1], line[2], line[3] " is missing")
  }
  for (i = 1; i <= refused_count; i++) print "not comparable " refused[i] ": " refusal[refused[i]]
  for (i = 1; i <= changed_count; i++) print "changed " changed[i] ": " changes[changed[i]]
  printf "%d inputs compared, in %d outputs: %d changed\n", inputs, outputs, changed_count
  if (refusals) {
    printf "%d calls of %d inputs are not comparable, since the old library refuses them\n",
      refusals, refused_count
  }
  if (!inputs) print "nothing was compared"
  exit !inputs ? 2 : changed_count > 0
}
