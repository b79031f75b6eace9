/* Small graphs whose right answers are written out. */
#include "cases.h"
#include "check.h"
#include "engine/graph/ops/registry.h"
#include "engine/runtime/halt_codes.h"

#define N NUMBER_ATTRIBUTE
#define FLOATS(...) LIST_OF(float, __VA_ARGS__)
#define ALONG(name, operation, axis, ...)                                                          \
    {name, operation, NAMES(__VA_ARGS__), WITH(N("axis", axis))}
#define CONSTANT(name, value) {name, "constant", NONE, WITH(N("value", value))}
#define WHOLE(name, value)                                                                         \
    {name, "constant", NONE, WITH(N("value", value), TEXT_ATTRIBUTE("dtype", "int32"))}

static void give(struct test_graph *test, uint32_t input, size_t count, const float *numbers)
{
    int32_t elements;
    float *data = test_graph_input(test, input, &elements);
    assert_int_equal(elements, count);
    for (size_t i = 0; i < count; i++) {
        if (test->plan->program->inputs[input].value->shape.dtype == DTYPE_INT32)
            ((int32_t *)data)[i] = (int32_t)numbers[i];
        else
            data[i] = numbers[i];
    }
}

static void expect(const struct test_graph *test, uint32_t output, size_t count,
                   const float *wanted)
{
    int32_t elements;
    const float *data = test_graph_output(test, output, &elements);
    bool is_int = test->plan->program->outputs[output]->shape.dtype == DTYPE_INT32;
    assert_int_equal(elements, count);
    for (size_t i = 0; i < count; i++) {
        float got = is_int ? (float)((const int32_t *)data)[i] : data[i];
        if (got != wanted[i] && !(isnan(got) && isnan(wanted[i])))
            FAIL_TEST("output %u[%zu] is %g, not %g", output, i, got, wanted[i]);
    }
}

static void run_with(struct test_graph *test, struct backend *backend, struct graph_spec graph,
                     size_t count, const float *first_input)
{
    struct error error;
    assert_succeeds(test_graph_open(test, backend, &(struct test_graph_spec){graph, NONE}, &error));
    give(test, 0, count, first_input);
    assert_succeeds(test_graph_step(test, &error));
}

void lengths_give_shapes(void **state)
{
    struct graph_spec graph = {
        INPUTS({"x", SHAPE(2, 3)}),
        NODES(ALONG("rows", "length", 0, "x"), ALONG("steps", "length", -1, "x"), WHOLE("one", 1),
              WHOLE("rest", -1), NODE("same", "identity", "steps"),
              NODE("fewer", "subtract", "same", "one"), NODE("all", "multiply", "rows", "steps"),
              NODE("turned", "reshape", "x", "steps", "rest"),
              ALONG("head", "slice", 0, "turned", "", "fewer"),
              ALONG("tail", "slice", 1, "x", "fewer"), NODE("numbers", "arange", "all"),
              {"sevens", "fill", NAMES("rows", "one"), WITH(N("value", 7))},
              ALONG("padded", "pad", 1, "sevens", "one", "fewer"),
              ALONG("tiled", "tile", 0, "tail", "rows"),
              NODE("wide", "broadcast", "tail", "rows", "steps"),
              NODE("shares", "divide", "x", "rows")),
        NAMES("head", "numbers", "padded", "tiled", "wide", "shares", "all")};
    struct test_graph test;
    run_with(&test, *state, graph, FLOATS(1, 2, 3, 4, 5, 6));
    expect(&test, 0, FLOATS(1, 2, 3, 4));
    expect(&test, 1, FLOATS(0, 1, 2, 3, 4, 5));
    expect(&test, 2, FLOATS(0, 7, 0, 0, 0, 7, 0, 0));
    expect(&test, 3, FLOATS(3, 6, 3, 6));
    expect(&test, 4, FLOATS(3, 3, 3, 6, 6, 6));
    expect(&test, 5, FLOATS(0.5f, 1, 1.5f, 2, 2.5f, 3));
    expect(&test, 6, FLOATS(6));
    test_graph_close(&test);
}

