/* Users' own kernels and their targets keep the includes that the first release documents. */
#include <criterion/criterion.h>

#include "core/launch.h"

extern const ig_kernel igt_own_kernel;

Test(layout, an_own_kernel_builds_with_the_first_paths) {
  cr_expect_str_eq(igt_own_kernel.name, "igt_own_kernel");
  cr_expect_eq(igt_own_kernel.threads, 32);
  cr_expect_eq(igt_own_kernel.isa, IG_ISA_sm80);
}
