#include "support/random.h"

#include <math.h>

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
  uint64_t bits = igh_random_bits(random);
  int sum = 0;
  for (int shift = 0; shift < 64; shift += 16) sum += (int)(bits >> shift & 0xffff);
  return (sum - 2 * 0xffff) * (sqrt(3) / 0x10000);
}
