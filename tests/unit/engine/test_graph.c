/* Wrong graphs are refused with their cause, and no graph does any harm. */
#include "engine/backend/kernels/random.h"
#include "engine/compiler/compile.h"
#include "engine/compiler/row_independence.h"
#include "engine/graph/ops/registry.h"
#include "fixtures.h"

#include <stdio.h>

static void expect_refusal(struct backend *backend, const char *text, size_t count,
                           const struct node_spec *nodes)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(2, 5, 3)}, {"k", SHAPE(3, 8)}, {"r", SHAPE(2, 8)}, {"b", SHAPE(8)},
                {"ids", IDS(2)}, {"long", SHAPE(1, 1048577, 3)}, {"tall", SHAPE(65536, 1, 1, 1)},
                {"many", SHAPE(262145, 1, 3)}, {"labels", IDS(2, 1)}),
         count, nodes, NONE},
        INPUTS({"w", SHAPE(8)}, {"m", SHAPE(8)})};
    struct test_graph test;
    struct error error;
    assert_fails(test_graph_open(&test, backend, &spec, &error), ERROR_INVALID, text);
    assert_true(error.hint[0] != '\0');
    test_graph_close(&test);
    assert_int_equal(account_host_bytes(&test.ledger.total), 0);
}

#define REFUSED(text, ...) expect_refusal(*state, text, NODES(__VA_ARGS__))

TEST(a_wrong_structure_is_refused)
{
    REFUSED("Node \"n\": Unknown operation \"lstn\"", NODE("n", "lstn", "x"));
    REFUSED("cycle", NODE("p", "tanh", "q"), NODE("q", "add", "x", "p"));
    REFUSED("cycle", NODE("p", "tanh", "p"));
    REFUSED("\"y\" is neither", NODE("n", "tanh", "y"));
    REFUSED("\"x:one\" is neither", NODE("n", "tanh", "x:one"));
    REFUSED("has 1 results", NODE("n", "tanh", "x:1"));
    REFUSED("Two nodes are named \"x\"", NODE("x", "tanh", "b"));
    REFUSED("cannot name", NODE("a\nb", "tanh", "x"));
    REFUSED("takes 2 to 3 inputs, not 1", NODE("n", "dense", "x"));
    REFUSED("Input 1 of dense cannot be left out", NODE("n", "dense", "x", "", "b"));
    REFUSED("Input 2 of gradient cannot be left out", NODE("n", "gradient", "b", "b", ""));
    REFUSED("needs the attribute \"slope\"", NODE("n", "leaky_relu", "x"));
    REFUSED("no attribute \"axis\"", {"n", "sum", NAMES("x"), WITH(NUMBER_ATTRIBUTE("axis", 1))});
    REFUSED("must be a list", {"n", "sum", NAMES("x"), WITH(NUMBER_ATTRIBUTE("axes", 1))});
    REFUSED("given twice", {"n", "elu", NAMES("x"),
                            WITH(NUMBER_ATTRIBUTE("alpha", 1), NUMBER_ATTRIBUTE("alpha", 2))});
    REFUSED("no variable \"z\"", VARIABLE("z"));
}

TEST(a_wrong_shape_is_refused)
{
    REFUSED("Node \"n\" (dense): The kernel has shape (2, 8), but must have shape (3, 8)",
            NODE("n", "dense", "x", "r"));
    REFUSED("(2, 5, 3) and (8,) do not broadcast", NODE("n", "add", "x", "b"));
    REFUSED("int32 (2,), not float32", NODE("n", "tanh", "ids"));
    REFUSED("need targets of shape (3, 8), not (2, 8)", NODE("n", "mse", "k", "r"));
    REFUSED("of shape int32 (3,), not int32 (2,)",
            NODE("n", "sparse_softmax_crossentropy", "k", "ids"));
    REFUSED("must have shape (None, None, None)", NODE("n", "lstm", "k", "k", "r", "b"));
    REFUSED("The recurrent kernel has shape (2, 8)", NODE("n", "gru", "x", "k", "r", "b"));
    REFUSED("initial hidden state has shape (8,)", NODE("n", "lstm", "x", "k", "r", "b", "b"));
    REFUSED("262145 sequences", NODE("n", "lstm", "many", "k", "r", "b"));
    REFUSED("1048577 steps", NODE("n", "lstm", "long", "k", "r", "b"));
    REFUSED("206158626816 elements", NODE("n", "add", "long", "tall"));
    REFUSED("cannot become (None, 4)",
            {"n", "reshape", NAMES("x"),
             WITH({.name = "shape", .kind = ATTRIBUTE_INTEGERS, .count = 2, .integers = {-1, 4}})});
}

