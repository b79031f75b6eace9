#include "engine/recurrent_check.h"

#include "engine/gpu/recurrent.h"

/* Two layers with dropout, which no library runs, and which between them launch all of our kernels:
 * a masked LSTM whose time loop is one launch, and a GRU with too many rows for that. */
static bool check_kernels(struct backend *backend, struct backend *cpu, comparison *compare,
                          struct error *error)
{
    struct trial_spec spec = {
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

/* One layer that trains from a given state, and one that only runs forward. */
static bool check_library(struct backend *backend, struct backend *cpu, comparison *compare,
                          enum path path, int32_t units, struct error *error)
{
    const char *cell = path == PATH_LSTM ? "lstm" : "gru";
    int32_t width = (path == PATH_LSTM ? 4 : 3) * units;
    struct trial_spec spec = {
        {INPUTS({"x", SHAPE(3, 5, 7)}, {"kernel", SHAPE(7, width)},
                {"recurrent", SHAPE(units, width)},
                {"bias", path == PATH_LSTM ? SHAPE(width) : SHAPE(2, width)},
                {"state", SHAPE(3, units)}),
         NODES(NODE("trained", cell, "x", "kernel", "recurrent", "bias", "state"),
               NODE("inferred", cell, "x", "kernel", "recurrent", "bias"),
               NODE("squares", "square", "trained"), NODE("all", "sum", "squares"),
               NODE("last", "sum", "trained:1"), NODE("loss", "add", "all", "last"),
               NODE("d", "gradient", "loss", "x", "kernel", "recurrent", "bias", "state")),
         NAMES("trained", "inferred:1", "d", "d:1", "d:2", "d:3", "d:4")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* A speed-up is checked on each of the library's cells that it changes and that is still on. */
bool check_recurrent(struct backend *backend, struct backend *cpu, comparison *compare,
                     enum path path, struct error *error)
{
    if (path == PATH_RECURRENT && !check_kernels(backend, cpu, compare, error))
        return false;
    /* Without a library, its layers fall to our kernels. */
    enum path own = backend->has_cudnn ? PATH_COUNT : PATH_RECURRENT;
    bool changes_both =
        path == own || path == PATH_PERSISTENT || path == PATH_REPLAY || path == PATH_TF32;
    for (enum path cell = PATH_LSTM; cell <= PATH_GRU; cell++) {
        if (backend->switched_off[cell].code != ERROR_NONE || !(changes_both || path == cell))
            continue;
        /* The persistent algorithm at its limit; the others also where that does not serve. */
        int32_t large = MAX_PERSISTENT_UNITS + (path != PATH_PERSISTENT);
        if (!check_library(backend, cpu, compare, cell, 12, error) ||
            (changes_both && path != own &&
             !check_library(backend, cpu, compare, cell, large, error)))
            return false;
    }
    return true;
}
