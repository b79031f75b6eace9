/* The CPU's vector arithmetic on every instruction set, against libm and sums in doubles. */
#include "check.h"
#include "engine/backend/cpu/backend.h"
#include "engine/backend/cpu/isa.h"
#include "engine/backend/kernels/lines.h"

#include <float.h>

#define SWEEP 60001
#define SENTINEL 12345.0f

#ifdef __x86_64__
static const struct isa *const isas[] = {&isa_baseline, &isa_avx2, &isa_avx512};
#else
static const struct isa *const isas[] = {&isa_baseline};
#endif

static const float corners[] = {0, FLT_MIN, 1e-20f, 0.5f, 0.99999994f, 1, 1.00000012f, 2, 3,
                                3.14159274f, 10, 87.3365402f, 87.3365479f, 88.7228317f, 88.7228394f,
                                104, 127, 128, 8388609, 16777215, 0x1p24f, 0x1p31f,
                                /* Of all floats, this one is nearest to a multiple of pi / 2. */
                                0x1.f37c8ap95f, FLT_MAX, INFINITY, NAN};
enum {
    CORNERS = 2 * COUNT_OF(corners)
};

static float x[SWEEP], y[SWEEP], out[SWEEP + 1];
static struct team *team;

static float corner(int index)
{
    return index % 2 ? -corners[index / 2] : corners[index / 2];
}

static float uniform(float low, float high)
{
    return low + (high - low) * (float)drand48();
}

/* By turns, a normal float of any size, and two of the sizes that models meet. */
static float swept(int index)
{
    if (index % 3 > 0)
        return index % 3 == 1 ? uniform(-3, 3) : uniform(-100, 100);
    return ldexpf(uniform(1, 1.999f), (int)(lrand48() % 254) - 126) *
           (lrand48() % 2 ? 1.0f : -1.0f);
}

static void execute(const struct isa *isa, struct team *threads, enum instruction_kind kind,
                    union kernel_params params, int32_t count, float *const *operands)
{
    struct value dense = {.shape = {.rank = 1, .dims = {count}}};
    struct instruction instruction = {
        .kind = kind, .operands = {&dense, &dense, &dense}, .count = count, .params = {params}};
    isa->execute(threads, &instruction, operands, NULL, NULL);
}

static void apply(const struct isa *isa, int function, float *to, float *from, int32_t count)
{
    execute(isa, NULL, INSTRUCTION_UNARY, (union kernel_params){.unary = {function, 1, 0}}, count,
            (float *[]){to, from});
}

/* In units of the last place. Below the normal floats, zero is as good as any. */
static double error_of(float found, double exact)
{
    if (isnan(exact) || isnan(found))
        return isnan(exact) && isnan(found) ? 0 : INFINITY;
    if (!signbit(found) != !signbit(exact))
        return INFINITY;
    if (isinf((float)exact) || exact == 0)
        return found == (float)exact ? 0 : INFINITY;
    if (found == 0 && fabs(exact) < FLT_MIN * (1 + 1e-6))
        return 0;
    return fabs(found - exact) / ldexp(FLT_EPSILON, ilogb(exact));
}

static double exact_sigmoid(double value)
{
    return 1 / (1 + exp(-value));
}

/* A gate that is too small for a float is flushed before it multiplies. */
static double gated(double gate, double value)
{
    return (gate < FLT_MIN ? 0 : gate) * value;
}

static double exact_silu(double value)
{
    return gated(exact_sigmoid(value), value);
}

static double exact_softplus(double value)
{
    return fmax(value, 0) + log1p(exp(-fabs(value)));
}

static double exact_mish(double value)
{
    return gated(tanh(exact_softplus(value)), value);
}

/* The formula rounds the argument of erfc. */
static double exact_gelu(double value)
{
    return gated(erfc(-(float)value * INVERSE_SQRT_2) / 2, value);
}

