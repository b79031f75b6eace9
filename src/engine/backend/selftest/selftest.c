#include "engine/backend/selftest/selftest.h"

#include "engine/backend/cpu/backend.h"
#include "engine/backend/selftest/batches.h"
#include "engine/backend/selftest/operations.h"
#include "engine/backend/selftest/recurrent.h"
#include "engine/backend/selftest/streams.h"

#include <string.h>

/* Far above float32's rounding, and below that of TF32, which errs by 3e-4 to 1e-3. */
#define TOLERANCE 1e-4f
#define ROUNDED_TOLERANCE 3e-2f
#define LEAST_TF32_DIFFERENCE 1e-5f
#define PAGED_BYTES (16 * MIB)
/* The later steps show what the earlier ones' updates did, the second's being replayed. */
#define STEPS 3

static bool rounds_factors(const struct program *program)
{
    const struct instruction *at = program->first;
    while (at && at->precision == PRECISION_FLOAT32)
        at = at->next;
    return at != NULL;
}

static bool agrees(const struct test_graph *test, const struct test_graph *expected,
                   struct error *error)
{
    float difference = test_graph_difference(test, expected);
    return difference <= (rounds_factors(test->plan->program) ? ROUNDED_TOLERANCE : TOLERANCE) ||
           FAIL(error, ERROR_PRECONDITION, NULL, "its results differ from the CPU's by %.2g%%",
                100 * difference);
}

/* Each test graph of graph replay must have been replayed, since any one may be what cannot be
 * captured. */
static bool compare_steps(struct backend *backend, struct backend *cpu,
                          const struct test_graph_spec *spec, bool draws, struct error *error)
{
    struct test_graph test, expected;
    uint64_t replays = backend->counts.uses[FEATURE_REPLAY];
    bool ok = test_graph_open(&test, backend, spec, error);
    ok = test_graph_open(&expected, cpu, spec, error) && ok;
    if (ok && draws)
        ok = test_graph_draw_variables(&test, 0, error) &&
             test_graph_draw_variables(&expected, 0, error);
    for (int step = 0; ok && step < STEPS; step++)
        ok = test_graph_step(&test, error) && test_graph_step(&expected, error) &&
             agrees(&test, &expected, error);
    test_graph_close(&test);
    test_graph_close(&expected);
    if (ok && uses_speedup(backend, FEATURE_REPLAY) &&
        backend->counts.uses[FEATURE_REPLAY] == replays)
        return FAIL(error, ERROR_PRECONDITION, NULL, "a step could not be captured");
    return ok;
}

static bool compare(struct backend *backend, struct backend *cpu,
                    const struct test_graph_spec *spec, struct error *error)
{
    return compare_steps(backend, cpu, spec, false, error);
}

static bool compare_with_drawn_variables(struct backend *backend, struct backend *cpu,
                                         const struct test_graph_spec *spec, struct error *error)
{
    return compare_steps(backend, cpu, spec, true, error);
}

/* Nothing says whether a product was rounded to TF32 but its result. This one is large enough for
 * a library to give it to the tensor cores. */
static bool check_large_product(struct backend *backend, struct backend *cpu, enum feature feature,
                                struct error *error)
{
    struct attribute rounded = TEXT_ATTRIBUTE("precision", "tf32");
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(384, 128)}, {"kernel", SHAPE(128, 128)}),
         NODES({"y", "dense", NAMES("x", "kernel"), feature == FEATURE_TENSOR_CORES, &rounded}),
         NAMES("y")},
        NONE};
    struct test_graph test, expected;
    bool ok = test_graph_open(&test, backend, &spec, error);
    ok = test_graph_open(&expected, cpu, &spec, error) && ok && test_graph_step(&test, error) &&
         test_graph_step(&expected, error) && agrees(&test, &expected, error);
    if (ok && test_graph_difference(&test, &expected) >= LEAST_TF32_DIFFERENCE)
        backend->counts.uses[feature]++;
    test_graph_close(&test);
    test_graph_close(&expected);
    return ok;
}

