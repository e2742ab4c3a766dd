/* The parser of numeric flags, which the trainer, the benchmark and isograd-parallel share. */
#include "support/flags.h"

#include <criterion/criterion.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const igh_interval chance = {0, 1, .without_high = true};
static const igh_interval rate = {0, 1, .without_low = true};

static jmp_buf refused;
static char line[256];

static void refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  longjmp(refused, 1);
}

/* These give the line that refuses the text, or "accepted". */
static const char *try_whole(const char *text, uint64_t least, uint64_t most) {
  if (setjmp(refused)) return line;
  igh_whole_flag(refuse, "--n", text, least, most);
  return "accepted";
}

static const char *try_real(const char *text, igh_interval range) {
  if (setjmp(refused)) return line;
  igh_real_flag(refuse, "--x", text, range);
  return "accepted";
}

Test(whole, each_spelling_has_its_decimal_value) {
  static const struct {
    const char *text;
    uint64_t value;
  } cases[] = {{"0", 0},  {"-0", 0}, {"010", 10},
               {"+7", 7}, {" 7", 7}, {"18446744073709551615", UINT64_MAX}};
  for (size_t i = 0; i < COUNT(cases); i++) {
    uint64_t value = 1;
    cr_expect(igh_read_whole(cases[i].text, 0, UINT64_MAX, &value), "'%s'", cases[i].text);
    cr_expect_eq(value, cases[i].value, "'%s'", cases[i].text);
  }
}

Test(whole, nothing_is_cut_short_or_wrapped_round) {
  static const char *const texts[] = {"",
                                      " ",
                                      "+",
                                      "x",
                                      "7 ",
                                      "7x",
                                      "1e3",
                                      "1.0",
                                      "0x10",
                                      "1,2",
                                      "-1",
                                      " -1",
                                      "-18446744073709551615",
                                      "18446744073709551616"};
  for (size_t i = 0; i < COUNT(texts); i++) {
    uint64_t value = 0;
    cr_expect_not(igh_read_whole(texts[i], 0, UINT64_MAX, &value), "'%s'", texts[i]);
  }
}

Test(whole, a_range_holds_its_ends_and_a_refusal_names_it) {
  cr_expect_eq(igh_whole_flag(refuse, "--n", "2", 2, 9), 2);
  cr_expect_eq(igh_whole_flag(refuse, "--n", "9", 2, 9), 9);
  cr_expect_str_eq(try_whole("1", 2, 9), "--n takes a whole number from 2 to 9, not '1'");
  cr_expect_str_eq(try_whole("10", 2, 9), "--n takes a whole number from 2 to 9, not '10'");
}

Test(real, each_spelling_has_its_value) {
  static const char *const texts[] = {"0.25", ".25", "+25e-2", " 0x1p-2"};
  for (size_t i = 0; i < COUNT(texts); i++) {
    cr_expect_eq(igh_real_flag(refuse, "--x", texts[i], chance), 0.25, "'%s'", texts[i]);
  }
}

Test(real, what_is_no_number_in_the_range_is_refused) {
  static const char *const texts[] = {"", "x", "0,1", "0.1 ", "nan", "inf", "1e999", "-0.1"};
  for (size_t i = 0; i < COUNT(texts); i++) {
    cr_expect_str_neq(try_real(texts[i], chance), "accepted", "'%s'", texts[i]);
  }
}

Test(real, an_open_end_is_refused_and_named) {
  cr_expect_str_eq(try_real("0", chance), "accepted");
  cr_expect_str_eq(try_real("1", chance), "--x takes a number from 0 to below 1, not '1'");
  cr_expect_str_eq(try_real("1", rate), "accepted");
  cr_expect_str_eq(try_real("0", rate), "--x takes a number above 0 and at most 1, not '0'");
}