/* The gradient of the sum of node "y", which may read x (2, 2, 2) and the constants. */
static void expect_gradient(struct backend *backend, struct node_spec y, size_t count,
                            const float *wanted)
{
    struct graph_spec graph = {INPUTS({"x", SHAPE(2, 2, 2)}),
                               NODES(CONSTANT("0", 0), CONSTANT("2", 2), y,
                                     NODE("loss", "sum", "y"), NODE("d", "gradient", "loss", "x")),
                               NAMES("d")};
    struct test_graph test;
    run_with(&test, backend, graph, FLOATS(2, 2, 0, 1, 2, 2, 2, -1));
    expect(&test, 0, count, wanted);
    test_graph_close(&test);
}

#define GRADIENT(y, ...) expect_gradient(*state, (struct node_spec)y, FLOATS(__VA_ARGS__))
#define WITH_ONE(operation, attribute) {"y", operation, NAMES("x"), WITH(attribute)}

/* These are TensorFlow's, except that it gives NaN for 0 to the power 0. */
void ties_and_corners_have_their_gradients(void **state)
{
    GRADIENT(NODE("y", "max", "x"), 0.2f, 0.2f, 0, 0, 0.2f, 0.2f, 0.2f, 0);
    GRADIENT(WITH_ONE("max", INTEGERS_ATTRIBUTE("axes", 0, 1)), 1 / 3.0f, 0.5f, 0, 0, 1 / 3.0f,
             0.5f, 1 / 3.0f, 0);
    GRADIENT(WITH_ONE("max_pool1d", N("size", 2)), 1, 1, 0, 0, 1, 1, 0, 0);
    GRADIENT(NODE("y", "maximum", "x", "2"), 1, 1, 0, 0, 1, 1, 1, 0);
    GRADIENT(NODE("y", "minimum", "2", "x"), 0, 0, 1, 1, 0, 0, 0, 1);
    GRADIENT(NODE("y", "power", "x", "2"), 4, 4, 0, 2, 4, 4, 4, -2);
    GRADIENT(NODE("y", "power", "x", "0"), 0, 0, 0, 0, 0, 0, 0, 0);
    GRADIENT(NODE("y", "divide_no_nan", "2", "x"), -0.5f, -0.5f, 0, -2, -0.5f, -0.5f, -0.5f, -2);
    GRADIENT(NODE("y", "where", "x", "2", "0"), 0, 0, 0, 0, 0, 0, 0, 0);

    /* Ties on axes that are not neighbours: three in the first set, and one in the second. */
    struct graph_spec apart = {
        INPUTS({"x", SHAPE(2, 2, 2)}),
        NODES({"y", "min", NAMES("x"), WITH(INTEGERS_ATTRIBUTE("axes", 0, 2))},
              NODE("loss", "sum", "y"), NODE("d", "gradient", "loss", "x")),
        NAMES("d")};
    struct test_graph test;
    run_with(&test, *state, apart, FLOATS(1, 1, 5, 4, 1, 2, 6, 7));
    expect(&test, 0, FLOATS(1 / 3.0f, 1 / 3.0f, 0, 1, 1 / 3.0f, 0, 0, 0));
    test_graph_close(&test);
}

void special_numbers_come_through(void **state)
{
    struct graph_spec graph = {
        INPUTS({"x", SHAPE(1, 4, 1)}),
        NODES(NODE("odd", "log", "x"), NODE("nan", "isnan", "odd"), NODE("inf", "isinf", "odd"),
              NODE("finite", "isfinite", "odd"), NODE("largest", "max", "odd"),
              NODE("least", "minimum", "x", "odd"), NODE("safe", "where", "finite", "odd", "x"),
              {"pooled", "max_pool1d", NAMES("odd"), WITH(N("size", 2))},
              {"row", "reshape", NAMES("odd"), WITH(INTEGERS_ATTRIBUTE("shape", 4))},
              {"top", "top_k", NAMES("row"), WITH(N("k", 4))},
              {"masked", "slice", NAMES("row"), WITH(N("axis", 0), N("start", -2))},
              NODE("shares", "softmax", "masked"), CONSTANT("half", 0.5),
              NODE("halves", "add", "x", "half"), NODE("even", "round", "halves")),
        NAMES("nan", "inf", "largest", "least", "safe", "pooled", "top:1", "shares", "even")};
    struct test_graph test;
    run_with(&test, *state, graph, FLOATS(1, -1, 0, 1));
    expect(&test, 0, FLOATS(0, 1, 0, 0));
    expect(&test, 1, FLOATS(0, 0, 1, 0));
    expect(&test, 2, FLOATS(NAN));
    expect(&test, 3, FLOATS(0, NAN, -INFINITY, 0));
    expect(&test, 4, FLOATS(0, -1, 0, 0));
    expect(&test, 5, FLOATS(NAN, 0));
    expect(&test, 6, FLOATS(1, 0, 3, 2));
    expect(&test, 7, FLOATS(0, 1));
    expect(&test, 8, FLOATS(2, 0, 0, 2));
    test_graph_close(&test);
}

