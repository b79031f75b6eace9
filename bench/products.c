/* Sets the OpenCL back end's matrix products beside CLBlast's, on the shapes of the benchmark's
 * workloads. Times are the process's CPU seconds, so they mean something only on PoCL.
 * Usage: bench_products own|LIBRARY [small] */
#include "engine/backend/kernels/random.h"
#include "engine/backend/opencl/backend.h"
#include "engine/backend/opencl/execute.h"
#include "engine/backend/opencl/queue.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define ROW_MAJOR 101
#define AS_STORED 111
#define TRANSPOSED 112
#define OPERATIONS_TIMED 4e8
#define MAX_REPEATS 200

static const struct size {
    const char *use;
    int32_t rows, columns, depth;
    bool transposes_left, transposes_right;
} sizes[] = {
    {"`stateful`: a dense layer", 1, 80, 80, false, false},
    {"`mlp`: forward", 32, 128, 784, false, false},
    {"`mlp`: the kernel's gradient", 784, 128, 32, true, false},
    {"`gru`: input projection", 6400, 384, 32, false, false},
    {"`gru`: the recurrent kernel's gradient", 128, 256, 6400, true, false},
    {"`music`: a step forward", 64, 2048, 512, false, false},
    {"`music`: a step backward", 64, 512, 2048, false, true},
    {"A large square", 1024, 1024, 1024, false, false},
};

static int (*sgemm)(int layout, int on_a, int on_b, size_t m, size_t n, size_t k, float alpha,
                    cl_mem a, size_t a_offset, size_t a_stride, cl_mem b, size_t b_offset,
                    size_t b_stride, float beta, cl_mem c, size_t c_offset, size_t c_stride,
                    cl_command_queue *queue, cl_event *event);
static struct opencl *cl;
static struct error error;

static void require(bool holds)
{
    if (holds)
        return;
    fprintf(stderr, "%s\n", error.statement);
    exit(EXIT_FAILURE);
}

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static struct gpu_matrix random_matrix(int32_t rows, int32_t columns, bool transposed)
{
    size_t count = (size_t)rows * columns;
    float *floats = malloc(count * sizeof *floats);
    for (size_t i = 0; i < count; i++)
        floats[i] = random_uniform(1, 0, 0, (uint32_t)i) - 0.5f;
    cl_mem buffer = cl->api.clCreateBuffer(cl->context, CL_MEM_COPY_HOST_PTR,
                                           count * sizeof *floats, floats, NULL);
    free(floats);
    return (struct gpu_matrix){{buffer, 0}, transposed ? rows : columns, transposed, 0};
}

/* Returns the seconds that one took, and the result of the last. */
static double multiply(struct gpu_product p, int times, float *result)
{
    struct gpu_queue queue = opencl_queue(cl, &error);
    double started = cpu_seconds();
    for (int i = 0; i < times && !sgemm; i++)
        require(queue_product(&queue, p));
    for (int i = 0; i < times && sgemm; i++)
        require(opencl_succeeded(cl,
                                 sgemm(ROW_MAJOR, p.left.transposed ? TRANSPOSED : AS_STORED,
                                       p.right.transposed ? TRANSPOSED : AS_STORED, p.rows,
                                       p.columns, p.depth, 1, p.left.span.buffer, 0, p.left.stride,
                                       p.right.span.buffer, 0, p.right.stride, 0, p.out.span.buffer,
                                       0, p.out.stride, &cl->queue, NULL),
                                 "CLBlastSgemm", &error));
    require(cl->backend.wait(&cl->backend, NULL, &error));
    double seconds = (cpu_seconds() - started) / times;
    require(cl->backend.download(&cl->backend, result, p.out.span,
                                 (size_t)p.rows * p.columns * sizeof *result, &error) &&
            cl->backend.wait(&cl->backend, NULL, &error));
    return seconds;
}

static void measure(struct size s, bool is_timed)
{
    struct gpu_product p = {s.rows,
                            s.columns,
                            s.depth,
                            .left = random_matrix(s.rows, s.depth, s.transposes_left),
                            random_matrix(s.depth, s.columns, s.transposes_right),
                            .out = random_matrix(s.rows, s.columns, false)};
    size_t count = (size_t)s.rows * s.columns;
    float *results = malloc(2 * count * sizeof *results);
    double operations = 2.0 * (double)count * s.depth, first = multiply(p, 1, results);
    int times = is_timed ? (int)fmin(1 + OPERATIONS_TIMED / operations, MAX_REPEATS) : 1;
    double seconds = multiply(p, times, results + count);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("| %s | %d, %d, %d | %.2f | %.1f | %ld | %s |\n", s.use, s.rows, s.columns, s.depth,
           operations / seconds / 1e9, fmax(first - seconds, 0), usage.ru_maxrss / 1024,
           memcmp(results, results + count, count * sizeof *results) == 0 ? "yes" : "NO");
    fflush(stdout);
    free(results);
    cl->api.clReleaseMemObject(p.left.span.buffer);
    cl->api.clReleaseMemObject(p.right.span.buffer);
    cl->api.clReleaseMemObject(p.out.span.buffer);
}

int main(int argc, char **argv)
{
    struct ledger ledger = {.host_limit = UINT64_MAX};
    struct local_budget budget = local_budget(&ledger);
    require(argc > 1 ||
            FAIL(&error, ERROR_INVALID, NULL, "Usage: %s own|LIBRARY [small]", argv[0]));
    cl = (struct opencl *)opencl_open((struct gpu_options){.budget = &budget.budget}, &error);
    require(cl);
    if (strcmp(argv[1], "own") != 0) {
        void *library = dlopen(argv[1], RTLD_NOW);
        void *function = library ? dlsym(library, "CLBlastSgemm") : NULL;
        require(function || FAIL(&error, ERROR_NOT_FOUND, NULL, "%s", dlerror()));
        memcpy((void *)&sgemm, (void *)&function, sizeof function);
    }
    printf("%s on %s\n\n", sgemm ? "CLBlast" : "recurd's kernels", cl->backend.description);
    puts("| Product | Rows, columns, depth | GFLOP a CPU second | First use adds, s "
         "| Peak MiB so far | Same bits again |\n|---|---|---|---|---|---|");
    for (size_t i = 0; i < COUNT_OF(sizes) && argc == 2; i++)
        measure(sizes[i], true);
    for (int form = 0; form < 4 && argc > 2; form++)
        measure((struct size){"Small", 35, 9, 19, form & 1, form & 2}, false);
    cl->backend.close(&cl->backend);
    return EXIT_SUCCESS;
}
