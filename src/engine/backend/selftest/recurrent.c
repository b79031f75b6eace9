#include "engine/backend/selftest/recurrent.h"

#include "engine/backend/gpu/recurrent.h"

#include <math.h>

/* Two layers with dropout, which no library runs, and which between them launch all of our kernels:
 * a masked LSTM whose time loop is one launch, and a GRU with too many rows for that. */
static bool check_kernels(struct backend *backend, struct backend *cpu, comparison *compare,
                          struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 4, 5)}, {"kernel", SHAPE(5, 24)}, {"recurrent", SHAPE(6, 24)},
                {"bias", SHAPE(24)}, {"state", SHAPE(3, 6)}, {"ids", IDS(3, 4)}, {"step", COUNTER},
                {"rows", SHAPE(MAX_LOOPED_BATCH + 1, 2, 2)}, {"weights", SHAPE(2, 6)}),
         NODES({"mask", "cast", NAMES("ids"), WITH(TEXT_ATTRIBUTE("dtype", "float32"))},
               {"lstm", "lstm",
                NAMES("x", "kernel", "recurrent", "bias", "state", "", "mask", "step"),
                WITH(TEXT_ATTRIBUTE("direction", "backward_aligned"),
                     TEXT_ATTRIBUTE("activation", "elu"),
                     NUMBER_ATTRIBUTE("recurrent_dropout", 0.25), NUMBER_ATTRIBUTE("seed", 7))},
               {"gru", "gru", NAMES("rows", "weights", "weights", "", "", "", "step"),
                WITH(NUMBER_ATTRIBUTE("reset_after", 0),
                     NUMBER_ATTRIBUTE("recurrent_dropout", 0.25))},
               NODE("squares", "square", "lstm"), NODE("all", "sum", "squares"),
               NODE("last", "sum", "gru:1"), NODE("loss", "add", "all", "last"),
               NODE("d", "gradient", "loss", "x", "recurrent", "bias", "state", "rows")),
         NAMES("lstm", "lstm:2", "gru", "d", "d:1", "d:2", "d:3", "d:4")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* Three layers: the commonest form, which trains from zeros and gives only its last state; one that
 * trains from a given state and gives its sequence; and one that only runs forward. */
static bool check_plain_layers(struct backend *backend, struct backend *cpu, comparison *compare,
                               enum feature feature, int32_t units, struct error *error)
{
    const char *cell = feature == FEATURE_LSTM ? "lstm" : "gru";
    int32_t width = (feature == FEATURE_LSTM ? 4 : 3) * units;
    /* At a trained layer's scale, so that the recurrence does not magnify rounding. */
    double scale = 2 / sqrt(units);
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 5, 7)}, {"kernel", SHAPE(7, width)}, {"drawn", SHAPE(units, width)},
                {"bias", feature == FEATURE_LSTM ? SHAPE(width) : SHAPE(2, width)},
                {"state", SHAPE(3, units)}),
         NODES({"scale", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", scale))},
               NODE("recurrent", "multiply", "drawn", "scale"),
               NODE("stateless", cell, "x", "kernel", "recurrent", "bias"),
               NODE("ends", "square", "stateless:1"), NODE("first loss", "sum", "ends"),
               NODE("e", "gradient", "first loss", "kernel", "drawn", "bias"),
               NODE("stateful", cell, "x", "kernel", "recurrent", "bias", "state"),
               NODE("inferred", cell, "x", "kernel", "recurrent", "bias"),
               NODE("squares", "square", "stateful"), NODE("all", "sum", "squares"),
               NODE("last", "sum", "stateful:1"), NODE("loss", "add", "all", "last"),
               NODE("d", "gradient", "loss", "x", "kernel", "drawn", "bias", "state")),
         NAMES("stateful", "inferred:1", "d", "d:1", "d:2", "d:3", "d:4", "e", "e:1", "e:2")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* A speed-up is checked on each of the library's cells that it changes and that is still on. */
bool check_recurrent(struct backend *backend, struct backend *cpu, comparison *compare,
                     enum feature feature, struct error *error)
{
    bool has_kernels = is_on(backend, FEATURE_RECURRENT);
    if ((feature == FEATURE_RECURRENT || (feature == FEATURE_REPLAY && has_kernels)) &&
        !check_kernels(backend, cpu, compare, error))
        return false;
    struct feature_support support = backend->support(feature);
    bool is_one_cell = feature == FEATURE_LSTM || feature == FEATURE_GRU;
    for (enum feature cell = FEATURE_LSTM; cell <= FEATURE_GRU; cell++) {
        if (!is_on(backend, cell) || (is_one_cell && feature != cell))
            continue;
        for (int i = 0; i < MAX_TEST_SIZES && support.test_units[i] > 0; i++)
            if (!check_plain_layers(backend, cpu, compare, cell, support.test_units[i], error))
                return false;
    }
    return true;
}
