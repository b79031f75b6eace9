/* Whatever ranks or compares here reads an input, which is the same on both back ends: rounding
 * must not be able to change a choice. */
#include "engine/backend/selftest/operations.h"

#define N NUMBER_ATTRIBUTE

/* More ids than one tile of scatter_rows holds. */
static bool check_movement(struct backend *backend, struct backend *cpu, comparison *compare,
                           struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"table", SHAPE(5, 4)}, {"ids", IDS(3, 91)}, {"x", SHAPE(3, 91, 2)},
                {"kernel", SHAPE(3, 6, 2)}),
         NODES(
             NODE("words", "embedding", "table", "ids"),
             {"joined", "concatenate", NAMES("words", "x"), WITH(N("axis", 2))},
             {"filtered", "conv1d", NAMES("joined", "kernel"),
              WITH(N("dilation", 2), TEXT_ATTRIBUTE("padding", "causal"))},
             {"pooled", "max_pool1d", NAMES("x"),
              WITH(N("size", 2), N("stride", 1), TEXT_ATTRIBUTE("padding", "same"))},
             {"reversed", "slice", NAMES("pooled"), WITH(N("axis", 1), N("step", -1))},
             {"turned", "transpose", NAMES("reversed"), WITH(INTEGERS_ATTRIBUTE("axes", 0, 2, 1))},
             NODE("products", "matmul", "turned", "filtered"),
             NODE("squares", "square", "products"), NODE("loss", "sum", "squares"),
             NODE("d", "gradient", "loss", "table", "x", "kernel")),
         NAMES("filtered", "turned", "products", "d", "d:1", "d:2")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

static bool check_axes(struct backend *backend, struct backend *cpu, comparison *compare,
                       struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(7, 41)}, {"ids", IDS(7, 1)}, {"thresholds", SHAPE(5)},
                {"step", COUNTER}),
         NODES(NODE("doubled", "add", "ids", "ids"), NODE("present", "greater", "doubled", "ids"),
               {"noise", "random_normal", NAMES("step"),
                WITH(N("seed", 7), INTEGERS_ATTRIBUTE("shape", 41))},
               NODE("mixed", "where", "present", "x", "noise"),
               {"running", "cumsum", NAMES("mixed"), WITH(N("axis", 1))},
               NODE("surprises", "log_softmax", "running"),
               {"top", "top_k", NAMES("x"), WITH(N("k", 5))},
               {"largest", "max", NAMES("x"), WITH(INTEGERS_ATTRIBUTE("axes", 1))},
               {"least", "min", NAMES("x"), WITH(INTEGERS_ATTRIBUTE("axes", 0))},
               NODE("above", "sum_above", "x", "mixed", "thresholds")),
         NAMES("mixed", "surprises", "top", "largest", "least", "above")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

#define AS_FLOAT(name, x) {name, "cast", NAMES(x), WITH(TEXT_ATTRIBUTE("dtype", "float32"))}

/* With lines short enough for a thread, and long enough for a group. */
static bool check_integers(struct backend *backend, struct backend *cpu, comparison *compare,
                           struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"ids", IDS(7, 41)}),
         NODES({"running", "cumsum", NAMES("ids"), WITH(N("axis", 1))},
               {"products", "matmul", NAMES("running", "ids"), WITH(N("transpose_b", 1))},
               {"largest", "max", NAMES("products"), WITH(INTEGERS_ATTRIBUTE("axes", 0))},
               NODE("total", "sum", "running"), AS_FLOAT("a", "largest"), AS_FLOAT("b", "total")),
         NAMES("a", "b")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

static bool check_numerics(struct backend *backend, struct backend *cpu, comparison *compare,
                           struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 30)}, {"block", SHAPE(3, 2)}, {"ids", IDS(3)}, {"step", COUNTER}),
         NODES(NODE("order", "argsort", "x"), AS_FLOAT("ranks", "order"),
               {"largest", "segment_max", NAMES("x", "ids"), WITH(N("count", 2))},
               {"updated", "slice_update", NAMES("x", "block", "step"), WITH(N("axis", 1))},
               NODE("spectrum", "fft", "x", "updated"), NODE("shapes", "cosh", "block"),
               {"drawn", "random_gamma", NAMES("step", "shapes"), WITH(N("seed", 7))}),
         NAMES("ranks", "largest", "spectrum", "spectrum:1", "drawn")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* Deep enough to be summed in slices, wide or narrow, by a back end that does so. */
static bool check_products(struct backend *backend, struct backend *cpu, comparison *compare,
                           struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(9, 270)}, {"wide", SHAPE(270, 10)}, {"narrow", SHAPE(270, 2)},
                {"bias", SHAPE(10)}),
         NODES(NODE("many", "dense", "x", "wide", "bias"), NODE("few", "dense", "x", "narrow")),
         NAMES("many", "few")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* Between them they have every slot, and lack every slot. */
static bool check_optimizers(struct backend *backend, struct backend *cpu, comparison *compare,
                             struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"gradient", SHAPE(9)}),
         NODES(VARIABLE("a"), VARIABLE("b"), VARIABLE("square"), VARIABLE("velocity"),
               VARIABLE("mean"), {"rate", "constant", NONE, WITH(N("value", 0.1))},
               {"sgd", "sgd", NAMES("a", "gradient", "rate"), WITH(N("weight_decay", 2))},
               {"rmsprop", "rmsprop", NAMES("b", "square", "gradient", "rate", "velocity", "mean"),
                WITH(N("momentum", 0.5))}),
         NAMES("a", "b")},
        INPUTS({"a", SHAPE(9)}, {"b", SHAPE(9)}, {"square", SHAPE(9)}, {"velocity", SHAPE(9)},
               {"mean", SHAPE(9)})};
    return compare(backend, cpu, &spec, error);
}

bool check_operations(struct backend *backend, struct backend *cpu, comparison *compare,
                      enum feature feature, struct error *error)
{
    /* Batched products are calls of a library, which these two speed-ups can upset. */
    bool products =
        feature == FEATURE_BASIC || feature == FEATURE_REPLAY || feature == FEATURE_TF32;
    bool optimizers = feature == FEATURE_BASIC || feature == FEATURE_FUSED_OPTIMIZER;
    return (!products || check_movement(backend, cpu, compare, error)) &&
           (feature != FEATURE_BASIC ||
            (check_axes(backend, cpu, compare, error) &&
             check_integers(backend, cpu, compare, error) &&
             check_numerics(backend, cpu, compare, error) &&
             check_loops(backend, cpu, compare, error) && check_ctc(backend, cpu, compare, error) &&
             check_attention(backend, cpu, compare, error) &&
             check_convolution(backend, cpu, compare, error) &&
             check_products(backend, cpu, compare, error))) &&
           (!optimizers || check_optimizers(backend, cpu, compare, error));
}
