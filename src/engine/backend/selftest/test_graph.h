/* Runs a small graph, written out in C, from start to finish: for the self-check and the tests. */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_TEST_GRAPH_H
#define RECURD_ENGINE_BACKEND_SELFTEST_TEST_GRAPH_H

#include "engine/compiler/compile.h"
#include "engine/runtime/workspace.h"

/* A count and then a pointer, as the spec structures have them. */
#define LIST_OF(type, ...)                                                                         \
    sizeof((type[]){__VA_ARGS__}) / sizeof(type), (type[])                                         \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define NAMES(...) LIST_OF(const char *, __VA_ARGS__)
#define INPUTS(...) LIST_OF(struct input_spec, __VA_ARGS__)
#define NODES(...) LIST_OF(struct node_spec, __VA_ARGS__)
#define WITH(...) LIST_OF(struct attribute, __VA_ARGS__)
#define NONE 0, NULL
#define NODE(name, operation, ...) {name, operation, NAMES(__VA_ARGS__), NONE}
#define NUMBER_ATTRIBUTE(key, value) {.name = (key), .kind = ATTRIBUTE_NUMBER, .number = (value)}
#define TEXT_ATTRIBUTE(key, value) {.name = (key), .kind = ATTRIBUTE_TEXT, .text = (value)}
#define INTEGERS_ATTRIBUTE(key, ...)                                                               \
    {                                                                                              \
        .name = (key), .kind = ATTRIBUTE_INTEGERS,                                                 \
        .count = sizeof((int[]){__VA_ARGS__}) / sizeof(int), .integers = {                         \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define VARIABLE(name) {name, "variable", NONE, WITH(TEXT_ATTRIBUTE("name", name))}
#define IDS(...) ((struct shape){DTYPE_INT32, SHAPE(__VA_ARGS__).rank, {__VA_ARGS__}})
#define COUNTER ((struct shape){.dtype = DTYPE_INT32})

struct test_graph_spec {
    struct graph_spec graph; /* without free axes */
    size_t variable_count;
    const struct input_spec *variables;
};

/* Points into itself: do not copy it. */
struct test_graph {
    struct ledger ledger;
    struct local_budget budget;
    struct workspace *workspace;
    struct plan *plan;
    struct step_buffers buffers;
};

/* Floats start as the same numbers in (-0.5, 0.5) on every back end, and ids as 0, 1, 2, 0, ...
 * Close the test graph even if this fails. */
bool test_graph_open(struct test_graph *test, struct backend *backend,
                     const struct test_graph_spec *spec, struct error *error);
/* With no option set, the workspace chooses them, as it does for a client. */
bool test_graph_open_with(struct test_graph *test, struct backend *backend,
                          const struct test_graph_spec *spec, struct compile_options options,
                          struct error *error);
void test_graph_close(struct test_graph *test);
/* Variables otherwise start as zeros. This gives the float32 ones numbers like the inputs'. */
bool test_graph_draw_variables(struct test_graph *test, uint32_t seed, struct error *error);
bool test_graph_step(struct test_graph *test, struct error *error);

float *test_graph_input(const struct test_graph *test, uint32_t index, int32_t *count);
const float *test_graph_output(const struct test_graph *test, uint32_t index, int32_t *count);

/* The largest difference between two test graphs' float outputs, each as a share of the largest
 * magnitude that `expected` has in that output. NaN counts as infinite. */
float test_graph_difference(const struct test_graph *test, const struct test_graph *expected);

#endif
