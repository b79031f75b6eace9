#include "engine/backend/selftest/streams.h"

#include <string.h>

#define COPIES 3
/* The first is plain, the second is captured, and the third is only replayed. */
#define STEPS 3

static bool has_same_outputs(const struct test_graph *test, const struct test_graph *expected)
{
    return memcmp(test->buffers.outputs, expected->buffers.outputs,
                  program_output_bytes(test->plan->program, EXTENT_WHOLE)) == 0;
}

static bool step_together(struct test_graph *copies, struct error *error)
{
    struct error later;
    int queued = 0;
    while (queued < COPIES && workspace_submit(copies[queued].workspace, copies[queued].plan,
                                               &copies[queued].buffers, error))
        queued++;
    bool ok = queued == COPIES;
    while (queued-- > 0)
        ok = step_buffers_wait(&copies[queued].buffers, ok ? error : &later) && ok;
    return ok;
}

/* A fast device may end one copy's step before the next is queued, and they would then all share a
 * stream. So all but the first are given their own. */
bool compare_side_by_side(struct backend *backend, struct backend *cpu,
                          const struct test_graph_spec *spec, struct error *error)
{
    (void)cpu;
    struct test_graph alone, copies[COPIES];
    struct error later;
    bool ok = test_graph_open(&alone, backend, spec, error);
    for (int i = 0; i < COPIES; i++) {
        ok = test_graph_open(&copies[i], backend, spec, ok ? error : &later) && ok;
        ok = ok && (i == 0 || device_stream_open(&copies[i].workspace->stream, error));
    }
    for (int step = 0; ok && step < STEPS; step++) {
        ok = test_graph_step(&alone, error) && step_together(copies, error);
        for (int i = 0; ok && i < COPIES; i++)
            ok = has_same_outputs(&copies[i], &alone) ||
                 FAIL(error, ERROR_PRECONDITION, NULL,
                      "a step gives other results beside others than alone");
    }
    test_graph_close(&alone);
    for (int i = 0; i < COPIES; i++)
        test_graph_close(&copies[i]);
    return ok;
}

static void add_to_input(const struct test_graph *test, float addend)
{
    int32_t count;
    float *x = test_graph_input(test, 0, &count);
    for (int32_t i = 0; i < count; i++)
        x[i] += addend;
}

/* The input changes at each step, which shows a copy that is served from a cache. There are more
 * outputs than one launch copies. */
bool check_direct_copies(struct backend *backend, struct backend *cpu, struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(700)}),
         NODES(NODE("least", "min", "x"), NODE("most", "max", "x"), NODE("size", "abs", "x"),
               NODE("negated", "negative", "x"), NODE("twice", "add", "x", "x"),
               NODE("largest", "max", "size"), NODE("smallest", "min", "size"),
               NODE("position", "argmax", "x")),
         NAMES("least", "x", "most", "size", "negated", "twice", "largest", "smallest",
               "position")},
        NONE};
    struct test_graph test, expected;
    struct error later;
    bool ok = test_graph_open(&test, backend, &spec, error);
    ok = test_graph_open(&expected, cpu, &spec, ok ? error : &later) && ok;
    for (int step = 0; ok && step < STEPS + 1; step++) {
        /* The last two steps have their copies inside the graph. */
        if (step == STEPS - 1)
            test.plan->captures[0].steps_without_copies = STEPS_WORTH_A_GRAPH;
        add_to_input(&test, 0.125f);
        add_to_input(&expected, 0.125f);
        ok = test_graph_step(&test, error) && test_graph_step(&expected, error) &&
             (has_same_outputs(&test, &expected) ||
              FAIL(error, ERROR_PRECONDITION, NULL, "its results differ from the CPU's"));
    }
    if (ok && uses_speedup(backend, FEATURE_REPLAY) && !test.plan->captures[0].with_copies[0].graph)
        ok = FAIL(error, ERROR_PRECONDITION, NULL, "its copies could not be captured");
    test_graph_close(&test);
    test_graph_close(&expected);
    return ok;
}