#define N NUMBER_ATTRIBUTE
#define GIVEN(operation, inputs, ...) {"n", operation, inputs, WITH(__VA_ARGS__)}
#define LIST INTEGERS_ATTRIBUTE

TEST(a_wrong_size_or_axis_is_refused)
{
    REFUSED("(2, 5, 3) has no axis -4", GIVEN("cumsum", NAMES("x"), N("axis", -4)));
    REFUSED("\"axis\" is 0.5, but must be a whole number",
            GIVEN("argmax", NAMES("x"), N("axis", 0.5)));
    REFUSED("The shape is not known", NODE("m", "argmax", "b"), NODE("n", "reshape", "b", "m"));
    REFUSED("\"count\" is both", {"m", "length", NAMES("x"), WITH(N("axis", 0))},
            GIVEN("arange", NAMES("m"), N("count", 2)));
    REFUSED("needs a count", GIVEN("tile", NAMES("x"), N("axis", 0)));
    REFUSED("from 5 to 5 in steps of 1 takes nothing",
            GIVEN("slice", NAMES("x"), N("axis", 1), N("start", 9)));
    REFUSED("steps of 0", GIVEN("slice", NAMES("x"), N("axis", 1), N("step", 0)));
    REFUSED("-1 before", GIVEN("pad", NAMES("x"), N("axis", 1), N("before", -1)));
    REFUSED("Axis 0 has length 4294967296",
            GIVEN("repeat", NAMES("tall"), N("axis", 0), N("count", 65536)));
    REFUSED("Axis 1 of shape (2, 5, 3) has length 5", GIVEN("squeeze", NAMES("x"), N("axis", 1)));
    REFUSED("not an order", GIVEN("transpose", NAMES("x"), LIST("axes", 0, 2, -1)));
    REFUSED("(3, 8) cannot be broadcast to (8,)", GIVEN("broadcast", NAMES("k"), LIST("shape", 8)));
    REFUSED("(3, 8) and (2, 8) cannot be joined along axis 1",
            GIVEN("concatenate", NAMES("k", "r"), N("axis", 1)));
    REFUSED("(8,) and int32 (2,) cannot be joined",
            GIVEN("concatenate", NAMES("b", "ids"), N("axis", 0)));
    REFUSED("7 axes", {"m", "fill", NONE, WITH(N("value", 0), LIST("shape", 1, 1, 1, 1, 1, 1))},
            GIVEN("take", NAMES("m", "k"), N("axis", 1)));
    REFUSED("(3, 8) transposed and (2, 8) cannot be multiplied",
            GIVEN("matmul", NAMES("k", "r"), N("transpose_a", 1)));
    REFUSED("spans 6 steps, and a sequence has 5", GIVEN("max_pool1d", NAMES("x"), N("size", 6)));
    REFUSED("must have shape (None, 3, None)", NODE("n", "conv1d", "x", "x"));
    REFUSED("Unknown padding \"causal\"",
            GIVEN("max_pool1d", NAMES("x"), N("size", 2), TEXT_ATTRIBUTE("padding", "causal")));
    REFUSED("from 1 to 8", GIVEN("top_k", NAMES("b"), N("k", 9)));
    REFUSED(
        "noise_shape does not fit", NODE("m", "argmax", "b"),
        GIVEN("dropout", NAMES("x", "m"), N("rate", 0.5), N("seed", 0), LIST("noise_shape", 2, 3)));
}

TEST(a_wrong_gradient_or_update_is_refused)
{
    REFUSED("The loss has shape (8,)", NODE("d", "gradient", "b", "b"));
    REFUSED("not a variable", NODE("n", "assign", "b", "b"));
    REFUSED("slot is not a variable", VARIABLE("w"), NODE("s", "sum", "b"),
            NODE("n", "rmsprop", "w", "b", "b", "s"));
    REFUSED("needs a variable for the velocity", VARIABLE("w"), NODE("s", "sum", "b"),
            GIVEN("sgd", NAMES("w", "b", "s"), N("momentum", 0.9)));
    REFUSED("\"w\" is updated twice", VARIABLE("w"), NODE("s", "sum", "b"),
            NODE("n", "sgd", "w", "b", "s", "w"));
    REFUSED("\"w\" is updated twice", VARIABLE("w"), NODE("p", "assign", "w", "b"),
            NODE("q", "assign", "w", "b"));
    REFUSED("can be differentiated only once",
            {"t", "ctc_loss", NAMES("x", "labels", "ids", "ids"), WITH(N("blank", 0))},
            NODE("l", "sum", "t"), NODE("d", "gradient", "l", "x"), NODE("s", "sum", "d"),
            NODE("e", "gradient", "s", "x"));
}

