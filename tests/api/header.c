/* guest.c has compiled without a warning, or this suite would not exist. Here it links and runs. */
#include <criterion/criterion.h>

float igt_guest_c99(void);
float igt_guest_c99_cuda(void);
float igt_guest_cxx17(void);
float igt_guest_cxx17_cuda(void);

Test(header, serves_c99_alone_and_beside_cudas_headers) {
  cr_expect_eq(igt_guest_c99(), 5);
  cr_expect_eq(igt_guest_c99_cuda(), 5);
}

Test(header, serves_cxx17_alone_and_beside_cudas_headers) {
  cr_expect_eq(igt_guest_cxx17(), 5);
  cr_expect_eq(igt_guest_cxx17_cuda(), 5);
}
