/* Arithmetic on int32, shared by the GPU kernels and the CPU. It is done in 64 bits, and a result
 * that int32 cannot hold halts the step. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_INTEGERS_H
#define RECURD_ENGINE_BACKEND_KERNELS_INTEGERS_H

#include "engine/backend/kernels/halt.h"
#include "engine/backend/kernels/scalar.h"

/* Stands for any result beyond int32, or for none. Its square still fits in 64 bits. */
#define NO_INT32 (((int64_t)1 << 31) + 1)
/* A sum of smaller magnitude can take one more product of two int32 without overflow. */
#define LARGEST_PARTIAL_SUM ((int64_t)1 << 62)

/* X(name, value): the binary functions that have a form for int32. A comparison gives the bits of
 * a float. */
#define INTEGER_FUNCTIONS(X)                                                                       \
    X(add, x + y)                                                                                  \
    X(subtract, x - y)                                                                             \
    X(multiply, (x * y))                                                                           \
    X(floor_divide, y == 0 ? NO_INT32 : floored_quotient(x, y))                                    \
    X(mod, y == 0 ? NO_INT32 : x - floored_quotient(x, y) * y)                                     \
    X(power, y < 0 ? NO_INT32 : integer_power(x, y))                                               \
    X(maximum, x > y ? x : y)                                                                      \
    X(minimum, x < y ? x : y)                                                                      \
    X(bitwise_and, (x & y))                                                                        \
    X(bitwise_or, x | y)                                                                           \
    X(bitwise_xor, x ^ y)                                                                          \
    X(left_shift, y < 0 ? NO_INT32 : x * power_of_two(y))                                          \
    X(right_shift, y < 0 ? NO_INT32 : floored_quotient(x, power_of_two(y)))                        \
    COMPARISONS(X, truth_bits)

INLINE int fits_int32(int64_t x)
{
    return x >= -((int64_t)1 << 31) && x < (int64_t)1 << 31;
}

/* 0 takes the place of a result that does not fit, so that the rest of the step is harmless. */
INLINE int32_t narrowed(int64_t x, GLOBAL int32_t *halt, int32_t code, int32_t element_bits)
{
    if (fits_int32(x))
        return (int32_t)x;
    set_halt(halt, code, element_bits);
    return 0;
}

INLINE int32_t truth_bits(int holds)
{
    return holds ? BITS_OF_ONE : 0;
}

INLINE int64_t floored_quotient(int64_t x, int64_t y)
{
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

/* A shift of an int32 by more than 32 does what one by 32 does. */
INLINE int64_t power_of_two(int64_t exponent)
{
    return (int64_t)1 << (exponent < 32 ? exponent : 32);
}

/* Only a factor of 0 brings a product back from NO_INT32, so the order of factors is free. */
INLINE int64_t saturated_product(int64_t x, int64_t y)
{
    int64_t product = x * y;
    return product > -NO_INT32 && product < NO_INT32 ? product : NO_INT32;
}

INLINE int64_t integer_power(int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2, base = saturated_product(base, base))
        result = exponent % 2 ? saturated_product(result, base) : result;
    return result;
}

INLINE int64_t integer_value(int function, int64_t x, int64_t y)
{
    switch (function) {
        INTEGER_FUNCTIONS(BINARY_VALUE_CASE)
    default:
        return NO_INT32;
    }
}

/* Element i of x, rounded towards 0, if that is in the range. */
INLINE int32_t cast_to_int32(struct cast_params p, const GLOBAL void *x, int64_t i,
                             GLOBAL int32_t *halt, int32_t code)
{
    int64_t whole = NO_INT32;
    if (p.from_float) {
        float number = ((const GLOBAL float *)x)[i];
        whole = fabsf(number) <= 2147483648.0f ? (int64_t)number : NO_INT32;
    } else {
        whole = ((const GLOBAL int32_t *)x)[i];
    }
    if (whole >= p.least && whole <= p.most)
        return (int32_t)whole;
    set_halt(halt, code, ((const GLOBAL int32_t *)x)[i]);
    return 0;
}

INLINE int64_t integer_reduction_start(int reduction)
{
    if (reduction != REDUCE_MAX && reduction != REDUCE_MIN)
        return reduction == REDUCE_PRODUCT;
    return reduction == REDUCE_MAX ? -((int64_t)1 << 31) : ((int64_t)1 << 31) - 1;
}

INLINE int64_t integer_reduction_step(int reduction, int64_t so_far, int64_t x)
{
    if (reduction == REDUCE_SUM || reduction == REDUCE_PRODUCT)
        return reduction == REDUCE_SUM ? so_far + x : saturated_product(so_far, x);
    return (reduction == REDUCE_MAX) == (x > so_far) ? x : so_far;
}

/* Of a line's elements `first`, `first + step` and so on. */
INLINE int64_t reduce_integers(struct axis_params p, const GLOBAL int32_t *x, int first, int step)
{
    int64_t so_far = integer_reduction_start(p.reduction);
    for (int64_t i = first; i < p.length; i += step)
        so_far = integer_reduction_step(p.reduction, so_far, x[i * p.inner]);
    return so_far;
}

/* The running sums or products of one line. */
INLINE void scan_integers(struct axis_params p, GLOBAL int32_t *out, const GLOBAL int32_t *x,
                          GLOBAL int32_t *halt, int32_t code)
{
    int64_t so_far = integer_reduction_start(p.reduction);
    for (int64_t i = 0; i < p.length; i++) {
        int64_t at = (p.reverse ? p.length - 1 - i : i) * p.inner;
        so_far = integer_reduction_step(p.reduction, so_far, x[at]);
        out[at] = narrowed(so_far, halt, code, 0);
    }
}

/* One element of out[batches, rows, columns] = left[.., rows, depth] right[.., depth, columns]. */
INLINE int64_t integer_product(struct integer_matmul_params p, const GLOBAL int32_t *left,
                               const GLOBAL int32_t *right, int32_t element)
{
    int64_t row = element / p.columns, sum = 0;
    left += row * p.depth;
    right += row / p.rows * p.depth * p.columns + element % p.columns;
    for (int64_t k = 0; k < p.depth && sum > -LARGEST_PARTIAL_SUM && sum < LARGEST_PARTIAL_SUM; k++)
        sum += (int64_t)left[k] * right[k * p.columns];
    return sum;
}

#endif