/* Its tensors lie across the ends of pages. */
static bool check_pages(struct backend *backend, struct backend *cpu, struct error *error)
{
    int32_t count = (int32_t)(LESSER(backend->memory.page_bytes, 2 * MIB) / ELEMENT_BYTES / 4 * 3);
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(1)}),
         NODES(VARIABLE("stored"), NODE("next", "add", "stored", "x"),
               NODE("keep", "assign", "stored", "next"), NODE("most", "max", "next"),
               NODE("least", "min", "next")),
         NAMES("most", "least")},
        INPUTS({"stored", SHAPE(count)})};
    return compare(backend, cpu, &spec, error);
}

static bool check_basic(struct backend *backend, struct backend *cpu, comparison *by,
                        struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(37, 19)}, {"kernel", SHAPE(19, 11)}, {"labels", IDS(37)}),
         NODES(VARIABLE("bias"), VARIABLE("mean"), VARIABLE("variance"), VARIABLE("count"),
               VARIABLE("stored"), VARIABLE("scale"), VARIABLE("scale mean"),
               VARIABLE("scale variance"),
               {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 0.1))},
               NODE("dense", "dense", "x", "kernel", "bias"), NODE("tanh", "tanh", "dense"),
               {"logits", "dropout", NAMES("tanh", "count"),
                WITH(NUMBER_ATTRIBUTE("rate", 0.25), NUMBER_ATTRIBUTE("seed", 7))},
               NODE("losses", "sparse_softmax_crossentropy", "logits", "labels"),
               NODE("loss", "mean", "losses"), NODE("shares", "softmax", "logits"),
               NODE("best", "argmax", "dense"),
               {"choice", "cast", NAMES("best"), WITH(TEXT_ATTRIBUTE("dtype", "float32"))},
               NODE("d", "gradient", "loss", "bias", "kernel", "x"),
               NODE("adam", "adam", "bias", "mean", "variance", "d", "rate", "count"),
               NODE("other adam", "adam", "scale", "scale mean", "scale variance", "loss", "rate",
                    "count"),
               NODE("counted", "increment", "count"), NODE("keep", "assign", "stored", "loss")),
         NAMES("dense", "shares", "choice", "loss", "d", "d:1", "d:2", "bias", "stored", "scale")},
        INPUTS({"bias", SHAPE(11)}, {"mean", SHAPE(11)}, {"variance", SHAPE(11)},
               {"count", COUNTER}, {"stored", SCALAR_SHAPE}, {"scale", SCALAR_SHAPE},
               {"scale mean", SCALAR_SHAPE}, {"scale variance", SCALAR_SHAPE})};
    return by(backend, cpu, &spec, error);
}

/* The second step starts the totals again, so they must forget the first. */
static bool sum_steps(struct test_graph *test, struct totals *totals, struct error *error)
{
    bool ok = totals_fit(totals, test->plan->program, error);
    for (int step = 0; ok && step < STEPS; step++) {
        test->buffers.summing = (struct summing){totals, step < 2, step == STEPS - 1};
        ok = test_graph_step(test, error);
    }
    return ok;
}

static bool check_totals(struct backend *backend, struct backend *cpu, struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(300)}),
         NODES(VARIABLE("stored"), NODE("next", "add", "stored", "x"),
               NODE("keep", "assign", "stored", "next"), NODE("squares", "square", "next"),
               NODE("all", "sum", "squares")),
         NAMES("all", "next", "x")},
        INPUTS({"stored", SHAPE(300)})};
    struct test_graph tests[2];
    bool ok = true;
    for (int i = 0; i < 2; i++) {
        struct backend *on = i == 0 ? backend : cpu;
        struct error later;
        ok = test_graph_open(&tests[i], on, &spec, ok ? error : &later) && ok;
        struct totals totals = totals_empty(on, &tests[i].budget.budget);
        ok = ok && sum_steps(&tests[i], &totals, error);
        totals_release(&totals);
    }
    ok = ok && agrees(&tests[0], &tests[1], error);
    test_graph_close(&tests[0]);
    test_graph_close(&tests[1]);
    return ok;
}

