/* The compiler's passes take effect. test_loops.c shows that they change no result. */
#include "engine/ir/loop.h"
#include "fixtures.h"

#define STEPS 100

/* The cell takes a state and an element, both (4, 16), and its nodes give "next". */
static size_t count_stacks(struct backend *backend, size_t count, const struct node_spec *nodes)
{
    struct graph_spec cell = {INPUTS({.name = "h"}, {.name = "x"}), count, nodes, NAMES("next")};
    struct test_graph_spec spec = {
        {INPUTS({"h", SHAPE(4, 16)}, {"xs", SHAPE(STEPS, 4, 16)}),
         NODES({"steps", "length", NAMES("xs"), WITH(NUMBER_ATTRIBUTE("axis", 0))},
               {"scan", "scan", NAMES("steps", "h", "xs"),
                WITH({"body", ATTRIBUTE_SUBGRAPH, .subgraph = &cell}, NUMBER_ATTRIBUTE("states", 1),
                     NUMBER_ATTRIBUTE("sequences", 1))},
               NODE("loss", "sum", "scan"), NODE("d", "gradient", "loss", "h")),
         NAMES("d")},
        NONE};
    struct error error;
    struct test_graph test;
    assert_succeeds(test_graph_open(&test, backend, &spec, &error));
    size_t stacks = test.plan->program->arena_bytes / shape_bytes(SHAPE(STEPS, 4, 16));
    test_graph_close(&test);
    return stacks;
}

/* The gradient reads h, z and y. */
#define GATED(...)                                                                                 \
    NODES(NODE("sum", "add", "h", "x"), NODE("z", "sigmoid", "sum"), __VA_ARGS__,                  \
          NODE("next", "multiply", "y", "h"))

TEST(a_value_that_follows_from_another_stack_is_not_stacked)
{
    assert_int_equal(count_stacks(*state, GATED(NODE("y", "negative", "z"))), 2);
    assert_int_equal(count_stacks(*state, GATED(NODE("y", "add", "z", "h"))), 2);
    assert_int_equal(
        count_stacks(*state, GATED(NODE("twice", "add", "z", "z"), NODE("y", "add", "twice", "h"))),
        3);
}

TEST(the_decay_of_a_moment_is_fused_with_the_rest_of_its_update)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(4, 8)}, {"rho", SHAPE(1)}),
         NODES(VARIABLE("w"), VARIABLE("m"), NODE("y", "dense", "x", "w"), NODE("loss", "sum", "y"),
               NODE("g", "gradient", "loss", "w"), NODE("decayed", "multiply", "m", "rho"),
               NODE("moment", "add", "decayed", "g"), NODE("weight", "subtract", "w", "moment"),
               NODE("a", "update", "m", "moment"), NODE("b", "update", "w", "weight")),
         NAMES("loss")},
        INPUTS({"w", SHAPE(8, 3)}, {"m", SHAPE(8, 3)})};
    struct error error;
    struct test_graph test;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    int passes = 0;
    for (const struct instruction *at = test.plan->program->first; at; at = at->next)
        passes +=
            (at->kind == INSTRUCTION_FUSED || at->kind == INSTRUCTION_BINARY) && at->count == 24;
    assert_int_equal(passes, 1);
    test_graph_close(&test);
}

static int count_kind(const struct test_graph *test, enum instruction_kind kind)
{
    const struct program *program = test->plan->program;
    int count = 0;
    for (const struct instruction *at = program->first; at != program->first_for_stats;
         at = at->next)
        count += at->kind == kind;
    return count;
}

/* The second time the whole of that gradient is wanted too, so it is not computed again in parts.
 */
