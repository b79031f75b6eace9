/* Special functions, bits, sorting, segments, blocks, Fourier transforms and sampling. */
#include "cases.h"

#include "base/util.h"

#include <math.h>
#include <string.h>

#define N NUMBER_ATTRIBUTE
#define AXIS(axis) N("axis", axis)
#define EACH(name, ...)                                                                            \
    for (const char *const *name = (const char *[]){__VA_ARGS__, NULL}; *(name); (name)++)

/* Between the poles of the gamma function. */
static float below_zero(uint32_t input, int32_t i, float drawn)
{
    (void)input;
    return 0.6f * drawn - 0.5f - (float)(i % 6);
}

static struct op_case *add_functions(struct op_case *end)
{
    EACH(name, "arcsinh", "erfc", "i0")
    ADD(*name, 1, {SHAPE(40)}, .spread = 8);
    ADD("i0", 1, {SHAPE(40)}, .spread = 4, .centre = -12);
    ADD("arccosh", 1, {SHAPE(40)}, .spread = 8, .centre = 5.2f);
    EACH(name, "arctanh", "erfinv")
    ADD(*name, 1, {SHAPE(40)}, .spread = 1.95f);
    EACH(name, "lgamma", "digamma", "trigamma")
    {
        bool is_last = strcmp(*name, "trigamma") == 0;
        ADD(*name, 1, {SHAPE(40)}, .spread = 12, .centre = 6.2f, .has_one_derivative = is_last);
        ADD(*name, 1, {SHAPE(40)}, .adjust = below_zero, .has_one_derivative = is_last);
    }
    for (uint32_t fixed = 0; fixed < 2; fixed++) {
        ADD("gammainc", 2, {SHAPE(8, 1), SHAPE(9)}, .spread = 6, .centre = 3.2f,
            .fixed_inputs = fixed, .has_one_derivative = !fixed);
    }
    ADD("gammainc", 2, {SHAPE(8, 1), SHAPE(9)}, .spread = 20, .centre = 40,
        .has_one_derivative = true);
    ADD("nextafter", 2, {SHAPE(5, 9), SHAPE(9)}, .centre = 3);
    EACH(name, "bitwise_and", "bitwise_or", "bitwise_xor")
    ADD(*name, 2, {IDS(30, 1), IDS(20)}, .ids = {-(1 << 23), 1 << 23});
    ADD("left_shift", 2, {IDS(30, 1), IDS(20)}, .ids = {0, 26});
    ADD("right_shift", 2, {IDS(30, 1), IDS(20)}, .ids = {0, 40});
    ADD("cumprod", 1, {SHAPE(3, 37)}, .attributes = {AXIS(-1)}, .centre = 1);
    for (int reverse = 0; reverse < 2; reverse++) {
        ADD("cumprod", 1, {SHAPE(6, 5, 4)}, .attributes = {AXIS(1), N("reverse", reverse)},
            .spread = 5, .whole_numbers = true);
        ADD("cumprod", 1, {IDS(6, 5)}, .attributes = {AXIS(1), N("reverse", reverse)},
            .ids = {-70, 70});
    }
    return end;
}

static float rising_in_pairs(uint32_t input, int32_t i, float drawn)
{
    return input == 0 ? floorf((float)i / 2) - 8 : drawn;
}

static struct op_case *add_orders(struct op_case *end)
{
    const int widths[] = {1, 2, 7, 40, 41, 300};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        ADD("argsort", 1, {SHAPE(3, widths[i])}, .attributes = {N("descending", i % 2 == 1)},
            .spread = 30, .whole_numbers = true, .is_flat = true);
    }
    ADD("argsort", 1, {SHAPE(2, 70, 3)}, .attributes = {AXIS(1)});
    ADD("argsort", 1, {SHAPE(9, 1100)}, .spread = 1e6f);
    ADD("argsort", 1, {IDS(2, 90)}, .ids = {-(1 << 29), 1 << 29});
    ADD("top_k", 1, {SHAPE(3, 70)}, .attributes = {N("k", 50)});
    ADD("top_k", 1, {IDS(3, 70)}, .attributes = {N("k", 50)}, .ids = {-9, 9});
    for (int right = 0; right < 2; right++)
        ADD("searchsorted", 2, {SHAPE(33), SHAPE(5, 9)}, .attributes = {N("right", right)},
            .spread = 24, .whole_numbers = true, .adjust = rising_in_pairs, .is_flat = true);
    return end;
}

static struct op_case *add_segments_and_blocks(struct op_case *end)
{
    EACH(name, "segment_sum", "segment_prod", "segment_max", "segment_min")
    {
        ADD(*name, 2, {SHAPE(60, 2, 3), IDS(60)}, .attributes = {N("count", 5)}, .ids = {-1, 5},
            .centre = 1);
        ADD(*name, 2, {IDS(12, 3), IDS(12)}, .attributes = {N("count", 9)}, .ids = {-2, 7});
    }
    ADD("segment_prod", 2, {SHAPE(12, 9), IDS(12)}, .attributes = {N("count", 5)}, .ids = {0, 3},
        .spread = 4, .whole_numbers = true);
    ADD("segment_sum", 2, {SHAPE(700), IDS(700)}, .attributes = {N("count", 90)}, .ids = {0, 99});
    for (int first = -9; first < 4; first += 10) {
        ADD("slice_at", 2, {SHAPE(3, 9, 4), COUNTER}, .attributes = {AXIS(1), N("count", 3)},
            .ids = {first, first + 5});
        ADD("slice_update", 3, {SHAPE(3, 9, 4), SHAPE(3, 2, 4), COUNTER}, .attributes = {AXIS(1)},
            .ids = {first, first + 5});
    }
    ADD("slice_update", 3, {IDS(5, 9), IDS(5, 1), COUNTER}, .attributes = {AXIS(-1)},
        .ids = {1, 8});
    return end;
}

static float trials_and_chances(uint32_t input, int32_t i, float drawn)
{
    return input == 1 ? (float)(i * i) : drawn + 0.5f;
}

struct op_case *add_numerics_cases(struct op_case *end)
{
    /* Each kind of radix, and primes that are too large to be one. */
    const int lengths[] = {1, 2, 16, 30, 31, 37, 200, 202};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        ADD("fft", 2, {SHAPE(2, lengths[i]), SHAPE(2, lengths[i])},
            .attributes = {N("inverse", i % 2 == 1)});
    ADD("fft", 2, {SHAPE(24), SHAPE(24)}, .unused = 1);
    ADD("fft", 2, {SHAPE(7, 41, 40), SHAPE(7, 41, 40)}, .fixed_inputs = 2);
    ADD("random_gamma", 2, {COUNTER, SHAPE(200)}, .attributes = {N("seed", 3)}, .ids = {5, 99},
        .spread = 6, .centre = 4, .is_flat = true);
    ADD("random_binomial", 3, {COUNTER, SHAPE(60), SHAPE(60)}, .attributes = {N("seed", 3)},
        .ids = {5, 99}, .adjust = trials_and_chances, .is_flat = true);
    return add_segments_and_blocks(add_orders(add_functions(end)));
}
