#include "fuzz/harness/mismatch.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/tensor.h"
#include "support/memory.h"

enum { MOST_RANGES = 8 };

static double excess(igh_sample sample) { return fabs(sample.got - sample.want) - sample.allowed; }

void igh_mismatch_add(igh_mismatch *mismatch, igh_sample sample) {
  int64_t position[4];
  igh_tensor_position(&mismatch->view, sample.index, position);
  for (int axis = 0; axis < mismatch->view.ndim; axis++) {
    if (!mismatch->count) mismatch->touched[axis] = igh_calloc(mismatch->view.shape[axis], 1);
    mismatch->touched[axis][position[axis]] = true;
  }
  if (mismatch->count < IGH_MISMATCH_SAMPLES) mismatch->first[mismatch->count] = sample;
  if (!mismatch->count || !(excess(sample) <= excess(mismatch->worst))) mismatch->worst = sample;
  mismatch->count++;
  mismatch->nans += isnan(sample.got) != 0;
  mismatch->zeros += sample.got == 0;
}

static void say_ranges(const bool *touched, int64_t extent, igh_text *report) {
  int ranges = 0;
  int64_t total = 0;
  for (int64_t at = 0; at < extent; at++) {
    if (!touched[at]) continue;
    int64_t first = at;
    while (at + 1 < extent && touched[at + 1]) at++;
    total += at - first + 1;
    if (++ranges > MOST_RANGES) continue;
    igh_say(report, "%c%" PRId64, ranges > 1 ? ',' : ' ', first);
    if (at > first) igh_say(report, "-%" PRId64, at);
  }
  igh_say(report, "%s (%" PRId64 "/%" PRId64 ")", ranges > MOST_RANGES ? ".." : "", total, extent);
}

static void say_sample(const ig_tensor *view, igh_sample sample, igh_text *report) {
  int64_t position[4];
  igh_tensor_position(view, sample.index, position);
  for (int axis = 0; axis < view->ndim; axis++) {
    igh_say(report, "%s%" PRId64, axis ? "," : " [", position[axis]);
  }
  igh_say(report, "] %.6g want %.6g", sample.got, sample.want);
  if (sample.allowed > 0) igh_say(report, " +-%.2g", sample.allowed);
}

bool igh_mismatch_finish(igh_mismatch *mismatch, igh_text *report) {
  if (!mismatch->count) return true;
  igh_say(report, "%s: %" PRId64 " wrong (%" PRId64 " NaN, %" PRId64 " zero) in", mismatch->name,
          mismatch->count, mismatch->nans, mismatch->zeros);
  for (int axis = 0; axis < mismatch->view.ndim; axis++) {
    igh_say(report, " %s", mismatch->axis_names[axis]);
    say_ranges(mismatch->touched[axis], mismatch->view.shape[axis], report);
    free(mismatch->touched[axis]);
  }
  igh_say(report, "\n ");
  for (int i = 0; i < IGH_MISMATCH_SAMPLES && i < mismatch->count; i++) {
    say_sample(&mismatch->view, mismatch->first[i], report);
    igh_say(report, ";");
  }
  igh_say(report, " worst");
  say_sample(&mismatch->view, mismatch->worst, report);
  igh_say(report, "\n");
  return false;
}
