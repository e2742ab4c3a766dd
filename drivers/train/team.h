/* The processes that train one model. isograd-train links team_of_one.c, and isograd-train-mpi
 * team_mpi.c. Every rank makes the same calls, in the same order. */
#ifndef TRAIN_TEAM_H
#define TRAIN_TEAM_H

#include "model.h"

typedef enum { TRAIN_ANY_TRANSPORT, TRAIN_MPI, TRAIN_NCCL } train_transport;

/* From here on only rank 0 has a stdout, and train_fail on any rank ends all. No other call but
 * train_team_leave may come before train_team_connect. */
void train_team_join(void);
void train_team_connect(const train_model *model, train_transport transport);
void train_team_leave(void);

/* At any time after train_team_join. */
int train_rank(void);
int train_ranks(void);

/* On the host: slice r of `all` is rank r's `mine`. */
void train_team_gather(const void *mine, void *all, size_t bytes);
/* Gives every rank ((g0 + g1) + g2) + ..., where gr is rank r's gradients. */
void train_team_sum_gradients(train_model *model);
/* train_fail, for a failure that every rank meets at once. */
__attribute__((noreturn)) void train_team_refuse(const char *line);

#endif
