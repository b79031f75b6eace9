#include "engine/backend/selftest/recurrent.h"

#include "engine/backend/gpu/recurrent.h"

#include <math.h>

/* Two layers with dropout, which no library runs, and which between them launch all of our kernels:
 * a masked LSTM whose time loop is one launch, and a GRU with too many rows for that. */
static bool check_kernels(struct backend *backend, struct backend *cpu, comparison *compare,
                          const char *activation, struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 4, 5)}, {"kernel", SHAPE(5, 24)}, {"recurrent", SHAPE(6, 24)},
                {"bias", SHAPE(24)}, {"state", SHAPE(3, 6)}, {"ids", IDS(3, 4)}, {"step", COUNTER},
                {"rows", SHAPE(MAX_LOOPED_BATCH + 1, 2, 2)}, {"weights", SHAPE(2, 6)}),
         NODES({"mask", "cast", NAMES("ids"), WITH(TEXT_ATTRIBUTE("dtype", "float32"))},
               {"lstm", "lstm",
                NAMES("x", "kernel", "recurrent", "bias", "state", "", "mask", "step"),
                WITH(TEXT_ATTRIBUTE("direction", "backward_aligned"),
                     TEXT_ATTRIBUTE("activation", activation),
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
                               enum cell kind, int32_t units, const char *precision,
                               struct error *error)
{
    struct attribute rounded = TEXT_ATTRIBUTE("precision", precision);
    const char *cell = kind == CELL_LSTM ? "lstm" : kind == CELL_GRU ? "gru" : "simple_rnn";
    int32_t width = (kind == CELL_LSTM ? 4 : kind == CELL_GRU ? 3 : 1) * units;
    /* At a trained layer's scale, so that the recurrence does not magnify rounding. */
    double scale = 2 / sqrt(units);
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 5, 7)}, {"kernel", SHAPE(7, width)}, {"drawn", SHAPE(units, width)},
                {"bias", kind == CELL_GRU ? SHAPE(2, width) : SHAPE(width)},
                {"state", SHAPE(3, units)}),
         NODES({"scale", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", scale))},
               NODE("recurrent", "multiply", "drawn", "scale"),
               {"stateless", cell, NAMES("x", "kernel", "recurrent", "bias"), precision != NULL,
                &rounded},
               NODE("ends", "square", "stateless:1"), NODE("first loss", "sum", "ends"),
               NODE("e", "gradient", "first loss", "kernel", "drawn", "bias"),
               {"stateful", cell, NAMES("x", "kernel", "recurrent", "bias", "state"),
                precision != NULL, &rounded},
               {"inferred", cell, NAMES("x", "kernel", "recurrent", "bias"), precision != NULL,
                &rounded},
               NODE("squares", "square", "stateful"), NODE("all", "sum", "squares"),
               NODE("last", "sum", "stateful:1"), NODE("loss", "add", "all", "last"),
               NODE("d", "gradient", "loss", "x", "kernel", "drawn", "bias", "state")),
         NAMES("stateful", "inferred:1", "d", "d:1", "d:2", "d:3", "d:4", "e", "e:1", "e:2")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* The two directions of a layer, which share their launches. */
static bool check_both_directions(struct backend *backend, struct backend *cpu, comparison *compare,
                                  struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 4, 5)}, {"kernel", SHAPE(5, 24)}, {"one", SHAPE(6, 24)},
                {"other kernel", SHAPE(5, 24)}, {"other", SHAPE(6, 24)}, {"bias", SHAPE(24)}),
         NODES(
             NODE("forth", "lstm", "x", "kernel", "one", "bias"),
             {"back", "lstm", NAMES("x", "other kernel", "other", "bias"),
              WITH(TEXT_ATTRIBUTE("direction", "backward_aligned"))},
             NODE("both", "multiply", "forth", "back"), NODE("loss", "sum", "both"),
             NODE("d", "gradient", "loss", "x", "kernel", "one", "other kernel", "other", "bias")),
         NAMES("forth", "back", "d", "d:1", "d:2", "d:3", "d:4", "d:5")},
        NONE};
    return compare(backend, cpu, &spec, error);
}

/* Products that are too large for the small kernel would take long to check. */
static bool check_paired_products(struct backend *backend, struct backend *cpu, comparison *compare,
                                  struct error *error)
{
    uint32_t speedups = backend->speedups;
    backend->speedups &= ~(1u << FEATURE_SMALL_PRODUCTS);
    bool ok = check_both_directions(backend, cpu, compare, error);
    backend->speedups = speedups;
    return ok;
}

#define LAYER_WEIGHTS(n) VARIABLE("kernel " n), VARIABLE("recurrent " n), VARIABLE("bias " n)
#define LAYER(name, x, n) NODE(name, cell, x, "kernel " n, "recurrent " n, "bias " n)
#define DESCEND(weight, gradient) NODE("train " weight, "sgd", weight, gradient, "rate")