/* The first column of x is ids, and so are all of `more`; the padding is not the client's. */
void sent_ids_are_checked_where_they_lie(void **state)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 2)}, {"more", IDS(2, 1)}, {"table", SHAPE(4, 2)},
                {"positions", IDS(2)}),
         NODES(NODE("turned", "transpose", "x"),
               {"column", "slice", NAMES("turned"), WITH(N("axis", 0), N("stop", 1))},
               {"whole", "cast", NAMES("column"), WITH(TEXT_ATTRIBUTE("dtype", "int32"))},
               NODE("row", "transpose", "more"), ALONG("joined", "concatenate", 1, "row", "whole"),
               {"ids", "pad", NAMES("joined"), WITH(N("axis", 1), N("before", 2))},
               NODE("vectors", "embedding", "table", "ids"),
               ALONG("taken", "take", 0, "table", "positions")),
         NAMES("vectors", "taken")},
        NONE};
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    const struct program *program = test.plan->program;
    give(&test, 0, FLOATS(0, -50, 3.5f, 50, -0.5f, 4));
    give(&test, 3, FLOATS(-4, 3));
    assert_succeeds(step_inputs_check(test.buffers.inputs, program, &error));
    give(&test, 3, FLOATS(3, -5));
    assert_fails(step_inputs_check(test.buffers.inputs, program, &error), ERROR_INVALID,
                 "\"positions\" holds the id -5 at [1], but ids run from -4 to 3");
    give(&test, 3, FLOATS(0, 0));
    give(&test, 0, FLOATS(0, 0, 0, 0, -1, 0));
    assert_fails(step_inputs_check(test.buffers.inputs, program, &error), ERROR_INVALID,
                 "\"x\" holds the id -1 at [2, 0], but ids run from 0 to 3");
    assert_non_null(strstr(error.hint, "mask_zero"));
    give(&test, 0, FLOATS(0, 0, 0x1p32f, 0, 0, 0));
    assert_fails(step_inputs_check(test.buffers.inputs, program, &error), ERROR_INVALID,
                 "the id 4294967296 at [1, 0]");
    give(&test, 1, FLOATS(3, 4));
    assert_fails(step_inputs_check(test.buffers.inputs, program, &error), ERROR_INVALID,
                 "\"more\" holds the id 4 at [1, 0]");
    test_graph_close(&test);
}

/* Runs node "y" on whole numbers that come to it as "ids", and as "floats" that are 1e4 times as
 * large. The host cannot trace either. `cause` is NULL if the step is to be applied. */
static void expect_outcome(struct backend *backend, struct node_spec y, const char *cause,
                           int32_t first, int32_t second)
{
    struct test_graph_spec spec = {
        {INPUTS({"sent", IDS(2)}, {"table", SHAPE(2, 3)}),
         NODES(CONSTANT("1e4", 1e4), NODE("ids", "maximum", "sent", "sent"),
               NODE("floats", "multiply", "ids", "1e4"), ALONG("row", "expand_dims", 0, "ids"),
               {"a", "slice", NAMES("ids"), WITH(N("axis", 0), N("stop", 1))},
               {"b", "slice", NAMES("ids"), WITH(N("axis", 0), N("start", 1))},
               {"padded", "pad", NAMES("sent"), WITH(N("axis", 0), N("after", 1), N("value", 2))},
               {"many", "tile", NAMES("ids"), WITH(N("axis", 0), N("count", 200))}, y,
               VARIABLE("count"), NODE("counted", "increment", "count")),
         NAMES("y")},
        INPUTS({"count", COUNTER})};
    struct test_graph test;
    struct error error;
    int32_t elements, before, after;
    assert_succeeds(test_graph_open(&test, backend, &spec, &error));
    const struct variable *count = variables_find(&test.workspace->variables, "count", &error);
    memcpy(test_graph_input(&test, 0, &elements), (int32_t[]){first, second}, 2 * ELEMENT_BYTES);
    assert_succeeds(workspace_read(test.workspace, count, 0, &before, sizeof before, &error));
    assert_succeeds(test_graph_step(&test, &error));
    assert_succeeds(workspace_read(test.workspace, count, 0, &after, sizeof after, &error));
    assert_int_equal(after - before, cause == NULL);
    assert_int_equal(*test.buffers.halted != 0, cause != NULL);
    if (cause) {
        halts_explain(test.workspace, test.plan->program, *test.buffers.halted, &error);
        assert_fails(false, ERROR_INVALID, cause);
        assert_non_null(strstr(error.statement, "Node \"y\""));
    }
    test_graph_close(&test);
}

