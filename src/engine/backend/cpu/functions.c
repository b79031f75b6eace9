/* Each function gets a loop of its own, which the compiler can vectorise. */
#include "engine/backend/cpu/functions.h"

#include "engine/backend/kernels/scalar.h"

/* Sets out[i] to the formula, in which AT(input) is that run's element i. */
#define AT(input) lanes_##input[lane]
#define MAP(formula)                                                                               \
    do {                                                                                           \
        ptrdiff_t i = 0;                                                                           \
        for (; i + LANES <= count; i += LANES)                                                     \
            MAP_LANES(formula, LANES);                                                             \
        MAP_LANES(formula, count - i);                                                             \
    } while (0)
#define MAP_LANES(formula, lanes)                                                                  \
    do {                                                                                           \
        const float *lanes_0 = lanes_of(runs[0], i), *lanes_1 = lanes_of(runs[1], i),              \
                    *lanes_2 = lanes_of(runs[2], i);                                               \
        (void)lanes_0, (void)lanes_1, (void)lanes_2;                                               \
        _Pragma("GCC ivdep") _Pragma("GCC unroll 1") for (ptrdiff_t lane = 0; lane < (lanes);      \
                                                          lane++) out[i + lane] = formula;         \
    } while (0)

ALWAYS_INLINE const float *lanes_of(struct run run, ptrdiff_t first)
{
    return run.data + (first & run.mask);
}

ALWAYS_INLINE vector load_run(struct run run, ptrdiff_t at, ptrdiff_t count)
{
    return load(lanes_of(run, at), count);
}

ALWAYS_INLINE void convert(float *out, struct run x, ptrdiff_t at, ptrdiff_t count)
{
    store(out + at, __builtin_convertvector((vector_bits)load_run(x, at, count), vector), count);
}

void map_to_float(float *out, const struct run *in, ptrdiff_t count)
{
    const struct run x = in[0];
    ALONG_ROW(count, convert, out, x);
}

ALWAYS_INLINE void squash(float *y, struct run x, bool is_tanh, ptrdiff_t at, ptrdiff_t count)
{
    vector value = load_run(x, at, count);
    store(y + at, is_tanh ? vector_tanh(value) : vector_sigmoid(value), count);
}

/* The switch in unary_value is too large to be inlined into each loop. */
#define UNARY_FORMULAS(name, value, derivative)                                                    \
    ALWAYS_INLINE float value_of_##name(float x, float a, float b)                                 \
    {                                                                                              \
        (void)a, (void)b;                                                                          \
        return value;                                                                              \
    }                                                                                              \
    ALWAYS_INLINE float derivative_of_##name(float x, float y, float a, float b)                   \
    {                                                                                              \
        (void)x, (void)y, (void)a, (void)b;                                                        \
        return derivative;                                                                         \
    }
UNARY_FUNCTIONS(UNARY_FORMULAS)

#define VALUE_CASE(name, value, derivative)                                                        \
    case UNARY_##name:                                                                             \
        MAP(value_of_##name(AT(0), p.a, p.b));                                                     \
        break;

void map_unary(struct unary_params p, float *out, const struct run *in, ptrdiff_t count)
{
    const struct run runs[] = {in[0], in[0], in[0]};
    if (p.function == UNARY_tanh) {
        ALONG_ROW(count, squash, out, runs[0], true);
    } else if (p.function == UNARY_sigmoid) {
        ALONG_ROW(count, squash, out, runs[0], false);
    } else {
        switch ((enum unary_function)p.function) {
            UNARY_FUNCTIONS(VALUE_CASE)
        }
    }
}

#define DERIVATIVE_CASE(name, value, derivative)                                                   \
    case UNARY_##name:                                                                             \
        MAP(AT(2) * derivative_of_##name(AT(0), AT(1), p.a, p.b));                                 \
        break;

void map_derivative(struct unary_params p, float *out, const struct run *in, ptrdiff_t count)
{
    const struct run runs[] = {in[0], in[1], in[2]};
    switch ((enum unary_function)p.function) {
        UNARY_FUNCTIONS(DERIVATIVE_CASE)
    }
}

#define BINARY_FORMULA(name, value)                                                                \
    ALWAYS_INLINE float value_of_##name(float x, float y)                                          \
    {                                                                                              \
        return value;                                                                              \
    }
BINARY_FUNCTIONS(BINARY_FORMULA)

#define BINARY_CASE(name, value)                                                                   \
    case BINARY_##name:                                                                            \
        MAP(value_of_##name(AT(0), AT(1)));                                                        \
        break;

void map_binary(int function, float *out, const struct run *in, ptrdiff_t count)
{
    const struct run runs[] = {in[0], in[1], in[1]};
    switch ((enum binary_function)function) {
        BINARY_FUNCTIONS(BINARY_CASE)
    }
}

ALWAYS_INLINE void select_lanes(float *out, const struct run *in, ptrdiff_t at, ptrdiff_t count)
{
    store(out + at,
          choose(load_run(in[0], at, count) != 0, load_run(in[1], at, count),
                 load_run(in[2], at, count)),
          count);
}

void map_where(float *out, const struct run *in, ptrdiff_t count)
{
    const struct run runs[] = {in[0], in[1], in[2]};
    ALONG_ROW(count, select_lanes, out, runs);
}
