#include "engine/backend/selftest/selftest.h"

#include "engine/backend/cpu/backend.h"
#include "engine/backend/selftest/operations.h"
#include "engine/backend/selftest/recurrent.h"

#include <string.h>

/* Far above float32's rounding, and below that of TF32, which errs by 3e-4 to 1e-3. */
#define TOLERANCE 1e-4f
#define TF32_TOLERANCE 3e-2f
#define LEAST_TF32_DIFFERENCE 1e-5f
#define PAGED_BYTES (16 * MIB)
/* The later steps show what the earlier ones' updates did, the second's being replayed. */
#define STEPS 3

static bool agrees(const struct trial *trial, const struct trial *expected, struct error *error)
{
    float difference = trial_difference(trial, expected);
    bool rounds = uses_speedup(trial->workspace->backend, PATH_TF32);
    return difference <= (rounds ? TF32_TOLERANCE : TOLERANCE) ||
           FAIL(error, ERROR_PRECONDITION, NULL, "its results differ from the CPU's by %.2g%%",
                100 * difference);
}

/* Each trial of graph replay must have been replayed, since any one may be what cannot be captured.
 */
static bool compare(struct backend *backend, struct backend *cpu, const struct trial_spec *spec,
                    struct error *error)
{
    struct trial trial, expected;
    uint64_t replays = backend->counts.uses[PATH_REPLAY];
    bool ok = trial_open(&trial, backend, spec, error);
    ok = trial_open(&expected, cpu, spec, error) && ok;
    for (int step = 0; ok && step < STEPS; step++)
        ok = trial_step(&trial, error) && trial_step(&expected, error) &&
             agrees(&trial, &expected, error);
    trial_close(&trial);
    trial_close(&expected);
    if (ok && uses_speedup(backend, PATH_REPLAY) && backend->counts.uses[PATH_REPLAY] == replays)
        return FAIL(error, ERROR_PRECONDITION, NULL, "a step could not be captured");
    return ok;
}

/* Nothing says whether a product was rounded to TF32 but its result. This one is large enough for
 * a library to give it to the tensor cores. */
static bool check_large_product(struct backend *backend, struct backend *cpu, struct error *error)
{
    struct trial_spec spec = {{INPUTS({"x", SHAPE(128, 128)}, {"kernel", SHAPE(128, 128)}),
                               NODES(NODE("y", "dense", "x", "kernel")), NAMES("y")},
                              NONE};
    struct trial trial, expected;
    bool ok = trial_open(&trial, backend, &spec, error);
    ok = trial_open(&expected, cpu, &spec, error) && ok && trial_step(&trial, error) &&
         trial_step(&expected, error) && agrees(&trial, &expected, error);
    if (ok && trial_difference(&trial, &expected) >= LEAST_TF32_DIFFERENCE)
        backend->counts.uses[PATH_TF32]++;
    trial_close(&trial);
    trial_close(&expected);
    return ok;
}

/* Its tensors lie across the ends of pages. */
static bool check_pages(struct backend *backend, struct backend *cpu, struct error *error)
{
    int32_t count = (int32_t)(LESSER(backend->memory.page_bytes, 2 * MIB) / ELEMENT_BYTES / 4 * 3);
    struct trial_spec spec = {{INPUTS({"x", SHAPE(1)}),
                               NODES(VARIABLE("kept"), NODE("next", "add", "kept", "x"),
                                     NODE("keep", "assign", "kept", "next"),
                                     NODE("most", "max", "next"), NODE("least", "min", "next")),
                               NAMES("most", "least")},
                              INPUTS({"kept", SHAPE(count)})};
    return compare(backend, cpu, &spec, error);
}

