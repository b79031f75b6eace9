#include "engine/self_check.h"

#include "engine/cpu/backend.h"
#include "engine/operations_check.h"
#include "engine/recurrent_check.h"

/* Far above rounding, and far below any mistake of layout or ordering. */
#define TOLERANCE 1e-3f
#define TF32_TOLERANCE 3e-2f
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

static bool compare(struct backend *backend, struct backend *cpu, const struct trial_spec *spec,
                    struct error *error)
{
    struct trial trial, expected;
    bool ok = trial_open(&trial, backend, spec, error);
    ok = trial_open(&expected, cpu, spec, error) && ok;
    for (int step = 0; ok && step < STEPS; step++)
        ok = trial_step(&trial, error) && trial_step(&expected, error) &&
             agrees(&trial, &expected, error);
    trial_close(&trial);
    trial_close(&expected);
    return ok;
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
    static const char *const names[] = {
        "The basic arithmetic", "The recurrent kernel set",      "cuDNN's LSTM",
        "cuDNN's GRU",          "The fused optimizer",           "The persistent algorithm",
        "Graph replay",         "Summing metrics on the device", "TF32"};
    return names[path];
}

/* A speed-up is checked on each path that it changes and that is still on. */
static bool check_path(struct backend *backend, struct backend *cpu, enum path path,
                       struct error *error)
{
    if (path == PATH_DEVICE_METRICS)
        return check_totals(backend, cpu, error);
    bool everywhere = path == PATH_REPLAY || path == PATH_TF32;
    if ((everywhere || path == PATH_BASIC || path == PATH_FUSED_OPTIMIZER) &&
        !check_basic(backend, cpu, error))
        return false;
    return check_operations(backend, cpu, compare, path, error) &&
           check_recurrent(backend, cpu, compare, path, error);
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

bool self_check(struct backend *backend, struct error *error)
{
    struct backend *cpu = cpu_open((struct cpu_options){.threads = 1}, error);
    if (!cpu)
        return false;
    struct error *fatal = &backend->switched_off[PATH_BASIC];
    backend->speedups = 0;
    for (enum path path = 0; path < PATH_COUNT && fatal->code == ERROR_NONE; path++) {
        uint32_t bit = backend->speedups_wanted & 1u << path;
        backend->speedups |= bit;
        struct error found;
        if (!has_path(backend, path) || check_path(backend, cpu, path, &found))
            continue;
        backend->speedups &= ~bit;
        /* A full card is not a wrong one. */
        if (found.code == ERROR_EXHAUSTED)
            *fatal = found;
        else
            error_set(&backend->switched_off[path], ERROR_PRECONDITION, remedy(backend, path),
                      "%s failed the self-check on %s and is switched off: %s", path_name(path),
                      backend->name, found.statement);
    }
    cpu->close(cpu);
    *error = *fatal;
    /* A fault that outlasts its own check has ruined the device for the rest too. */
    return error->code == ERROR_NONE && backend->wait(backend, NULL, error);
}
