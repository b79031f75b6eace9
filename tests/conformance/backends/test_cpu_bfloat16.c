/* The CPU's products in bfloat16, against float64 on operands that the test rounds itself.
 *
 * The product of two bfloat16 numbers is exact in float32, so only the additions round. In any
 * order, a sum of n terms is then within (n - 1) u of the sum of their magnitudes, to first order,
 * where u = 2^-24. The bound here is (n + 1) u, which also covers the higher orders and a float32
 * product's own rounding. A result must meet it for one kind of operand, rounded or whole, and miss
 * it for the other: that shows which arithmetic ran. */
#include "fixtures.h"
#include "recurrent_forms.h"

#include <math.h>

#define UNIT 0x1p-24
#define BFLOAT16 TEXT_ATTRIBUTE("precision", "bfloat16")
/* The gradient that reaches `result` is the input "dy". */
#define GRADIENT(result, ...)                                                                      \
    NODE("weighted", "multiply", result, "dy"), NODE("loss", "sum", "weighted"),                   \
        NODE("d", "gradient", "loss", __VA_ARGS__)

static struct backend *cpu, *one_thread;
static bool has_bfloat16;

/* To eight significant bits, with ties to even. */
static double rounded(double x)
{
    int exponent;
    double fraction = frexp(x, &exponent);
    return ldexp(nearbyint(ldexp(fraction, 8)), exponent - 8);
}

struct sum {
    double of_whole, of_rounded, magnitude;
    int terms;
};

static void add_product(struct sum *sum, double a, double b)
{
    sum->of_whole += a * b;
    sum->of_rounded += rounded(a) * rounded(b);
    sum->magnitude += fmax(fabs(a * b), fabs(rounded(a) * rounded(b)));
    sum->terms++;
}

static void add_unrounded(struct sum *sum, double term)
{
    *sum = (struct sum){sum->of_whole + term, sum->of_rounded + term, sum->magnitude + fabs(term),
                        sum->terms + 1};
}

static double bound(struct sum sum)
{
    return (sum.terms + 1) * UNIT * sum.magnitude;
}

/* A graph that has run on several threads and on one, and a sum for each element of its outputs. */
struct trial {
    struct test_graph test;
    const float *in[5], *out[5];
    struct sum *sums[5];
};

/* Every seventh input lies halfway between two bfloat16 numbers. */
static void open_with_ties(struct test_graph *test, struct backend *backend,
                           struct graph_spec graph)
{
    struct error error;
    assert_succeeds(test_graph_open(test, backend, &(struct test_graph_spec){graph, NONE}, &error));
    for (uint32_t input = 0; input < graph.input_count; input++) {
        int32_t count;
        float *data = test_graph_input(test, input, &count);
        for (int32_t i = 0; i < count; i += 7) {
            uint32_t bits;
            memcpy(&bits, data + i, sizeof bits);
            bits = (bits & 0xffff0000) | (bits ? 0x8000 : 0);
            memcpy(data + i, &bits, sizeof bits);
        }
    }
}

static void run_trial(struct trial *t, struct graph_spec graph, void (*adjust)(struct test_graph *))
{
    struct error error;
    struct test_graph twin;
    for (int k = 0; k < 2; k++) {
        struct test_graph *test = k ? &twin : &t->test;
        open_with_ties(test, k ? one_thread : cpu, graph);
        if (adjust)
            adjust(test);
        assert_succeeds(test_graph_step(test, &error));
    }
    assert_int_equal(t->test.plan->program->fallback_reason == NULL, has_bfloat16);
    int32_t count;
    for (uint32_t i = 0; i < graph.input_count; i++)
        t->in[i] = test_graph_input(&t->test, i, &count);
    for (uint32_t i = 0; i < graph.output_count; i++) {
        t->out[i] = test_graph_output(&t->test, i, &count);
        assert_memory_equal(t->out[i], test_graph_output(&twin, i, &count), count * sizeof(float));
        t->sums[i] = calloc((size_t)count, sizeof(struct sum));
        assert_non_null(t->sums[i]);
    }
    test_graph_close(&twin);
}