TEST(functions_are_within_a_few_units_in_the_last_place)
{
    static const struct {
        const char *name;
        int function;
        double (*exact)(double), limit;
    } cases[] = {
        {"exp", UNARY_exp, exp, 1.5},
        {"expm1", UNARY_expm1, expm1, 2.5},
        {"log", UNARY_log, log, 1.5},
        {"log1p", UNARY_log1p, log1p, 3},
        {"tanh", UNARY_tanh, tanh, 4},
        {"erf", UNARY_erf, erf, 2.5},
        {"sin", UNARY_sin, sin, 1},
        {"cos", UNARY_cos, cos, 1},
        {"sigmoid", UNARY_sigmoid, exact_sigmoid, 3},
        {"silu", UNARY_silu, exact_silu, 4},
        {"softplus", UNARY_softplus, exact_softplus, 4},
        {"mish", UNARY_mish, exact_mish, 8},
        {"gelu", UNARY_gelu, exact_gelu, 8},
    };
    srand48(1);
    for (int i = 0; i < SWEEP; i++)
        x[i] = i < CORNERS ? corner(i) : swept(i);
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        for (const struct isa *const *isa = isas; isa < isas + cpu_isa_count(); isa++) {
            apply(*isa, cases[c].function, out, x, SWEEP);
            for (int i = 0; i < SWEEP; i++)
                if (error_of(out[i], cases[c].exact(x[i])) > cases[c].limit)
                    FAIL_TEST("%s(%.9g) is %.9g on %s, not %.9g", cases[c].name, x[i], out[i],
                              (*isa)->name, cases[c].exact(x[i]));
        }
    }
}

/* Under 0.55, a power that a float can hold is exact. */
TEST(powers_are_rounded_to_the_nearest_float)
{
    srand48(2);
    for (int i = 0; i < SWEEP; i++) {
        x[i] = i < CORNERS * CORNERS ? corner(i % CORNERS) : swept(i);
        float exponent = uniform(-135, 135) / log2f(fabsf(x[i]));
        y[i] = i < CORNERS * CORNERS ? corner(i / CORNERS) : i % 2 ? exponent : rintf(exponent);
    }
    for (const struct isa *const *isa = isas; isa < isas + cpu_isa_count(); isa++) {
        execute(*isa, NULL, INSTRUCTION_BINARY,
                (union kernel_params){.strided = {.function = BINARY_power}}, SWEEP,
                (float *[]){out, x, y, NULL});
        for (int i = 0; i < SWEEP; i++)
            if (error_of(out[i], pow(x[i], y[i])) > 0.55)
                FAIL_TEST("%.9g to the %.9g is %.9g on %s", x[i], y[i], out[i], (*isa)->name);
    }
}

TEST(the_shortcuts_for_one_exponent_give_the_same_powers)
{
    struct value dense = {.shape = {.rank = 1, .dims = {CORNERS}}}, scalar = {0};
    struct instruction power = {.kind = INSTRUCTION_BINARY,
                                .operands = {&dense, &dense, &scalar},
                                .count = CORNERS,
                                .params = {{.strided = {.function = BINARY_power}}}};
    for (int i = 0; i < CORNERS; i++)
        x[i] = corner(i);
    for (const struct isa *const *isa = isas; isa < isas + cpu_isa_count(); isa++) {
        for (int i = 0; i < 2; i++) {
            y[0] = i ? 2 : 0.5f;
            (*isa)->execute(NULL, &power, (float *[]){out, x, y, NULL}, NULL, NULL);
            for (int k = 0; k < CORNERS; k++)
                if (error_of(out[k], pow(x[k], y[0])) > 0.55)
                    FAIL_TEST("%.9g to the %g is %.9g on %s", x[k], y[0], out[k], (*isa)->name);
        }
    }
}

TEST(an_element_has_the_same_value_at_the_end_of_a_run)
{
    enum {
        LONGEST = 48
    };
    srand48(3);
    for (int i = 0; i < LONGEST; i++)
        x[i] = uniform(0.01f, 0.99f);
    for (const struct isa *const *isa = isas; isa < isas + cpu_isa_count(); isa++) {
        for (int function = 0; function < FIRST_FLAT_UNARY; function++) {
            apply(*isa, function, y, x, LONGEST);
            for (int32_t count = 1; count < LONGEST; count++) {
                out[count] = SENTINEL;
                apply(*isa, function, out, x, count);
                assert_memory_equal(out, y, count * sizeof(float));
                assert_true(out[count] == SENTINEL);
            }
        }
    }
}

