/* Collects the wrong elements of a tensor and says where they lie, axis by axis. */
#ifndef IGH_MISMATCH_H
#define IGH_MISMATCH_H

#include "fuzz/harness/text.h"
#include "isograd.h"

enum { IGH_MISMATCH_SAMPLES = 3 };

typedef struct {
  int64_t index;
  double got, want, allowed;
} igh_sample;

/* Set the first three fields and leave the rest zero. */
typedef struct {
  const char *name;
  const char *axis_names[4];
  ig_tensor view;

  int64_t count, nans, zeros;
  bool *touched[4];
  igh_sample first[IGH_MISMATCH_SAMPLES], worst;
} igh_mismatch;

void igh_mismatch_add(igh_mismatch *mismatch, igh_sample sample);
/* Frees it. True if nothing was added; otherwise it is described in `report`. */
bool igh_mismatch_finish(igh_mismatch *mismatch, igh_text *report);

#endif