static void check_output(const struct trial *t, uint32_t output, bool repays)
{
    int32_t count;
    const float *got = test_graph_output(&t->test, output, &count);
    bool rounds = repays && has_bfloat16, misses_other = false;
    for (int32_t i = 0; i < count; i++) {
        struct sum sum = t->sums[output][i];
        double wanted = rounds ? sum.of_rounded : sum.of_whole;
        if (!(fabs(got[i] - wanted) <= bound(sum)))
            FAIL_TEST("element %d of output %u is %.9g, not %.9g", i, output, got[i], wanted);
        misses_other |= fabs(got[i] - (rounds ? sum.of_whole : sum.of_rounded)) > bound(sum);
    }
    assert_true(misses_other);
}

static void close_trial(struct trial *t)
{
    for (size_t i = 0; i < COUNT_OF(t->sums); i++)
        free(t->sums[i]);
    test_graph_close(&t->test);
}

/* y = x w, where x's rows start `step` apart. The gradients have a transposed operand each. */
static void check_with_gradients(struct trial *t, long rows, long columns, long depth, long step,
                                 bool repays)
{
    const float *x = t->in[0], *w = t->in[1], *dy = t->in[2];
    for (long i = 0; i < rows; i++) {
        for (long j = 0; j < columns; j++) {
            for (long k = 0; k < depth; k++) {
                add_product(&t->sums[0][i * columns + j], x[i * step + k], w[k * columns + j]);
                add_product(&t->sums[1][i * step + k], dy[i * columns + j], w[k * columns + j]);
                add_product(&t->sums[2][k * columns + j], x[i * step + k], dy[i * columns + j]);
            }
        }
    }
    for (uint32_t output = 0; output < 3; output++)
        check_output(t, output, repays);
}

static void check_dense(int32_t rows, int32_t columns, int32_t depth, bool repays)
{
    struct trial t = {0};
    run_trial(&t,
              (struct graph_spec){INPUTS({"x", SHAPE(rows, depth)}, {"w", SHAPE(depth, columns)},
                                         {"dy", SHAPE(rows, columns)}, {"b", SHAPE(columns)}),
                                  NODES({"y", "dense", NAMES("x", "w", "b"), WITH(BFLOAT16)},
                                        GRADIENT("y", "x", "w")),
                                  NAMES("y", "d", "d:1")},
              NULL);
    for (long i = 0; i < (long)rows * columns; i++)
        add_unrounded(&t.sums[0][i], t.in[3][i % columns]);
    check_with_gradients(&t, rows, columns, depth, depth, repays);
    close_trial(&t);
}

