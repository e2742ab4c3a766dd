/* Every result is rounded once from f64, to nearest even. A gather shows the conversions alone. */
#include "tests/reference/options.h"

SUITE(rounding);

static const ig_dtype halves[] = {IG_F16, IG_BF16};

static ig_tensor converted(ig_tensor from, ig_dtype dtype) {
  const int64_t width = size_of(from);
  const ig_rows rows = {.table = ig_tensor2(from.data, from.dtype, 1, width),
                        .ids = INTEGERS(IG_I32, 0),
                        .values = blank(ig_tensor2(NULL, dtype, 1, width))};
  gather(rows);
  from.data = rows.values.data;
  from.dtype = dtype;
  return from;
}

static bool identical(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static ig_tensor every_value(ig_dtype dtype) {
  const ig_tensor all = blank(ig_tensor1(NULL, dtype, 1 << 16));
  for (int bits = 0; bits < 1 << 16; bits++) ((uint16_t *)all.data)[bits] = (uint16_t)bits;
  return all;
}

Test(rounding, every_16_bit_value_survives_widening_and_narrowing) {
  for (int h = 0; h < COUNT(halves); h++) {
    const ig_tensor all = every_value(halves[h]);
    const ig_tensor wide = converted(all, IG_F64);
    const ig_tensor back = converted(wide, halves[h]);
    for (int64_t i = 0; i < size_of(all); i++) {
      if (identical(get(wide, i), get(all, i)) && identical(get(back, i), get(all, i))) continue;
      cr_assert_fail("%s %#lx", igh_dtype_name(halves[h]), i);
    }
  }
}

/* A hair beside a tie is lost by rounding through f32. The last tie is the edge of overflow. */
Test(rounding, every_tie_goes_to_even_and_its_neighbours_to_the_nearest) {
  for (int h = 0; h < COUNT(halves); h++) {
    const ig_tensor all = every_value(halves[h]);
    const int64_t finite = halves[h] == IG_F16 ? 0x7c00 : 0x7f80;
    const ig_tensor probes = blank(ig_tensor1(NULL, IG_F64, 3 * finite));
    for (int64_t i = 0; i < finite; i++) {
      const int64_t above = i + 1 < finite ? i + 1 : i;
      const double tie = get(all, i) + (get(all, above) - get(all, above - 1)) / 2;
      set(probes, 3 * i, nextafter(tie, 0));
      set(probes, 3 * i + 1, tie);
      set(probes, 3 * i + 2, nextafter(tie, INFINITY));
    }
    const uint16_t *got = converted(probes, halves[h]).data;
    for (int64_t i = 0; i < finite; i++, got += 3) {
      if (got[0] == i && got[1] == i + i % 2 && got[2] == i + 1) continue;
      cr_assert_fail("%s, after %#lx", igh_dtype_name(halves[h]), i);
    }
  }
}

Test(rounding, values_out_of_range_become_infinity_or_zero) {
  const ig_tensor far =
      listed(ig_tensor1(NULL, IG_F64, 5), DOUBLES(1e300, -1e39, 1e-300, -1e-50, 0x1p-1074));
  const double wanted[] = {INFINITY, -INFINITY, 0, -0.0, 0};
  for (ig_dtype dtype = IG_F32; dtype <= IG_BF16; dtype++) {
    const ig_tensor got = converted(far, dtype);
    for (int i = 0; i < COUNT(wanted); i++) cr_expect(identical(get(got, i), wanted[i]));
  }
}

Test(rounding, adding_to_an_output_rounds_once) {
  /* Rounded first, the sum would be 2^-8, and 1 + 2^-8 is a tie that goes down. */
  const ig_rows rows = {
      .table = filled(ig_tensor2(NULL, IG_BF16, 1, 1), 1),
      .ids = INTEGERS(IG_I32, 0, 0),
      .values = listed(ig_tensor2(NULL, IG_BF16, 2, 1), DOUBLES(0x1p-8, 0x1p-20))};
  scatter_add(rows);
  expect_values(rows.table, DOUBLES(1 + 0x1p-7));
}

Test(rounding, attention_in_any_type_is_the_f64_result_rounded) {
  for (ig_dtype dtype = IG_F32; dtype <= IG_BF16; dtype++) {
    trial wide = trial_with(ALL_OPTIONS, 20, 9);
    trial narrow = wide;
    const struct {
      ig_tensor *narrow, *wide;
    } inputs[] = {{&narrow.args.q, &wide.args.q},
                  {&narrow.args.k, &wide.args.k},
                  {&narrow.args.v, &wide.args.v},
                  {&narrow.args.bias, &wide.args.bias},
                  {&narrow.grads.d_o, &wide.grads.d_o}};
    for (int i = 0; i < COUNT(inputs); i++) {
      *inputs[i].narrow = converted(*inputs[i].wide, dtype);
      *inputs[i].wide = converted(*inputs[i].narrow, IG_F64);
    }
    narrow.args.o.dtype = narrow.grads.dq.dtype = narrow.grads.dv.dtype = dtype;
    narrow.grads.dk.dtype = narrow.grads.d_bias.dtype = dtype;
    narrow.args.lse.dtype = narrow.args.max_logit.dtype = narrow.grads.d_sink.dtype = IG_F32;
    narrow = renewed(narrow);
    both_passes(&narrow);

    forward(&wide);
    trial given_rounded = wide;
    given_rounded.args.o = converted(narrow.args.o, IG_F64);
    given_rounded.args.lse = converted(narrow.args.lse, IG_F64);
    backward(&given_rounded);
    for (int i = 0; i < OUTPUTS; i++) {
      const ig_tensor got = *output_of(&narrow, i);
      cr_expect(same_bits(got, converted(*output_of(&wide, i), got.dtype)), "%s, output %d",
                igh_dtype_name(dtype), i);
    }
  }
}