#define OUTCOME(y, ...) expect_outcome(*state, (struct node_spec)y, __VA_ARGS__)

void computed_ids_out_of_range_halt_the_step(void **state)
{
    OUTCOME(NODE("y", "embedding", "table", "ids"), NULL, 0, 1);
    OUTCOME(NODE("y", "embedding", "table", "ids"), "id 2, but ids run from 0 to 1", 0, 2);
    OUTCOME(NODE("y", "embedding", "table", "many"), "id -1,", -1, 0);
    OUTCOME(NODE("y", "embedding", "table", "floats"), "id 10000,", 0, 1);
    OUTCOME(NODE("y", "embedding", "table", "padded"), "id 2,", 0, 1);
    OUTCOME(ALONG("y", "take", 1, "table", "ids"), NULL, -3, 2);
    OUTCOME(ALONG("y", "take", 0, "sent", "ids"), "id -3, but ids run from -2 to 1", -3, 1);
    OUTCOME(ALONG("y", "take_along_axis", 1, "table", "row"), "id -2147483648,", 0, INT32_MIN);
    OUTCOME(NODE("y", "sparse_softmax_crossentropy", "table", "ids"), NULL, 2, 0);
    OUTCOME(NODE("y", "sparse_softmax_crossentropy", "table", "ids"), "id 3,", 3, 0);
    struct node_spec among_best = {"y", "in_top_k", NAMES("table", "ids"), WITH(N("k", 1))};
    expect_outcome(*state, among_best, "id -1, but ids run from 0 to 2", 0, -1);
}

void integers_are_exact_or_halt_the_step(void **state)
{
    const char *overflow = "a whole number that int32 cannot hold";
    OUTCOME(NODE("y", "add", "a", "b"), NULL, INT32_MAX - 1, 1);
    OUTCOME(NODE("y", "add", "a", "b"), overflow, INT32_MAX, 1);
    OUTCOME(NODE("y", "subtract", "a", "b"), NULL, -1, INT32_MAX);
    OUTCOME(NODE("y", "subtract", "a", "b"), overflow, 0, INT32_MIN);
    OUTCOME(NODE("y", "multiply", "a", "b"), overflow, 65536, 65536);
    OUTCOME(NODE("y", "floor_divide", "a", "b"), overflow, INT32_MIN, -1);
    OUTCOME(NODE("y", "floor_divide", "a", "b"), "by 0", 1, 0);
    OUTCOME(NODE("y", "mod", "a", "b"), NULL, INT32_MIN, -1);
    OUTCOME(NODE("y", "mod", "a", "b"), "by 0", 1, 0);
    OUTCOME(NODE("y", "integer_power", "a", "b"), NULL, -2, 31);
    OUTCOME(NODE("y", "integer_power", "a", "b"), NULL, -1, INT32_MAX);
    OUTCOME(NODE("y", "integer_power", "a", "b"), overflow, 2, 31);
    OUTCOME(NODE("y", "integer_power", "a", "b"), overflow, 2, 64);
    OUTCOME(NODE("y", "integer_power", "a", "b"), "negative power", 2, -1);
    OUTCOME(NODE("y", "sum", "ids"), overflow, INT32_MIN, -1);
    OUTCOME(NODE("y", "sum", "many"), NULL, INT32_MAX, -INT32_MAX);
    OUTCOME(NODE("y", "sum", "many"), overflow, 1 << 24, 1 << 24);
    OUTCOME(NODE("y", "prod", "many"), NULL, INT32_MAX, 0);
    OUTCOME(NODE("y", "prod", "many"), overflow, 2, 1);
    OUTCOME(ALONG("y", "cumsum", 0, "ids"), overflow, INT32_MAX, 1);
    struct node_spec squares = {"y", "matmul", NAMES("row", "row"), WITH(N("transpose_b", 1))};
    expect_outcome(*state, squares, NULL, 46340, 1);
    expect_outcome(*state, squares, overflow, INT32_MIN, INT32_MIN);
    struct node_spec cast = {"y", "cast", NAMES("floats"), WITH(TEXT_ATTRIBUTE("dtype", "int32"))};
    expect_outcome(*state, cast, NULL, 214748, -214748);
    expect_outcome(*state, cast, "casts 1e+10 to int32", 0, 1000000);
}

