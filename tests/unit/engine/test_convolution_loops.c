/* Convolutions and pools that depend on no state leave a loop, and give the same numbers. The
 * linker sends the hoisting pass through this file, which can skip it. */
#include "engine/compiler/passes/hoisting.h"
#include "engine/ir/loop.h"
#include "fixtures.h"

#define SAME TEXT_ATTRIBUTE("padding", "same")
#define STRIDES INTEGERS_ATTRIBUTE("strides", 2)
#define SIZES INTEGERS_ATTRIBUTE("sizes", 2)
#define STEPS 5

static bool hoists;

// NOLINTBEGIN(bugprone-reserved-identifier)
void __real_hoist(struct builder *builder, struct body body);
void __wrap_hoist(struct builder *builder, struct body body);
void __wrap_hoist(struct builder *builder, struct body body)
{
    if (hoists)
        __real_hoist(builder, body);
}
// NOLINTEND(bugprone-reserved-identifier)

static int count_in_loops(const struct test_graph *test)
{
    int count = 0;
    for (const struct instruction *at = test->plan->program->first; at; at = at->next)
        count += at->kind == INSTRUCTION_CONVOLUTION && at->loop && at->loop->depth > 0;
    return count;
}

/* The cell takes a state (2, 6, 3), a frame of that shape, a kernel (3, 3, 3) and a bias. */
static void check_cell(struct backend *backend, struct graph_spec cell, int passes, int staying)
{
    struct test_graph_spec spec = {
        {INPUTS({"h", SHAPE(2, 6, 3)}, {"xs", SHAPE(STEPS, 2, 6, 3)}, {"kernel", SHAPE(3, 3, 3)},
                {"bias", SHAPE(3)}),
         NODES({"steps", "length", NAMES("xs"), WITH(NUMBER_ATTRIBUTE("axis", 0))},
               {"scan", "scan", NAMES("steps", "h", "xs", "kernel", "bias"),
                WITH({"body", ATTRIBUTE_SUBGRAPH, .subgraph = &cell}, NUMBER_ATTRIBUTE("states", 1),
                     NUMBER_ATTRIBUTE("sequences", 1))},
               NODE("squares", "square", "scan:1"), NODE("loss", "sum", "squares"),
               NODE("d", "gradient", "loss", "h", "xs", "kernel", "bias")),
         NAMES("scan:1", "d", "d:1", "d:2", "d:3")},
        NONE};
    struct error error;
    struct test_graph moved, kept;
    for (int i = 0; i < 2; i++) {
        hoists = i;
        struct test_graph *test = hoists ? &moved : &kept;
        assert_succeeds(test_graph_open(test, backend, &spec, &error) &&
                        test_graph_step(test, &error));
    }
    assert_int_equal(count_in_loops(&kept), passes);
    assert_int_equal(count_in_loops(&moved), staying);
    assert_true(test_graph_difference(&moved, &kept) < 1e-5f);
    test_graph_close(&moved);
    test_graph_close(&kept);
}

/* Its nodes give "z". */
#define CELL(...)                                                                                  \
    (struct graph_spec)                                                                            \
    {                                                                                              \
        INPUTS({.name = "h"}, {.name = "x"}, {.name = "kernel"}, {.name = "bias"}),                \
            NODES(__VA_ARGS__, NODE("next", "tanh", "z")), NAMES("next", "next")                   \
    }

TEST(only_the_convolution_of_the_state_and_its_transpose_stay)
{
    check_cell(*state,
               CELL({"a", "conv", NAMES("x", "kernel", "bias"), WITH(SAME)},
                    {"b", "conv", NAMES("h", "kernel"), WITH(SAME)}, NODE("z", "add", "a", "b")),
               6, 2);
}

TEST(pools_and_transposed_convolutions_leave)
{
    check_cell(
        *state,
        CELL({"a", "max_pool", NAMES("x"), WITH(SIZES)},
             {"b", "conv_transpose", NAMES("a", "kernel", "bias"), WITH(STRIDES)},
             {"c", "average_pool", NAMES("b"), WITH(SIZES, INTEGERS_ATTRIBUTE("strides", 1))},
             NODE("z", "add", "h", "c")),
        8, 0);
}

/* All three passes stay, since no step has another's kernel. */
TEST(a_kernel_of_each_step_stays)
{
    check_cell(*state,
               CELL(NODE("scale", "mean", "x"), NODE("own", "multiply", "kernel", "scale"),
                    {"a", "conv", NAMES("x", "own", "bias"), WITH(SAME)},
                    NODE("z", "add", "h", "a")),
               3, 3);
}

TEST(a_bias_of_each_step_keeps_only_the_forward_pass)
{
    check_cell(*state,
               CELL(NODE("scale", "mean", "x"), NODE("own", "multiply", "bias", "scale"),
                    {"a", "conv", NAMES("x", "kernel", "own"), WITH(SAME)},
                    NODE("z", "add", "h", "a")),
               3, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_convolution_of_the_state_and_its_transpose_stay),
        cmocka_unit_test(pools_and_transposed_convolutions_leave),
        cmocka_unit_test(a_kernel_of_each_step_stays),
        cmocka_unit_test(a_bias_of_each_step_keeps_only_the_forward_pass),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_backend);
}
