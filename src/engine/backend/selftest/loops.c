#include "engine/backend/selftest/operations.h"

#define N NUMBER_ATTRIBUTE

/* No node here reads what another does, so none is fused. */
static bool check_unfused(struct backend *backend, struct backend *cpu, comparison *compare,
                          struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"ids", IDS(7, 1)}, {"a", SHAPE(7, 5)}, {"b", SHAPE(5)}, {"c", SHAPE(3, 2)},
                {"d", SHAPE(2)}, {"e", SHAPE(4, 4)}),
         NODES(NODE("chosen", "where", "ids", "a", "b"), NODE("products", "multiply", "c", "d"),
               NODE("waves", "sin", "e"), NODE("square", "matmul", "waves", "waves"),
               NODE("loss", "sum", "square"), NODE("g", "gradient", "loss", "e")),
         NAMES("chosen", "products", "g")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* A cell with a normalization. So its steps are fused with reductions and without, and read and
 * write parts of tensors that are not aligned. */
bool check_loops(struct backend *backend, struct backend *cpu, comparison *compare,
                 struct error *error)
{
    const struct graph_spec cell = {
        INPUTS({.name = "h"}, {.name = "x"}, {.name = "kernel"}),
        NODES(NODE("product", "dense", "h", "kernel"), NODE("sum", "add", "product", "x"),
              {"mean", "mean", NAMES("sum"), WITH(INTEGERS_ATTRIBUTE("axes", 1), N("keepdims", 1))},
              NODE("centred", "subtract", "sum", "mean"), NODE("next", "tanh", "centred")),
        NAMES("next", "next")};
    struct test_graph_spec spec = {
        {INPUTS({"h", SHAPE(3, 7)}, {"x", SHAPE(4, 3, 7)}, {"kernel", SHAPE(7, 7)}),
         NODES({"steps", "length", NAMES("x"), WITH(N("axis", 0))},
               {"scan", "scan", NAMES("steps", "h", "x", "kernel"),
                WITH({"body", ATTRIBUTE_SUBGRAPH, .subgraph = &cell}, N("states", 1),
                     N("sequences", 1))},
               NODE("squares", "square", "scan:1"), NODE("loss", "sum", "squares"),
               NODE("d", "gradient", "loss", "h", "x", "kernel")),
         NAMES("scan", "scan:1", "d", "d:1", "d:2")},
        NONE};
    return compare(backend, cpu, &spec, error) && check_unfused(backend, cpu, compare, error);
}
