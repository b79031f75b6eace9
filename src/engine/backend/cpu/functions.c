/* Each formula of scalar.h gets a loop of its own, which the compiler vectorises. So that it can,
 * the formulas' calls of libm go to elementary.h. The few others are made lane by lane. */
#include "engine/backend/cpu/functions.h"

#include "engine/backend/cpu/elementary.h"

#define cosf inline_cos
#define erfcf inline_erfc
#define erff inline_erf
#define expf inline_exp
#define expm1f inline_expm1
#define log1pf inline_log1p
#define logf inline_log
#define powf inline_pow
#define sinf inline_sin
#define tanhf inline_tanh
#include "engine/backend/kernels/scalar.h"

ALWAYS_INLINE vector load_run(struct run run, ptrdiff_t at, ptrdiff_t count)
{
    return load(run.data + (at & run.mask), count);
}

typedef void map(float *out, const struct run *in, ptrdiff_t count, float a, float b);

/* Defines a map that computes a formula of `x`, `y` and `z`, which are the elements of its first
 * `inputs` runs. The end of a run is computed as a whole vector too. */
#define DEFINE_MAP(name, inputs, formula)                                                          \
    ALWAYS_INLINE void name##_lanes(float *out, const struct run *in, float a, float b,            \
                                    ptrdiff_t at, ptrdiff_t count)                                 \
    {                                                                                              \
        vector xs = load_run(in[0], at, count), ys = load_run(in[1], at, count);                   \
        vector zs = load_run(in[2], at, count), results = xs;                                      \
        _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)                           \
        {                                                                                          \
            float x = xs[lane], y = ys[lane], z = zs[lane];                                        \
            (void)x, (void)y, (void)z, (void)a, (void)b;                                           \
            results[lane] = formula;                                                               \
        }                                                                                          \
        store(out + at, results, count);                                                           \
    }                                                                                              \
    __attribute__((flatten)) static void name(float *out, const struct run *in, ptrdiff_t count,   \
                                              float a, float b)                                    \
    {                                                                                              \
        const struct run runs[] = {in[0], in[(inputs) > 1], in[(inputs) - 1]};                     \
        const ptrdiff_t rest = count & (LANES - 1);                                                \
        for (ptrdiff_t at = 0; at < count - rest; at += LANES)                                     \
            name##_lanes(out, runs, a, b, at, LANES);                                              \
        if (rest > 0)                                                                              \
            name##_lanes(out, runs, a, b, count - rest, rest);                                     \
    }

#define UNARY_MAPS(name, value, derivative, reads)                                                 \
    DEFINE_MAP(value_of_##name, 1, value)                                                          \
    DEFINE_MAP(derivative_of_##name, 3, (derivative) * z)
#define BINARY_MAP(name, value) DEFINE_MAP(value_of_##name, 2, value)
UNARY_FUNCTIONS(UNARY_MAPS)
BINARY_FUNCTIONS(BINARY_MAP)
DEFINE_MAP(half_power, 1, pick(x == -INFINITY, INFINITY, sqrtf(x) + 0.0f))
DEFINE_MAP(convert, 1, (float)(int32_t)float_bits(x))
DEFINE_MAP(select_between, 3, pick(x != 0.0f, y, z))

#define VALUE_ENTRY(name, ...) value_of_##name,
#define DERIVATIVE_ENTRY(name, ...) derivative_of_##name,

void map_to_float(float *out, const struct run *in, ptrdiff_t count)
{
    convert(out, in, count, 0, 0);
}

/* The recurrent layers' tanh is as accurate as the formula and quicker, but loses the sign of 0. */
ALWAYS_INLINE void squash(float *y, struct run x, ptrdiff_t at, ptrdiff_t count)
{
    vector value = load_run(x, at, count);
    store(y + at, (vector)((vector_bits)vector_tanh(value) | ((vector_bits)value & INT32_MIN)),
          count);
}

void map_unary(struct unary_params p, float *out, const struct run *in, ptrdiff_t count)
{
    static map *const maps[] = {UNARY_FUNCTIONS(VALUE_ENTRY)};
    const struct run x = in[0];
    if (p.function == UNARY_tanh)
        ALONG_ROW(count, squash, out, x);
    else
        maps[p.function](out, in, count, p.a, p.b);
}

void map_derivative(struct unary_params p, float *out, const struct run *in, ptrdiff_t count)
{
    static map *const maps[] = {UNARY_FUNCTIONS(DERIVATIVE_ENTRY)};
    maps[p.function](out, in, count, p.a, p.b);
}

void map_binary(int function, float *out, const struct run *in, ptrdiff_t count)
{
    static map *const maps[] = {BINARY_FUNCTIONS(VALUE_ENTRY)};
    /* A vector would compute both branches of the power's formula. */
    if (function == BINARY_power && in[1].mask == 0 && in[1].data[0] == 2.0f)
        value_of_square(out, in, count, 0, 0);
    else if (function == BINARY_power && in[1].mask == 0 && in[1].data[0] == 0.5f)
        half_power(out, in, count, 0, 0);
    else
        maps[function](out, in, count, 0, 0);
}

void map_where(float *out, const struct run *in, ptrdiff_t count)
{
    select_between(out, in, count, 0, 0);
}
