/* The command line of a test that runs on any back end: cpu|cuda|opencl [LARGEST EVERY].
 *
 * The numbers are for Oclgrind and compute-sanitizer, which are slow: of the cases with no more
 * than LARGEST elements, one in EVERY is run. On OpenCL its tensors are isolated. */
#ifndef RECURD_TESTS_ARGUMENTS_H
#define RECURD_TESTS_ARGUMENTS_H

#include "engine/backend/cuda/backend.h"
#include "engine/backend/opencl/backend.h"
#include "isolation.h"

#include <stdlib.h>
#include <string.h>

#define GPU_USAGE "cpu|cuda|opencl [LARGEST EVERY]"

struct gpu_test {
    struct backend *(*open)(struct gpu_options options, struct error *error); /* or NULL */
    long largest, every;                                                      /* or 0 */
};

static inline struct gpu_test read_gpu_test(int argc, char **argv)
{
    struct gpu_test test = {0};
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        exit(cuda_probe_main(argc - 2, argv + 2));
    if ((argc == 2 || argc == 4) && strcmp(argv[1], "cuda") == 0)
        test.open = cuda_open;
    if ((argc == 2 || argc == 4) && strcmp(argv[1], "opencl") == 0)
        test.open = opencl_open;
    if (test.open && argc == 4) {
        test.largest = strtol(argv[2], NULL, 10);
        test.every = strtol(argv[3], NULL, 10);
    }
    return test;
}

/* Less those that RECURD_WITHOUT names, as for the daemon. */
static inline uint32_t wanted_speedups(void)
{
    const char *without = getenv("RECURD_WITHOUT");
    uint32_t speedups = DEFAULT_SPEEDUPS;
    const char *const words[] = {SPEEDUP_WORDS};
    for (size_t i = 0; without && i < sizeof words / sizeof *words; i++)
        if (strstr(without, words[i]))
            speedups &= ~(1u << (FIRST_SPEEDUP + i));
    return speedups;
}

static inline struct backend *open_gpu(struct gpu_test test, uint32_t speedups, struct error *error)
{
    static struct ledger ledger = {.host_limit = UINT64_MAX};
    static struct local_budget budget;
    budget = local_budget(&ledger);
    struct backend *backend =
        test.open((struct gpu_options){.budget = &budget.budget, .speedups = speedups}, error);
#ifdef HAS_OPENCL
    if (backend && test.every && test.open == opencl_open)
        isolate_tensors(backend, (size_t)test.largest);
#endif
    return backend;
}

#endif