TEST(a_chain_as_long_as_the_limit_runs)
{
    static char names[MAX_NODES + 2][8];
    static const char *links[MAX_NODES + 2];
    static struct node_spec nodes[MAX_NODES + 1];
    for (int i = 0; i < MAX_NODES + 2; i++) {
        snprintf(names[i], sizeof names[i], "%d", i);
        links[i] = names[i];
    }
    /* Each reads the next, which makes the search as deep as it can be. */
    for (int i = 0; i <= MAX_NODES; i++)
        nodes[i] = (struct node_spec){names[i], "negative", 1, &links[i + 1], NONE};
    struct test_graph_spec spec = {
        {INPUTS({names[MAX_NODES], SHAPE(3)}), MAX_NODES, nodes, NAMES("0")}, NONE};
    struct test_graph test;
    struct error error;
    int32_t count;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error) &&
                    test_graph_step(&test, &error));
    assert_memory_equal(test.buffers.outputs, test_graph_input(&test, 0, &count),
                        3 * sizeof(float));
    assert_int_equal(test.plan->program->arena_bytes, 2 * MEMORY_ALIGNMENT);
    test_graph_close(&test);
    spec.graph.node_count++;
    assert_fails(graph_create(&spec.graph, &error), ERROR_INVALID, "4097 nodes");
}

#define RANDOM_NODES 10
#define FIXED_NAMES 14
#define MOST_INPUTS 8

static uint32_t draws;

static size_t draw(size_t limit)
{
    return (size_t)(random_uniform(1, 2, 3, draws++) * (float)limit);
}

struct random_graph {
    struct node_spec nodes[4 + RANDOM_NODES];
    const char *inputs[RANDOM_NODES][MOST_INPUTS];
    struct attribute attributes[RANDOM_NODES][MAX_ATTRIBUTES];
};

static const char *const names[] = {"x",  "k",  "r",  "b",  "ids", "s",  "h",  "one",
                                    "gk", "gr", "w",  "m",  "v",   "n",  "n0", "n1",
                                    "n2", "n3", "n4", "n5", "n6",  "n7", "n8", "n9"};

/* Mostly small, so that the node is accepted, but sometimes at the edge of a type. */
static int64_t draw_integer(void)
{
    static const int64_t edges[] = {INT32_MIN, -INT32_MAX,    46341,     65536,
                                    1 << 30,   INT32_MAX - 1, INT32_MAX, 1LL << 31,
                                    1LL << 32, INT64_MIN,     INT64_MAX};
    return draw(5) ? (int64_t)draw(6) - 2 : edges[draw(COUNT_OF(edges))];
}

static struct attribute draw_attribute(struct attribute_rule rule)
{
    static const char *const texts[] = {"w", "int32", "float32", "same", "causal"};
    static const double fractions[] = {0.5, 1e300, -INFINITY};
    static const struct input_spec given[] = {{.name = "a"}, {.name = "b"}};
    static const char *const links[] = {"a", "b", "sum", "a"};
    static const struct node_spec sum = {"sum", "add", 2, links, NONE};
    static const struct graph_spec body = {2, given, 1, &sum, 2, links + 2};
    struct attribute attribute = {rule.name, rule.kind, .subgraph = &body};
    attribute.number = draw(5) ? (double)draw_integer() : fractions[draw(COUNT_OF(fractions))];
    attribute.text = texts[draw(COUNT_OF(texts))];
    for (size_t count = draw(4); count > 0; count--)
        attribute.integers[attribute.count++] = draw_integer();
    return attribute;
}

/* A graph that is well formed may still be too large to try. */
static bool is_large(const struct test_graph_spec *spec, const struct variables *variables)
{
    struct error error;
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (size_t i = 0; i < spec->graph.input_count; i++)
        shapes[i] = spec->graph.inputs[i].shape;
    struct graph *graph = graph_create(&spec->graph, &error);
    struct program *program = graph ? program_compile(graph, shapes, variables, &error) : NULL;
    bool large = program ? program->arena_bytes > 64 * KIB : error.code == ERROR_EXHAUSTED;
    program_destroy(program);
    graph_destroy(graph);
    return large;
}