static bool check_basic(struct backend *backend, struct backend *cpu, struct error *error)
{
    struct trial_spec spec = {
        {INPUTS({"x", SHAPE(37, 19)}, {"kernel", SHAPE(19, 11)}, {"labels", IDS(37)}),
         NODES(VARIABLE("bias"), VARIABLE("mean"), VARIABLE("variance"), VARIABLE("count"),
               VARIABLE("kept"), VARIABLE("scale"), VARIABLE("scale mean"),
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
               NODE("counted", "increment", "count"), NODE("keep", "assign", "kept", "loss")),
         NAMES("dense", "shares", "choice", "loss", "d", "d:1", "d:2", "bias", "kept", "scale")},
        INPUTS({"bias", SHAPE(11)}, {"mean", SHAPE(11)}, {"variance", SHAPE(11)},
               {"count", COUNTER}, {"kept", SCALAR_SHAPE}, {"scale", SCALAR_SHAPE},
               {"scale mean", SCALAR_SHAPE}, {"scale variance", SCALAR_SHAPE})};
    return compare(backend, cpu, &spec, error);
}

/* The second step starts the totals again, so they must forget the first. */
static bool sum_steps(struct trial *trial, struct totals *totals, struct error *error)
{
    bool ok = totals_fit(totals, trial->plan->program, error);
    for (int step = 0; ok && step < STEPS; step++) {
        trial->frame.summing = (struct summing){totals, step < 2, step == STEPS - 1};
        ok = trial_step(trial, error);
    }
    return ok;
}

static bool check_totals(struct backend *backend, struct backend *cpu, struct error *error)
{
    struct trial_spec spec = {
        {INPUTS({"x", SHAPE(300)}),
         NODES(VARIABLE("kept"), NODE("next", "add", "kept", "x"),
               NODE("keep", "assign", "kept", "next"), NODE("squares", "square", "next"),
               NODE("all", "sum", "squares")),
         NAMES("all", "next", "x")},
        INPUTS({"kept", SHAPE(300)})};
    struct trial trials[2];
    bool ok = true;
    for (int i = 0; i < 2; i++) {
        struct backend *on = i == 0 ? backend : cpu;
        struct error later;
        ok = trial_open(&trials[i], on, &spec, ok ? error : &later) && ok;
        struct totals totals = totals_empty(on, &trials[i].budget.budget);
        ok = ok && sum_steps(&trials[i], &totals, error);
        totals_release(&totals);
    }
    ok = ok && agrees(&trials[0], &trials[1], error);
    trial_close(&trials[0]);
    trial_close(&trials[1]);
    return ok;
}

const char *path_name(enum path path)
{
    static const char *const names[] = {[PATH_BASIC] = "The basic arithmetic",
                                        [PATH_RECURRENT] = "The recurrent kernel set",
                                        [PATH_LSTM] = "cuDNN's LSTM",
                                        [PATH_GRU] = "cuDNN's GRU",
                                        [PATH_VIRTUAL_MEMORY] = "Virtual memory",
                                        [PATH_FUSED_OPTIMIZER] = "The fused optimizer",
                                        [PATH_PERSISTENT] = "The persistent algorithm",
                                        [PATH_REPLAY] = "Graph replay",
                                        [PATH_DEVICE_METRICS] = "Summing metrics on the device",
                                        [PATH_TF32] = "TF32"};
    return names[path];
}

/* A speed-up is checked on each path that it changes and that is still on. */
static bool run_trials(struct backend *backend, struct backend *cpu, enum path path,
                       struct error *error)
{
    if (path == PATH_DEVICE_METRICS)
        return check_totals(backend, cpu, error);
    if (path == PATH_VIRTUAL_MEMORY)
        return check_pages(backend, cpu, error) && check_basic(backend, cpu, error);
    bool rounds = path == PATH_BASIC || path == PATH_TF32;
    if (((rounds || path == PATH_REPLAY || path == PATH_FUSED_OPTIMIZER) &&
         !check_basic(backend, cpu, error)) ||
        (rounds && !check_large_product(backend, cpu, error)))
        return false;
    return check_operations(backend, cpu, compare, path, error) &&
           check_recurrent(backend, cpu, compare, path, error);
}

