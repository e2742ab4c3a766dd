/* A new dtype must not compile where it is not handled. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/script/script.h"

#define OPTIONS \
  " -fsyntax-only -I. -I'" IGT_ROOT "/include' -I'" IGT_ROOT "' -isystem '" IGT_CUDA_HEADERS "' "
#define HOST "'" IGT_CC "' -Werror=switch" OPTIONS
#define KERNEL "'" IGT_CXX "' -std=c++17 -x c++ '-DIG_HOST_PTX=\"fuzz/sim/ptx.h\"'" OPTIONS

/* Each leaves an edited copy of a header, which the compiler finds first. */
#define ADD_TO_ENUM \
  "sed 's/IG_U8 }/IG_U8, IG_NEW }/' '" IGT_ROOT "/include/isograd.h' >isograd.h && "
#define ADD_TO_FLOATS                                                      \
  "mkdir -p core/base && sed 's/X(bf16, context)/& X(f64, context)/; "     \
  "s/#define IG_DTYPE_f32 .*/&\\n#define IG_DTYPE_f64 IG_F64/' '" IGT_ROOT \
  "/core/base/dtypes.h' >core/base/dtypes.h && "

static const char *const unhandled = "a dtype is not handled here";

/* The compiler must point at that very file, and not only at one that it includes. */
static void expect_error(const char *command, const char *file, const char *reason) {
  const outcome result = run("%s '" IGT_ROOT
                             "/%s' 2>log; grep -q 'error: .*%s' log && "
                             "grep -qE '%s:[0-9]+:[0-9]+: (error|note)' log",
                             command, file, reason, file);
  cr_expect_eq(result.status, 0, "%s takes a new dtype without an error", file);
}

Test(layout, host_code_must_learn_a_new_ig_dtype) {
  expect_error(ADD_TO_ENUM HOST, "core/base/tensor.c", "IG_NEW");
  expect_error(ADD_TO_ENUM HOST, "reference/elements.c", "IG_NEW");
  expect_error(ADD_TO_ENUM HOST, "support/element.c", "IG_NEW");
}

Test(layout, kernels_must_learn_a_new_float_type) {
  expect_error(ADD_TO_FLOATS KERNEL, "core/device/element.cuh", unhandled);
  expect_error(ADD_TO_FLOATS KERNEL, "core/plan/clear_outside.cu", unhandled);
  expect_error(ADD_TO_FLOATS KERNEL, "core/plan/copy_rows.cu", unhandled);
  expect_error(ADD_TO_FLOATS KERNEL, "core/rows/fold.cu", unhandled);
  expect_error(ADD_TO_FLOATS HOST, "core/rows/access.c", unhandled);
}

Test(layout, an_instruction_refuses_a_type_that_it_lacks) {
  const outcome result =
      run("printf '%%s\\n' '#include \"core/device/ptx.cuh\"' 'struct New { uint16_t bits; };' "
          "'auto pair = ig::ptx::pack<New>(0, 0);' | " KERNEL "- 2>&1 | grep error");
  cr_expect(strstr(result.text, unhandled), "%s", result.text);
}