const char *feature_name(const struct backend *backend, enum feature feature)
{
    static const char *const names[] = {
        [FEATURE_BASIC] = "The basic arithmetic",
        [FEATURE_RECURRENT] = "The recurrent kernel set",
        [FEATURE_LSTM] = "The library's LSTM",
        [FEATURE_GRU] = "The library's GRU",
        [FEATURE_VIRTUAL_MEMORY] = "Virtual memory",
        [FEATURE_FUSED_OPTIMIZER] = "The fused optimizer",
        [FEATURE_STACKED_LAYERS] = "Running stacked layers in one call",
        [FEATURE_KEPT_WEIGHTS] = "Keeping the library's weights",
        [FEATURE_SMALL_PRODUCTS] = "The kernel for small products",
        [FEATURE_PERSISTENT] = "The persistent kernel",
        [FEATURE_TILED_STEPS] = "The tiled recurrent kernel",
        [FEATURE_PAIRS] = "Running two operations in one launch",
        [FEATURE_PAIRED_PRODUCTS] = "Making two directions' products in one call",
        [FEATURE_CONVOLUTION] = "The library's convolution",
        [FEATURE_REPLAY] = "Graph replay",
        [FEATURE_DEVICE_METRICS] = "Summing metrics on the device",
        [FEATURE_DIRECT_COPIES] = "Copying by kernels",
        [FEATURE_DEVICE_DATA] = "Cutting batches on the device",
        [FEATURE_STEP_GROUPS] = "Launching steps in groups",
        [FEATURE_STREAMS] = "Running models side by side",
        [FEATURE_TENSOR_CORES] = "The use of tensor cores",
        [FEATURE_TF32] = "TF32"};
    const char *own = backend->support(feature).name;
    return own ? own : names[feature];
}

/* A speed-up is checked on each feature that it changes and that is still on. */
static bool run_tests(struct backend *backend, struct backend *cpu, enum feature feature,
                      struct error *error)
{
    if (feature == FEATURE_DEVICE_METRICS)
        return check_totals(backend, cpu, error);
    if (feature == FEATURE_STACKED_LAYERS || feature == FEATURE_KEPT_WEIGHTS)
        return check_stacks(backend, cpu, compare_with_drawn_variables, error);
    if (feature == FEATURE_DIRECT_COPIES)
        return check_direct_copies(backend, cpu, error);
    if (feature == FEATURE_TENSOR_CORES)
        return check_large_product(backend, cpu, feature, error) &&
               check_recurrent(backend, cpu, compare, feature, error);
    if (feature == FEATURE_DEVICE_DATA)
        return check_cut_batches(backend, error);
    if (feature == FEATURE_STEP_GROUPS)
        return check_basic(backend, cpu, compare_in_a_group, error) &&
               check_halt_in_a_group(backend, error);
    if (feature == FEATURE_STREAMS)
        return check_basic(backend, cpu, compare_side_by_side, error) &&
               check_recurrent(backend, cpu, compare_side_by_side, feature, error);
    if (feature == FEATURE_VIRTUAL_MEMORY)
        return check_pages(backend, cpu, error) && check_basic(backend, cpu, compare, error);
    bool rounds = feature == FEATURE_BASIC || feature == FEATURE_TF32;
    if (((rounds || feature == FEATURE_REPLAY || feature == FEATURE_FUSED_OPTIMIZER ||
          feature == FEATURE_SMALL_PRODUCTS || feature == FEATURE_PAIRS) &&
         !check_basic(backend, cpu, compare, error)) ||
        (rounds && !check_large_product(backend, cpu, feature, error)))
        return false;
    bool is_later = feature == FEATURE_REPLAY || feature == FEATURE_TF32;
    if ((feature == FEATURE_CONVOLUTION ||
         (is_later && uses_speedup(backend, FEATURE_CONVOLUTION))) &&
        !check_convolution(backend, cpu, compare, error))
        return false;
    return check_operations(backend, cpu, compare, feature, error) &&
           check_recurrent(backend, cpu, compare, feature, error);
}

/* Once virtual memory is on, the test graphs run on it as work will. */
static bool run_tests_on_heap(struct backend *backend, struct backend *cpu, enum feature feature,
                              struct error *error)
{
    struct device_memory *memory = &backend->memory;
    if (!uses_speedup(backend, FEATURE_VIRTUAL_MEMORY))
        return run_tests(backend, cpu, feature, error);
    if (!memory->paging)
        return FAIL(error, ERROR_PRECONDITION, NULL, "the driver gives no size for its pages");
    uint64_t pages = memory->pages_used;
    bool ok = growth_start(memory, GROWTH_GROW, PAGED_BYTES, error) &&
              run_tests(backend, cpu, feature, error);
    growth_stop(memory);
    backend->counts.uses[FEATURE_VIRTUAL_MEMORY] += memory->pages_used - pages;
    if (feature != FEATURE_VIRTUAL_MEMORY || memory->paging_failure.code == ERROR_NONE)
        return ok;
    *error = memory->paging_failure;
    return false;
}