TEST(random_numbers_are_those_of_the_kernels)
{
    enum {
        COUNT = 2051
    };
    uint32_t step = 7;
    for (int i = 0; i < COUNT; i++)
        x[i] = (float)i + 1;
    const int distributions[] = {RANDOM_MASK, RANDOM_UNIFORM, RANDOM_NORMAL};
    const uint32_t firsts[] = {0, 1, 6, UINT32_MAX - 100};
    for (const struct isa *const *isa = isas; isa < isas + cpu_isa_count(); isa++) {
        for (int c = 0; c < 3 * 4; c++) {
            struct random_params p = {distributions[c % 3], 0.3f, 11, 12, 13, firsts[c / 3]};
            for (uint32_t i = 0; i < COUNT; i++)
                y[i] = random_value(p, step, p.first_element + i, x[i]);
            y[COUNT] = out[COUNT] = SENTINEL;
            execute(*isa, NULL, INSTRUCTION_RANDOM, (union kernel_params){.random = p}, COUNT,
                    (float *[]){out, x, (float *)&step});
            assert_memory_equal(out, y, (COUNT + 1) * sizeof(float));
        }
    }
}

static double exact_reduction(struct axis_params p, const float *line)
{
    double result = reduction_start(p.reduction);
    for (ptrdiff_t i = 0; i < p.length; i++) {
        double value = line[i * p.inner];
        if (isnan(value))
            return NAN;
        if (p.reduction == REDUCE_MAX || p.reduction == REDUCE_MIN)
            result = p.reduction == REDUCE_MAX ? fmax(result, value) : fmin(result, value);
        else if (p.reduction == REDUCE_PRODUCT)
            result *= value;
        else
            result += p.reduction == REDUCE_SUM ? value : value * value;
    }
    return result * p.scale;
}

static void check_reduction(const struct isa *isa, struct axis_params p)
{
    int32_t count = p.outer * p.inner;
    for (int i = 0; i < count * p.length; i++)
        x[i] = uniform(0.99f, 1.01f) * (p.reduction == REDUCE_MAX ? -1.0f : 1.0f);
    if (count > 1)
        x[lrand48() % ((long)count * p.length)] = NAN;
    y[count] = out[count] = SENTINEL;
    execute(isa, NULL, INSTRUCTION_REDUCE, (union kernel_params){.axis = p}, count,
            (float *[]){out, x});
    execute(isa, team, INSTRUCTION_REDUCE, (union kernel_params){.axis = p}, count,
            (float *[]){y, x});
    assert_memory_equal(out, y, (count + 1) * sizeof(float));
    assert_true(out[count] == SENTINEL);
    /* Every factor of a product adds its rounding, and a column has longer chains than a row. */
    double limit = p.reduction == REDUCE_PRODUCT ? p.length : p.inner > 1 ? 16 : 3;
    for (int32_t line = 0; line < count; line++)
        if (error_of(out[line], exact_reduction(p, x + line_start(line, p.length, p.inner))) >
            limit)
            FAIL_TEST("reduction %d of [%d, %d, %d] is %.9g at %d on %s", p.reduction, p.outer,
                      p.length, p.inner, out[line], line, isa->name);
}

TEST(reductions_are_accurate_whatever_the_shape_and_the_threads)
{
    static const int32_t shapes[][3] = {{1, SWEEP, 1}, {25, 2049, 1}, {1, 20000, 3}, {1, 300, 200},
                                        {3, 129, 150}, {1, 19, 3100}, {7, 1, 5}};
    srand48(4);
    for (const struct isa *const *isa = isas; isa < isas + cpu_isa_count(); isa++) {
        for (int reduction = REDUCE_SUM; reduction <= REDUCE_SQUARES; reduction++) {
            for (int32_t length = 1; length <= 130; length++)
                check_reduction(*isa, (struct axis_params){3, length, 1, reduction, .scale = 0.5f});
            for (size_t s = 0; s < COUNT_OF(shapes); s++)
                check_reduction(*isa, (struct axis_params){shapes[s][0], shapes[s][1], shapes[s][2],
                                                           reduction, .scale = 0.5f});
        }
    }
}

int main(void)
{
    /* Making a team also has this thread flush denormal numbers, as the back end does. */
    struct error error;
    team = team_create(3, &error);
    if (!team)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_within_a_few_units_in_the_last_place),
        cmocka_unit_test(powers_are_rounded_to_the_nearest_float),
        cmocka_unit_test(the_shortcuts_for_one_exponent_give_the_same_powers),
        cmocka_unit_test(an_element_has_the_same_value_at_the_end_of_a_run),
        cmocka_unit_test(random_numbers_are_those_of_the_kernels),
        cmocka_unit_test(reductions_are_accurate_whatever_the_shape_and_the_threads),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    team_destroy(team);
    return failures;
}
