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
static bool check_library(struct backend *backend, struct backend *cpu, comparison *compare,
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

/* The persistent algorithm has a kernel for up to 32, 64, 96 and 128 units. The speed-ups that come
 * after it are checked at its limit, and on the standard algorithm beyond that. */
static bool checks_size(enum feature feature, int32_t units)
{
    if (feature == FEATURE_PERSISTENT)
        return units <= MAX_PERSISTENT_UNITS;
    return feature < FIRST_SPEEDUP ? units == 12 : units >= MAX_PERSISTENT_UNITS;
}

/* A speed-up is checked on each of the library's cells that it changes and that is still on. */
bool check_recurrent(struct backend *backend, struct backend *cpu, comparison *compare,
                     enum feature feature, struct error *error)
{
    static const int32_t sizes[] = {12, 50, 80, MAX_PERSISTENT_UNITS, MAX_PERSISTENT_UNITS + 1};
    bool has_kernels = is_on(backend, FEATURE_RECURRENT);
    if ((feature == FEATURE_RECURRENT || (feature == FEATURE_REPLAY && has_kernels)) &&
        !check_kernels(backend, cpu, compare, error))
        return false;
    /* Without a library, its layers fall to our kernels. */
    enum feature own = backend->has_cudnn ? FEATURE_COUNT : FEATURE_RECURRENT;
    bool changes_both = feature == own || feature == FEATURE_PERSISTENT ||
                        feature == FEATURE_REPLAY || feature == FEATURE_TF32;
    for (enum feature cell = FEATURE_LSTM; cell <= FEATURE_GRU; cell++) {
        if (!is_on(backend, cell) || !(changes_both || feature == cell))
            continue;
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            if (checks_size(feature, sizes[i]) &&
                !check_library(backend, cpu, compare, cell, sizes[i], error))
                return false;
    }
    return true;
}
