/* Seeded random numbers that are the same on every machine. */
#ifndef IGH_RANDOM_H
#define IGH_RANDOM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any state is a seed: igh_random random = {7}. */
typedef struct {
  uint64_t state;
} igh_random;

/* An independent generator for `key`, so that a value can depend on its position alone. */
igh_random igh_random_fork(igh_random parent, uint64_t key);

uint64_t igh_random_bits(igh_random *random);
int64_t igh_random_between(igh_random *random, int64_t low, int64_t high); /* ends included */
double igh_random_uniform(igh_random *random);                             /* in [0, 1) */
/* Mean 0, variance 1 and bell-shaped: a sum of four uniform numbers, so within 3.5 of 0. */
double igh_random_normal(igh_random *random);
/* Each value is mean + spread * igh_random_normal(random). */
void igh_random_normals(igh_random *random, double mean, double spread, int64_t count,
                        double *values);

#ifdef __cplusplus
}
#endif
#endif