/* Once virtual memory is on, the trials run on it as work will. */
static bool run_trials_on_heap(struct backend *backend, struct backend *cpu, enum path path,
                               struct error *error)
{
    struct device_memory *memory = &backend->memory;
    if (!uses_speedup(backend, PATH_VIRTUAL_MEMORY))
        return run_trials(backend, cpu, path, error);
    if (!memory->paging)
        return FAIL(error, ERROR_PRECONDITION, NULL, "the driver gives no size for its pages");
    uint64_t pages = memory->pages_used;
    bool ok = growth_start(memory, GROWTH_GROW, PAGED_BYTES, error) &&
              run_trials(backend, cpu, path, error);
    growth_stop(memory);
    backend->counts.uses[PATH_VIRTUAL_MEMORY] += memory->pages_used - pages;
    if (path != PATH_VIRTUAL_MEMORY || memory->paging_failure.code == ERROR_NONE)
        return ok;
    *error = memory->paging_failure;
    return false;
}

/* A fallback gives the right numbers too, so agreeing proves nothing unless the path was taken. */
static bool check_path(struct backend *backend, struct backend *cpu, enum path path,
                       struct error *error)
{
    backend->counts = (struct device_counts){0};
    if (!run_trials_on_heap(backend, cpu, path, error) || !backend->wait(backend, NULL, error))
        return false;
    if (backend->counts.fallbacks > 0)
        return FAIL(error, ERROR_PRECONDITION, NULL, "%.*s",
                    (int)strlen(backend->last_fallback) - 1, backend->last_fallback);
    bool is_the_only_way =
        path == PATH_BASIC || (path == PATH_RECURRENT && backend->memory.is_host);
    return is_the_only_way || backend->counts.uses[path] > 0 ||
           FAIL(error, ERROR_PRECONDITION, NULL, "none of its trials made use of it");
}

static const char *remedy(const struct backend *backend, enum path path)
{
    if (path >= PATH_LSTM)
        return backend->has_cudnn
                   ? "Work goes on without it, more slowly. A newer driver or cuDNN may help."
                   : "Work goes on without it, more slowly. A newer driver may help.";
    return backend->has_cudnn
               ? "Reinstall or update NVIDIA's driver, cuBLAS and cuDNN, or use --device cpu."
               : "Reinstall or update the OpenCL driver, or use --device cpu.";
}

void self_check_switch_off(struct backend *backend, enum path path, const char *cause)
{
    backend->speedups &= ~(1u << path);
    if (path == PATH_VIRTUAL_MEMORY)
        backend->memory.paging = NULL;
    error_set(&backend->switched_off[path], ERROR_PRECONDITION, remedy(backend, path),
              "%s failed the self-check on %s and is switched off: %s", path_name(path),
              backend->name, cause);
}

static enum check_outcome check_one(struct backend *backend, struct backend *cpu, enum path path,
                                    struct error *error)
{
    struct error later;
    backend->speedups |= backend->speedups_wanted & 1u << path;
    if (check_path(backend, cpu, path, error))
        return CHECK_DONE;
    /* A full card is not a wrong one. If it is full, the trials after virtual memory's say so. */
    if (error->code == ERROR_EXHAUSTED && path != PATH_VIRTUAL_MEMORY)
        return CHECK_FAILED;
    self_check_switch_off(backend, path, error->statement);
    if (path == PATH_BASIC)
        *error = backend->switched_off[path];
    return path == PATH_BASIC                     ? CHECK_FAILED
           : backend->wait(backend, NULL, &later) ? CHECK_DONE
                                                  : CHECK_RUINED_DEVICE;
}

enum check_outcome self_check_path(struct backend *backend, enum path path, struct error *error)
{
    if (!has_path(backend, path) || !is_on(backend, path))
        return CHECK_DONE;
    struct backend *cpu = cpu_open((struct cpu_options){.threads = 1}, error);
    if (!cpu)
        return CHECK_FAILED;
    enum check_outcome outcome = check_one(backend, cpu, path, error);
    backend->counts = (struct device_counts){0};
    cpu->close(cpu);
    return outcome;
}

bool self_check(struct backend *backend, struct error *error)
{
    backend->speedups = 0;
    for (enum path path = 0; path < PATH_COUNT; path++)
        if (self_check_path(backend, path, error) != CHECK_DONE)
            return false;
    return true;
}