/* Two layers that train, of which one starts from a state and the other's last state is read; and
 * the same two again without a gradient. */
static bool check_stack(struct backend *backend, struct backend *cpu, comparison *compare,
                        enum cell kind, struct error *error)
{
    const char *cell = kind == CELL_LSTM ? "lstm" : "gru";
    const int32_t units = 6, width = (kind == CELL_LSTM ? 4 : 3) * units;
    struct shape bias = kind == CELL_GRU ? SHAPE(2, width) : SHAPE(width);
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3, 5, 7)}, {"state", SHAPE(3, units)}),
         NODES(LAYER_WEIGHTS("1"), LAYER_WEIGHTS("2"),
               {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 0.01))},
               LAYER("lower", "x", "1"),
               NODE("upper", cell, "lower", "kernel 2", "recurrent 2", "bias 2", "state"),
               NODE("squares", "square", "upper"), NODE("all", "sum", "squares"),
               NODE("last", "sum", "lower:1"), NODE("loss", "add", "all", "last"),
               NODE("d", "gradient", "loss", "kernel 1", "recurrent 1", "bias 1", "kernel 2",
                    "recurrent 2", "bias 2", "x", "state"),
               DESCEND("kernel 1", "d"), DESCEND("recurrent 1", "d:1"), DESCEND("bias 1", "d:2"),
               DESCEND("kernel 2", "d:3"), DESCEND("recurrent 2", "d:4"), DESCEND("bias 2", "d:5"),
               LAYER("first", "d:6", "1"), LAYER("second", "first", "2")),
         NAMES("upper", "lower:1", "d", "d:1", "d:2", "d:3", "d:4", "d:5", "d:6", "d:7",
               "second:1")},
        INPUTS({"kernel 1", SHAPE(7, width)}, {"recurrent 1", SHAPE(units, width)},
               {"bias 1", bias}, {"kernel 2", SHAPE(units, width)},
               {"recurrent 2", SHAPE(units, width)}, {"bias 2", bias})};
    return compare(backend, cpu, &spec, error);
}

bool check_stacks(struct backend *backend, struct backend *cpu, comparison *compare,
                  struct error *error)
{
    return (!is_on(backend, FEATURE_LSTM) ||
            check_stack(backend, cpu, compare, CELL_LSTM, error)) &&
           (!is_on(backend, FEATURE_GRU) || check_stack(backend, cpu, compare, CELL_GRU, error));
}

static bool check_precisions(struct backend *backend, struct backend *cpu, comparison *compare,
                             struct error *error)
{
    int32_t units = backend->support(FEATURE_TENSOR_CORES).test_units[0];
    return check_plain_layers(backend, cpu, compare, CELL_LSTM, units, "bfloat16", error) &&
           check_plain_layers(backend, cpu, compare, CELL_GRU, units, "float16", error) &&
           check_plain_layers(backend, cpu, compare, CELL_SIMPLE, units, "tf32", error);
}

static bool is_a_kernel(enum feature feature)
{
    return feature == FEATURE_PERSISTENT || feature == FEATURE_TILED_STEPS;
}

/* The persistent and the tiled kernel have three cells. Other speed-ups are checked on each of the
 * library's that is still on. */
static bool is_checked(const struct backend *backend, enum feature feature, enum cell cell)
{
    if (is_a_kernel(feature))
        return cell != CELL_GRU_RESET_BEFORE && is_on(backend, FEATURE_RECURRENT);
    enum feature own = cell == CELL_LSTM ? FEATURE_LSTM : FEATURE_GRU;
    return cell <= CELL_GRU && is_on(backend, own) && (feature == own || feature >= FIRST_SPEEDUP);
}

bool check_recurrent(struct backend *backend, struct backend *cpu, comparison *compare,
                     enum feature feature, struct error *error)
{
    if (feature == FEATURE_PAIRS)
        return !is_on(backend, FEATURE_RECURRENT) ||
               check_both_directions(backend, cpu, compare, error);
    if (feature == FEATURE_PAIRED_PRODUCTS)
        return check_paired_products(backend, cpu, compare, error);
    if (feature == FEATURE_TENSOR_CORES)
        return !is_on(backend, FEATURE_RECURRENT) || check_precisions(backend, cpu, compare, error);
    if ((feature == FEATURE_RECURRENT || feature == FEATURE_REPLAY || is_a_kernel(feature)) &&
        is_on(backend, FEATURE_RECURRENT) &&
        !check_kernels(backend, cpu, compare, is_a_kernel(feature) ? "relu" : "elu", error))
        return false;
    const struct feature_support support = backend->support(feature);
    for (enum cell cell = CELL_LSTM; cell <= CELL_SIMPLE; cell++)
        for (int i = 0; i < MAX_TEST_SIZES && support.test_units[i] > 0; i++)
            if (is_checked(backend, feature, cell) &&
                !check_plain_layers(backend, cpu, compare, cell, support.test_units[i], NULL,
                                    error))
                return false;
    return true;
}