static void draw_node(struct random_graph *graph, size_t index, size_t operations)
{
    const struct operation *operation = operation_at(draw(operations));
    struct node_spec *node = &graph->nodes[4 + index];
    size_t most = LESSER(operation->max_inputs, draw(2) ? operation->min_inputs : MOST_INPUTS);
    *node = (struct node_spec){names[FIXED_NAMES + index],
                               operation->name,
                               operation->min_inputs + draw(most - operation->min_inputs + 1),
                               graph->inputs[index],
                               0,
                               graph->attributes[index]};
    for (size_t i = 0; i < node->input_count; i++)
        graph->inputs[index][i] =
            names[draw(2) && index > 0 ? FIXED_NAMES + draw(index) : draw(FIXED_NAMES)];
    for (int i = 0; i < MAX_ATTRIBUTES && operation->attributes[i].name; i++) {
        struct attribute_rule rule = operation->attributes[i];
        if (rule.required || draw(2))
            graph->attributes[index][node->attribute_count++] = draw_attribute(rule);
    }
}

/* Nodes are drawn until the graph accepts them. The sanitizers watch what is refused or run. */
TEST(random_graphs_run_or_are_refused)
{
    size_t operations = 0, accepted = 0, refused = 0;
    while (operation_at(operations))
        operations++;
    struct test_graph_spec model = {
        {NONE, NONE, NONE},
        INPUTS({"w", SHAPE(8)}, {"m", SHAPE(8)}, {"v", SHAPE(8)}, {"n", COUNTER})};
    struct test_graph empty;
    struct error error;
    assert_succeeds(test_graph_open(&empty, *state, &model, &error));
    for (int round = 0; round < 1500; round++) {
        struct random_graph graph = {
            {VARIABLE("w"), VARIABLE("m"), VARIABLE("v"), VARIABLE("n")}, {{0}}, {{{0}}}};
        for (size_t index = 0; index < RANDOM_NODES;) {
            draw_node(&graph, index, operations);
            struct test_graph_spec spec = {
                {INPUTS({"x", SHAPE(2, 5, 3)}, {"k", SHAPE(3, 8)}, {"r", SHAPE(2, 8)},
                        {"b", SHAPE(8)}, {"ids", IDS(2)}, {"s", SCALAR_SHAPE}, {"h", SHAPE(2, 2)},
                        {"one", SHAPE(1, 1)}, {"gk", SHAPE(3, 1)}, {"gr", SHAPE(1, 3)}),
                 5 + index, graph.nodes, 1, &names[FIXED_NAMES + index]},
                model.variable_count,
                model.variables};
            spec.graph.output_count = operation_find(graph.nodes[4 + index].operation)->results > 0;
            if (is_large(&spec, &empty.workspace->variables))
                continue;
            struct test_graph test;
            bool ok =
                test_graph_open(&test, *state, &spec, &error) && test_graph_step(&test, &error);
            test_graph_close(&test);
            assert_int_equal(account_host_bytes(&test.ledger.total), 0);
            assert_true(ok || (error.code == ERROR_INVALID && error.hint[0]));
            index += ok;
            accepted += ok;
            refused += !ok;
        }
    }
    test_graph_close(&empty);
    assert_true(refused > accepted / 10);
}

TEST(every_operation_states_its_batch_rule)
{
    size_t index = 0;
    for (; operation_at(index); index++)
        if (operation_at(index)->batch.kind == BATCH_RULE_MISSING)
            FAIL_TEST("\"%s\" has no batch rule: see family.h", operation_at(index)->name);
    assert_true(index > 0);
}

static bool has_independent_rows(struct backend *backend, double dropout)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(4, 5, 3)}),
         NODES(VARIABLE("kernel"), VARIABLE("recurrent"), VARIABLE("step"),
               {"y", "simple_rnn", NAMES("x", "kernel", "recurrent", "", "", "", "step"),
                WITH(NUMBER_ATTRIBUTE("dropout", dropout))}),
         NAMES("y")},
        INPUTS({"kernel", SHAPE(3, 2)}, {"recurrent", SHAPE(2, 2)}, {"step", COUNTER})};
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, backend, &spec, &error));
    bool independent = rows_are_independent(
        test.workspace->graphs[0].graph, &spec.graph.inputs[0].shape, &test.workspace->variables);
    test_graph_close(&test);
    return independent;
}

/* A row's mask depends on its position in the batch, whether or not the node names a seed. */
TEST(rows_with_dropout_are_not_independent)
{
    assert_true(has_independent_rows(*state, 0));
    assert_false(has_independent_rows(*state, 0.5));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_states_its_batch_rule),
        cmocka_unit_test(rows_with_dropout_are_not_independent),
        cmocka_unit_test(a_wrong_structure_is_refused),
        cmocka_unit_test(a_wrong_shape_is_refused),
        cmocka_unit_test(a_wrong_size_or_axis_is_refused),
        cmocka_unit_test(a_wrong_gradient_or_update_is_refused),
        cmocka_unit_test(a_chain_as_long_as_the_limit_runs),
        cmocka_unit_test(random_graphs_run_or_are_refused),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_backend);
}
