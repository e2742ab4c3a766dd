/* Gives one split a shard that the library takes but no split serves, so the job must end there.
 * The arguments are ring|heads|queries and key_ids|dv. */
#include <stdlib.h>
#include <string.h>

#include "drivers/parallel/heads.h"
#include "drivers/parallel/queries.h"
#include "drivers/parallel/ring.h"

enum { ROWS = 4, DIM = 8 };

int main(int argc, char **argv) {
  comm_start("refused_shard");
  if (argc != 3) comm_refuse("the arguments are ring|heads|queries and key_ids|dv");
  cp_group group = cp_open((ig_context){.size = sizeof(ig_context), .backend = IG_CPU}, COMM_MPI);
  static float x[ROWS][DIM];
  static float o[ROWS][DIM];
  static float dq[ROWS][DIM];
  static float dk[ROWS][DIM];
  static float lse[ROWS];
  static const int32_t ids[ROWS];
  const ig_tensor input = ig_tensor4(x, IG_F32, 1, ROWS, 1, DIM);
  ig_attention shard = {sizeof shard,
                        .q = input,
                        .k = input,
                        .v = input,
                        .o = ig_tensor4(o, IG_F32, 1, ROWS, 1, DIM),
                        .lse = ig_tensor3(lse, IG_F32, 1, 1, ROWS)};
  if (strcmp(argv[2], "key_ids") == 0) shard.key_ids = ig_tensor4(ids, IG_I32, 1, ROWS, 1, 1);
  const ig_tensor summed = ig_tensor4(dk, IG_F32, 1, ROWS, 1, DIM);
  const ig_attention_grads grads = {sizeof grads, .d_o = input,
                                    .dq = ig_tensor4(dq, IG_F32, 1, ROWS, 1, DIM), .dk = summed,
                                    .dv = summed};

  const int64_t cuts[] = {0, ROWS, ROWS};
  if (strcmp(argv[1], "ring") == 0) {
    cp_ring_forward(&group, cuts, &shard);
    cp_ring_backward(&group, cuts, &shard, &grads);
  } else if (strcmp(argv[1], "heads") == 0) {
    const ig_attention saved = cp_heads_forward(&group, cuts, &shard);
    cp_heads_backward(&group, cuts, &shard, &saved, &grads);
    cp_heads_free(&group, &saved);
  } else {
    const ig_attention saved = cp_queries_forward(&group, cuts, &shard);
    cp_queries_backward(&group, cuts, &shard, &saved, &grads);
    cp_queries_free(&group, &saved);
  }
  cp_close(&group);
  comm_finish();
  return EXIT_SUCCESS;
}