/* Odd and whole sizes, each side beyond its block, and a product that is summed in slices. */
TEST(products_round_their_operands)
{
    static const int32_t sizes[][3] = {{16, 16, 32},  {17, 23, 21},  {33, 47, 65},  {64, 96, 32},
                                       {201, 23, 35}, {19, 531, 37}, {18, 17, 777}, {48, 56, 800}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_dense(sizes[i][0], sizes[i][1], sizes[i][2], true);
}

TEST(small_products_stay_in_float32)
{
    check_dense(16, 16, 16, false);
    check_dense(2, 64, 64, false);
    check_dense(64, 3, 64, false);
    check_dense(64, 64, 5, false);
}

/* The state is what the step before gave, so that no error builds up. */
static void check_loop(int32_t rows, int32_t units)
{
    enum {
        STEPS = 3
    };
    struct graph_spec cell = {INPUTS({.name = "h"}, {.name = "w"}),
                              NODES({"next", "dense", NAMES("h", "w"), WITH(BFLOAT16)}),
                              NAMES("next", "next")};
    struct trial t = {0};
    run_trial(&t,
              (struct graph_spec){
                  INPUTS({"h", SHAPE(rows, units)}, {"w", SHAPE(units, units)}),
                  NODES({"steps", "constant", NONE,
                         WITH(NUMBER_ATTRIBUTE("value", STEPS), TEXT_ATTRIBUTE("dtype", "int32"))},
                        {"scan", "scan", NAMES("steps", "h", "w"),
                         WITH({"body", ATTRIBUTE_SUBGRAPH, .subgraph = &cell},
                              NUMBER_ATTRIBUTE("states", 1))}),
                  NAMES("scan:1")},
              NULL);
    for (long i = 0; i < (long)STEPS * rows; i++) {
        const float *h = i < rows ? t.in[0] + i * units : t.out[0] + (i - rows) * units;
        for (long j = 0; j < units; j++)
            for (long k = 0; k < units; k++)
                add_product(&t.sums[0][i * units + j], h[k], t.in[1][k * units + j]);
    }
    check_output(&t, 0, true);
    close_trial(&t);
}

TEST(weights_that_are_packed_before_a_loop_are_rounded)
{
    check_loop(1, 401);
    check_loop(101, 67);
}

static void check_convolution(int32_t windows, int32_t taps, int32_t channels, int32_t filters)
{
    struct trial t = {0};
    run_trial(&t,
              (struct graph_spec){
                  INPUTS({"x", SHAPE(1, windows + taps - 1, channels)},
                         {"w", SHAPE(taps, channels, filters)}, {"dy", SHAPE(1, windows, filters)}),
                  NODES({"y", "conv1d", NAMES("x", "w"), WITH(BFLOAT16)}, GRADIENT("y", "x", "w")),
                  NAMES("y", "d", "d:1")},
              NULL);
    check_with_gradients(&t, windows, filters, (long)taps * channels, channels, true);
    close_trial(&t);
}

TEST(convolutions_round_their_operands)
{
    check_convolution(21, 7, 3, 17);
    check_convolution(203, 3, 67, 35);
}

/* The kernel becomes the identity, and the recurrent kernel small enough for the state to fade. */
static void pass_inputs_through(struct test_graph *test)
{
    int32_t count;
    float *kernel = test_graph_input(test, 1, &count), *u = test_graph_input(test, 2, &count);
    long units = lround(sqrt(count));
    for (long i = 0; i < count; i++) {
        kernel[i] = i / units == i % units ? 1 : 0;
        u[i] /= sqrtf((float)units);
    }
}

/* h' = x + b + h U, so its gradient is d = dy + d' U^T. As the kernel is the identity, dx is the
 * very d that the layer multiplied, and the sequence has each h. So no error builds up. */
static void check_linear_layer(int32_t batch, int32_t steps, int32_t units)
{
    struct trial t = {0};
    run_trial(&t,
              (struct graph_spec){INPUTS({"x", SHAPE(batch, steps, units)},
                                         {"w", SHAPE(units, units)}, {"u", SHAPE(units, units)},
                                         {"b", SHAPE(units)}, {"dy", SHAPE(batch, steps, units)}),
                                  NODES({"y", "simple_rnn", NAMES("x", "w", "u", "b"),
                                         WITH(BFLOAT16, TEXT_ATTRIBUTE("activation", "linear"))},
                                        GRADIENT("y", "x", "w", "u", "b")),
                                  NAMES("y", "d", "d:1", "d:2", "d:3")},
              pass_inputs_through);
    const float *x = t.in[0], *u = t.in[2], *b = t.in[3], *dy = t.in[4], *h = t.out[0],
                *d = t.out[1];
    for (long j = 0; j < units; j++) {
        struct sum dbias = {0};
        double slack = 0;
        for (long row = 0; row < (long)batch * steps; row++) {
            long at = row * units + j;
            struct sum *gradient = &t.sums[1][at];
            add_unrounded(&t.sums[0][at], b[j]);
            add_product(&t.sums[0][at], x[at], 1);
            add_unrounded(gradient, dy[at]);
            for (long k = 0; k < units; k++) {
                add_product(&t.sums[2][k * units + j], x[row * units + k], d[at]);
                if (row % steps + 1 < steps)
                    add_product(gradient, d[(row + 1) * units + k], u[j * units + k]);
                if (row % steps == 0)
                    continue;
                add_product(&t.sums[0][at], h[(row - 1) * units + k], u[k * units + j]);
                add_product(&t.sums[3][k * units + j], h[(row - 1) * units + k], d[at]);
            }
            double wanted = has_bfloat16 ? gradient->of_rounded : gradient->of_whole;
            double least = wanted - bound(*gradient), most = wanted + bound(*gradient);
            assert_true(d[at] >= (has_bfloat16 ? rounded(least) : least));
            assert_true(d[at] <= (has_bfloat16 ? rounded(most) : most));
            add_unrounded(&dbias, wanted);
            slack += bound(*gradient);
        }
        assert_true(fabs(t.out[4][j] - dbias.of_whole) <= bound(dbias) + slack);
    }
    check_output(&t, 0, true);
    check_output(&t, 2, true);
    check_output(&t, 3, true);
    close_trial(&t);
}

TEST(a_recurrent_layer_rounds_the_operands_of_all_its_products)
{
    check_linear_layer(1, 19, 21);
    check_linear_layer(27, 11, 67);
    check_linear_layer(9, 2, 161);
}

/* Rounding moves a product by at most 2^-7 of its terms' magnitude. With tanh, sigmoid gates and
 * these weights, a step does not magnify that, and the errors of its terms mostly cancel. A wrong
 * layout, which this looks for, is off by the whole result. */
#define GATED_TOLERANCE 0x1p-5f

static void check_form(struct recurrent_case c)
{
    struct experiment e[3];
    for (int k = 0; k < 3; k++) {
        c.precision = k < 2 ? "bfloat16" : "float32";
        experiment_open(&e[k], &c, k == 1 ? one_thread : cpu);
        experiment_step(&e[k], 0, false);
    }
    if (test_graph_difference(&e[0].test, &e[1].test) != 0)
        FAIL_TEST("form %u depends on the number of threads", c.seed);
    float difference = test_graph_difference(&e[0].test, &e[2].test);
    /* A mask may leave no step to compute. */
    bool must_differ = has_bfloat16 && !(c.given & BIT(IN_MASK));
    if (!(difference <= (has_bfloat16 ? GATED_TOLERANCE : 0)) || (must_differ && difference == 0))
        FAIL_TEST("form %u differs from float32 by %g", c.seed, (double)difference);
    for (int k = 0; k < 3; k++)
        experiment_close(&e[k]);
}

/* The last are so wide that threads share each step's product. */
TEST(every_form_of_layer_stays_near_float32)
{
    for (uint32_t index = 0; index < 104; index++) {
        struct recurrent_case c = draw_case(index);
        c.layer.activation = "tanh";
        c.layer.gate_activation = "sigmoid";
        c.layer.batch = index < 100 ? 8 + index % 23 : 1 + index % 2;
        c.layer.steps = index < 100 ? 2 + index % 5 : 16;
        c.layer.inputs = 1 + index * 7 % 40;
        c.layer.units = index < 100 ? 23 + index * 11 % 70 : index < 102 ? 365 : 593;
        check_form(c);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_round_their_operands),
        cmocka_unit_test(small_products_stay_in_float32),
        cmocka_unit_test(weights_that_are_packed_before_a_loop_are_rounded),
        cmocka_unit_test(convolutions_round_their_operands),
        cmocka_unit_test(a_recurrent_layer_rounds_the_operands_of_all_its_products),
        cmocka_unit_test(every_form_of_layer_stays_near_float32),
    };
#ifdef __x86_64__
    has_bfloat16 = __builtin_cpu_supports("avx512bf16");
#endif
    int failures = 0;
    /* The narrower instruction set shows the fallback. */
    for (int skipped = 0, runs = 1 + has_bfloat16; skipped < runs; skipped++) {
        struct error error;
        cpu = cpu_open((struct cpu_options){3, skipped}, &error);
        one_thread = cpu_open((struct cpu_options){1, skipped}, &error);
        if (!cpu || !one_thread)
            return 1;
        has_bfloat16 &= skipped == 0;
        failures +=
            cmocka_run_group_tests_name(has_bfloat16 ? "bfloat16" : "float32", tests, NULL, NULL);
        cpu->close(cpu);
        one_thread->close(one_thread);
    }
    return failures;
}