/* A fallback gives the right numbers too, so agreeing proves nothing unless the feature was used.
 */
static bool check_feature(struct backend *backend, struct backend *cpu, enum feature feature,
                          struct error *error)
{
    backend->counts = (struct device_counts){0};
    if (!run_tests_on_heap(backend, cpu, feature, error) || !backend->wait(backend, NULL, error))
        return false;
    if (backend->counts.fallbacks > backend->counts.unsupported)
        return FAIL(error, ERROR_PRECONDITION, NULL, "%.*s",
                    (int)strlen(backend->last_fallback) - 1, backend->last_fallback);
    bool is_the_only_way =
        feature == FEATURE_BASIC || (feature == FEATURE_RECURRENT && backend->memory.is_host);
    return is_the_only_way || backend->counts.uses[feature] > 0 ||
           FAIL(error, ERROR_PRECONDITION, NULL, "none of its test graphs made use of it");
}

void selftest_switch_off(struct backend *backend, enum feature feature, const char *cause)
{
    backend->speedups &= ~(1u << feature);
    if (feature == FEATURE_VIRTUAL_MEMORY)
        backend->memory.paging = NULL;
    error_set(&backend->switched_off[feature], ERROR_PRECONDITION, backend->support(feature).remedy,
              "%s failed the self-check on %s and is switched off: %s",
              feature_name(backend, feature), backend->name, cause);
}

static enum check_outcome check_one(struct backend *backend, struct backend *cpu,
                                    enum feature feature, struct error *error)
{
    struct error later;
    backend->speedups |= backend->speedups_wanted & 1u << feature;
    if (check_feature(backend, cpu, feature, error))
        return CHECK_DONE;
    /* A full GPU is not a wrong one. If it is full, the test graphs after virtual memory's say so.
     * One that only lacks room for more streams can be used. */
    if (error->code == ERROR_EXHAUSTED && feature != FEATURE_VIRTUAL_MEMORY &&
        feature != FEATURE_STREAMS)
        return CHECK_FAILED;
    selftest_switch_off(backend, feature, error->statement);
    if (feature == FEATURE_BASIC)
        *error = backend->switched_off[feature];
    return feature == FEATURE_BASIC               ? CHECK_FAILED
           : backend->wait(backend, NULL, &later) ? CHECK_DONE
                                                  : CHECK_NEEDS_RESTART;
}

/* Some speed-ups only change what others do. */
static bool has_its_parts(const struct backend *backend, enum feature feature)
{
    switch (feature) {
    case FEATURE_STACKED_LAYERS:
    case FEATURE_KEPT_WEIGHTS:
        return is_on(backend, FEATURE_LSTM) || is_on(backend, FEATURE_GRU);
    case FEATURE_PAIRED_PRODUCTS:
        return uses_speedup(backend, FEATURE_PAIRS) && uses_speedup(backend, FEATURE_PERSISTENT);
    case FEATURE_STEP_GROUPS:
        return uses_speedup(backend, FEATURE_REPLAY) &&
               uses_speedup(backend, FEATURE_DIRECT_COPIES);
    default:
        return true;
    }
}

enum check_outcome selftest_feature(struct backend *backend, enum feature feature,
                                    struct error *error)
{
    if (!has_feature(backend, feature) || !is_on(backend, feature) ||
        !has_its_parts(backend, feature))
        return CHECK_DONE;
    struct backend *cpu = cpu_open((struct cpu_options){.threads = 1}, error);
    if (!cpu)
        return CHECK_FAILED;
    enum check_outcome outcome = check_one(backend, cpu, feature, error);
    backend->counts = (struct device_counts){0};
    cpu->close(cpu);
    return outcome;
}

bool selftest(struct backend *backend, struct error *error)
{
    backend->speedups = 0;
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
        if (selftest_feature(backend, feature, error) != CHECK_DONE)
            return false;
    return true;
}