/* The two inputs are clipped together, so their norm is 5 `unit`. */
static void expect_clipped(struct backend *backend, float unit, float factor)
{
    struct graph_spec graph = {INPUTS({"x", SHAPE(2)}),
                               NODES(CONSTANT("limit", 10),
                                     {"a", "slice", NAMES("x"), WITH(N("axis", 0), N("stop", 1))},
                                     {"b", "slice", NAMES("x"), WITH(N("axis", 0), N("start", 1))},
                                     NODE("y", "clip_by_norm", "limit", "a", "b")),
                               NAMES("y", "y:1")};
    struct test_graph test;
    int32_t count;
    run_with(&test, backend, graph, FLOATS(3 * unit, -4 * unit));
    assert_true(fabsf(*test_graph_output(&test, 0, &count) - 3 * factor) < 1e-5f);
    assert_true(fabsf(*test_graph_output(&test, 1, &count) + 4 * factor) < 1e-5f);
    test_graph_close(&test);
}

void huge_tensors_are_clipped_by_their_norm(void **state)
{
    expect_clipped(*state, 0, 0);
    expect_clipped(*state, 1, 1);
    /* No overflow; of the sum alone; of each square; of the norm itself. */
    for (const float *unit = (float[]){7, 4e18f, 1e25f, 8e37f, 0}; *unit != 0; unit++)
        expect_clipped(*state, *unit, 2);
}

void many_parts_are_joined_in_order(void **state)
{
    static const char *parts[MAX_NODE_INPUTS];
    static float wanted[2 * MAX_NODE_INPUTS];
    float uses = 0;
    for (int i = 0; i < MAX_NODE_INPUTS; i++) {
        bool is_x = i % 7 < 3;
        parts[i] = is_x ? "x" : "minus";
        wanted[i] = is_x ? 1 : -1;
        wanted[MAX_NODE_INPUTS + i] = 2 * wanted[i];
        uses += wanted[i];
    }
    struct graph_spec graph = {
        INPUTS({"x", SHAPE(2, 1)}),
        NODES(NODE("minus", "negative", "x"),
              {"y", "concatenate", MAX_NODE_INPUTS, parts, WITH(N("axis", 1))},
              NODE("loss", "sum", "y"), NODE("d", "gradient", "loss", "x")),
        NAMES("y", "d")};
    struct test_graph test;
    run_with(&test, *state, graph, FLOATS(1, 2));
    expect(&test, 0, COUNT_OF(wanted), wanted);
    expect(&test, 1, FLOATS(uses, uses));
    test_graph_close(&test);
}

/* A part may begin anywhere in one of the generator's blocks of four. */
void a_microbatch_draws_the_numbers_of_the_whole(void **state)
{
    enum {
        COUNT = 4200
    };
    struct test_graph_spec spec = {{INPUTS({"step", COUNTER}),
                                    NODES({"y", "random_normal", NAMES("step"),
                                           WITH(N("seed", 5), INTEGERS_ATTRIBUTE("shape", COUNT))}),
                                    NAMES("y")},
                                   NONE};
    static float whole[COUNT];
    for (uint32_t first = 0; first < 6; first++) {
        struct test_graph test;
        struct error error;
        int32_t count;
        assert_succeeds(test_graph_open(&test, *state, &spec, &error));
        test.plan->program->first->params.kernel.random.first_element = first;
        assert_succeeds(test_graph_step(&test, &error));
        if (first == 0)
            memcpy(whole, test_graph_output(&test, 0, &count), sizeof whole);
        assert_memory_equal(test_graph_output(&test, 0, &count), whole + first,
                            (COUNT - first) * sizeof(float));
        test_graph_close(&test);
    }
}