TEST(the_gradient_of_a_dense_layer_and_a_mean_takes_no_pass_of_its_own)
{
    for (size_t wants_whole = 0; wants_whole < 2; wants_whole++) {
        const char *outputs[] = {"loss", "d:1", "d:2", "d:3"};
        struct test_graph_spec spec = {
            {INPUTS({"a", SHAPE(6, 3)}, {"b", SHAPE(6, 5)}, {"y", SHAPE(6, 7)},
                    {"rate", SCALAR_SHAPE}),
             NODES(VARIABLE("w"),
                   {"joined", "concatenate", NAMES("a", "b"), WITH(NUMBER_ATTRIBUTE("axis", 1))},
                   NODE("dense", "dense", "joined", "w"), NODE("errors", "mse", "dense", "y"),
                   NODE("loss", "mean", "errors"),
                   NODE("d", "gradient", "loss", "w", "a", "b", "joined"),
                   NODE("train", "sgd", "w", "d", "rate")),
             3 + wants_whole, outputs},
            INPUTS({"w", SHAPE(8, 7)})};
        struct error error;
        struct test_graph tests[2];
        for (int i = 0; i < 2; i++)
            assert_succeeds(test_graph_open_with(&tests[i], *state, &spec,
                                                 (struct compile_options){.without_fusion = i},
                                                 &error) &&
                            test_graph_draw_variables(&tests[i], 0, &error) &&
                            test_graph_step(&tests[i], &error));
        assert_true(test_graph_difference(&tests[0], &tests[1]) < 1e-6);
        assert_int_equal(count_kind(tests, INSTRUCTION_MATMUL), wants_whole ? 3 : 4);
        assert_int_equal(count_kind(tests, INSTRUCTION_WINDOWS), wants_whole ? 2 : 0);
        assert_int_equal(count_kind(tests, INSTRUCTION_FUSED), 1);
        test_graph_close(&tests[0]);
        test_graph_close(&tests[1]);
    }
}

static int run_both_directions(struct test_graph *test, struct backend *backend, int32_t batch,
                               int32_t units)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(batch, 9, 20)}, {"kernel", SHAPE(20, 3 * units)},
                {"one", SHAPE(units, 3 * units)}, {"other", SHAPE(units, 3 * units)}),
         NODES(NODE("forth", "gru", "x", "kernel", "one"),
               {"back", "gru", NAMES("x", "kernel", "other"),
                WITH(TEXT_ATTRIBUTE("direction", "backward_aligned"))},
               NODE("both", "multiply", "forth", "back"), NODE("loss", "sum", "both"),
               NODE("d", "gradient", "loss", "x", "kernel", "one", "other")),
         NAMES("forth", "back", "d", "d:1", "d:2", "d:3")},
        NONE};
    struct error error;
    assert_succeeds(test_graph_open(test, backend, &spec, &error) && test_graph_step(test, &error));
    int pairs = 0;
    for (const struct instruction *at = test->plan->program->first; at; at = at->next)
        pairs += at->runs_with_next;
    return pairs;
}

/* The last is so wide that two threads would run it in another way than one does. */
TEST(two_threads_take_a_direction_each_and_change_no_bit)
{
    static const int32_t sizes[][2] = {{17, 40}, {1, 70}, {1, 301}};
    struct error error;
    struct backend *one_thread = cpu_open((struct cpu_options){.threads = 1}, &error);
    assert_succeeds(one_thread);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct test_graph paired, alone;
        assert_int_equal(run_both_directions(&paired, *state, sizes[i][0], sizes[i][1]), 2);
        assert_int_equal(run_both_directions(&alone, one_thread, sizes[i][0], sizes[i][1]), 0);
        assert_true(test_graph_difference(&paired, &alone) == 0);
        test_graph_close(&paired);
        test_graph_close(&alone);
    }
    one_thread->close(one_thread);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_that_follows_from_another_stack_is_not_stacked),
        cmocka_unit_test(the_decay_of_a_moment_is_fused_with_the_rest_of_its_update),
        cmocka_unit_test(the_gradient_of_a_dense_layer_and_a_mean_takes_no_pass_of_its_own),
        cmocka_unit_test(two_threads_take_a_direction_each_and_change_no_bit),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_backend);
}
