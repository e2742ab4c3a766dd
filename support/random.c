#include "support/random.h"

#include <math.h>

#include "support/vectors.h"

/* SplitMix64. */
uint64_t igh_random_bits(igh_random *random) {
  uint64_t bits = random->state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

igh_random igh_random_fork(igh_random parent, uint64_t key) {
  igh_random mixed = {igh_random_bits(&parent) ^ key};
  return (igh_random){igh_random_bits(&mixed)};
}

int64_t igh_random_between(igh_random *random, int64_t low, int64_t high) {
  return low + (int64_t)(igh_random_bits(random) % (uint64_t)(high - low + 1));
}

double igh_random_uniform(igh_random *random) {
  return (double)(igh_random_bits(random) >> 11) * 0x1p-53;
}

double igh_random_normal(igh_random *random) {
  const uint64_t bits = igh_random_bits(random);
  const uint64_t every_other = UINT64_C(0x0000ffff0000ffff);
  const uint64_t pairs = (bits & every_other) + (bits >> 16 & every_other);
  const int sum = (int)(uint32_t)(pairs + (pairs >> 32));
  return (sum - 2 * 0xffff) * (sqrt(3) / 0x10000);
}

IGH_WIDEST_VECTORS void igh_random_normals(igh_random *random, double mean, double spread,
                                           int64_t count, double *values) {
  igh_random own = *random;
  for (int64_t i = 0; i < count; i++) values[i] = mean + spread * igh_random_normal(&own);
  *random = own;
}
