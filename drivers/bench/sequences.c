#include "drivers/bench/sequences.h"

#include <stdlib.h>

#include "support/memory.h"
#include "support/random.h"

static int32_t *shuffled(int64_t count) {
  int32_t *order = igh_calloc(count, sizeof *order);
  igh_random random = {1};
  for (int64_t i = 0; i < count; i++) {
    const int64_t other = (int64_t)(igh_random_uniform(&random) * (double)(i + 1));
    order[i] = order[other];
    order[other] = (int32_t)i;
  }
  return order;
}

bench_sequences bench_sequences_new(const bench_row *row) {
  bench_sequences all = {.count = row->batch,
                         .starts_q = igh_calloc(row->batch + 1, sizeof(int64_t)),
                         .starts_k = igh_calloc(row->batch + 1, sizeof(int64_t)),
                         .lengths_k = igh_calloc(row->batch, sizeof(int64_t))};
  for (int64_t i = 0; i < all.count; i++) {
    all.lengths_k[i] = bench_row_length(row, i);
    all.starts_k[i + 1] = all.starts_k[i] + all.lengths_k[i];
    all.starts_q[i + 1] = all.starts_q[i] + bench_row_queries(row, i);
  }
  if (row->page) {
    all.pages_each = (row->seq + row->page - 1) / row->page;
    all.pages = shuffled(all.count * all.pages_each);
  }
  return all;
}

void bench_sequences_free(bench_sequences *sequences) {
  free(sequences->starts_q);
  free(sequences->starts_k);
  free(sequences->lengths_k);
  free(sequences->pages);
}
