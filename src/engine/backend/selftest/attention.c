#include "engine/backend/selftest/operations.h"

#define N NUMBER_ATTRIBUTE

/* More than one tile of queries and of keys, with shared keys and every kind of mask. */
bool check_attention(struct backend *backend, struct backend *cpu, comparison *compare,
                     struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"query", SHAPE(1, 35, 2, 3)}, {"key", SHAPE(1, 34, 1, 3)},
                {"value", SHAPE(1, 34, 1, 2)}, {"bias", SHAPE(1, 2, 1, 34)}, {"step", COUNTER},
                {"queries", IDS(1, 1, 35, 1)}, {"keys", IDS(1, 1, 1, 34)},
                {"pairs", IDS(1, 1, 35, 34)}),
         NODES({"out", "attention",
                NAMES("query", "key", "value", "bias", "step", "queries", "keys", "pairs"),
                WITH(N("causal", 1), N("dropout", 0.25), N("seed", 3))},
               NODE("squares", "square", "out"), NODE("loss", "sum", "squares"),
               NODE("d", "gradient", "loss", "query", "key", "value", "bias")),
         NAMES("out", "d", "d:1", "d:2", "d:3")},
        NONE};
    return compare(backend, cpu, &spec, error);
}
