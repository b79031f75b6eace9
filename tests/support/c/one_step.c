/* One training step of the benchmark's `gru` workload and nothing else, for a profiler to watch.
 * arguments.h has its command line. */
#include "arguments.h"
#include "fixtures.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    struct gpu_test gpu = read_gpu_test(argc, argv);
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(64, 100, 32)}, {"y", SHAPE(64, 1)}),
         NODES(VARIABLE("count"), {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 1e-3))},
               NODE("gru", "gru", "x", "kernel", "recurrent", "bias"),
               NODE("dense", "dense", "gru:1", "weights", "offset"),
               NODE("errors", "mse", "dense", "y"), NODE("loss", "mean", "errors"),
               NODE("d", "gradient", "loss", "kernel", "recurrent", "bias", "weights", "offset"),
               ADAM("kernel", "d"), ADAM("recurrent", "d:1"), ADAM("bias", "d:2"),
               ADAM("weights", "d:3"), ADAM("offset", "d:4"),
               NODE("counted", "increment", "count")),
         NAMES("loss")},
        INPUTS(SLOTS("kernel", 32, 384), SLOTS("recurrent", 128, 384), SLOTS("bias", 2, 384),
               SLOTS("weights", 128, 1), SLOTS("offset", 1), {"count", COUNTER})};
    if (!gpu.open) {
        fputs("Usage: one_step cuda|opencl\n", stderr);
        return 2;
    }
    struct error error;
    struct test_graph test;
    struct backend *backend = open_gpu(gpu, wanted_speedups(), &error);
    /* The self-check's launches would bury the step's. */
    if (backend)
        backend->speedups = backend->speedups_wanted;
    if (!backend || !test_graph_open(&test, backend, &spec, &error) ||
        !test_graph_step(&test, &error)) {
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
        return 1;
    }
    printf("One step on %s: %s\n", backend->name, backend->description);
    test_graph_close(&test);
    backend->close(backend);
    return 0;
}
