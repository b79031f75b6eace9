/* The OpenCL back end's matrix products, each matrix in a buffer of exactly its own size.
 * Usage: test_products [small | plant race | plant overrun] */
#include "check.h"
#include "engine/backend/kernels/random.h"
#include "engine/backend/opencl/backend.h"
#include "engine/backend/opencl/execute.h"
#include "isolation.h"

#define TOLERANCE 1e-6
#define UNTOUCHED (-7.0f)

static struct opencl *cl;
static bool only_small;

struct matrix {
    struct gpu_matrix gpu;
    float *floats;
    size_t count;
};

/* `slack` floats lie before it, and between its rows and its products. */
static struct matrix make_matrix(int32_t rows, int32_t columns, int32_t products, bool transposed,
                                 int32_t slack, uint32_t seed)
{
    int32_t height = transposed ? columns : rows, width = transposed ? rows : columns;
    struct matrix m = {.gpu = {.span.offset = slack * sizeof(float),
                               width + slack,
                               transposed,
                               height * (width + slack) + slack}};
    m.count = (size_t)products * m.gpu.shift - slack;
    m.floats = malloc(m.count * sizeof(float));
    for (size_t i = 0; i < m.count; i++)
        m.floats[i] = seed ? random_uniform(seed, 0, 0, (uint32_t)i) - 0.5f : UNTOUCHED;
    m.gpu.span.buffer = cl->api.clCreateBuffer(cl->context, CL_MEM_COPY_HOST_PTR,
                                               m.count * sizeof(float), m.floats, NULL);
    assert_non_null(m.gpu.span.buffer);
    return m;
}

static float *element(const struct matrix *m, int32_t product, int32_t row, int32_t column)
{
    int32_t at = m->gpu.transposed ? column * m->gpu.stride + row : row * m->gpu.stride + column;
    size_t first = m->gpu.span.offset / sizeof(float);
    return m->floats + first + (size_t)product * m->gpu.shift + at;
}

static void free_matrix(struct matrix m)
{
    cl->api.clReleaseMemObject(m.gpu.span.buffer);
    free(m.floats);
}

/* The bits of `form` are: transpose the left, transpose the right, and either a bias or several
 * products with slack. */
static void check_product(int32_t rows, int32_t columns, int32_t depth, unsigned form)
{
    bool has_bias = form & 4;
    int32_t products = has_bias ? 1 : 2, slack = has_bias ? 0 : 3;
    struct matrix left = make_matrix(rows, depth, products, form & 1, slack, 1);
    struct matrix right = make_matrix(depth, columns, products, form & 2, slack, 2);
    struct matrix out = make_matrix(rows, columns, products, false, slack, 0);
    struct matrix bias = make_matrix(1, columns, 1, false, 1, 3);
    struct error error;
    struct backend *backend = &cl->backend;
    struct gpu_queue queue = opencl_queue(cl, &error);
    struct gpu_product product = {rows,     columns,   depth,         products - 1,
                                  left.gpu, right.gpu, .out = out.gpu};
    product.bias = has_bias ? bias.gpu.span : product.bias;
    assert_succeeds(queue_product(&queue, product) &&
                    backend->download(backend, out.floats, (struct span){out.gpu.span.buffer, 0},
                                      out.count * sizeof(float), &error) &&
                    backend->wait(backend, NULL, &error));
    for (int32_t i = 0; i < products * rows * columns; i++) {
        int32_t which = i / (rows * columns), row = i / columns % rows, column = i % columns;
        double sum = has_bias ? *element(&bias, 0, 0, column) : 0, magnitude = fabs(sum);
        for (int32_t k = 0; k < depth; k++) {
            double term =
                (double)*element(&left, which, row, k) * *element(&right, which, k, column);
            sum += term;
            magnitude += fabs(term);
        }
        float *got = element(&out, which, row, column);
        if (!(fabs(*got - sum) <= TOLERANCE * magnitude))
            FAIL_TEST("%d by %d by %d in form %u: element %d is %g, not %g", rows, columns, depth,
                      form, i, *got, sum);
        *got = UNTOUCHED;
    }
    for (size_t i = 0; i < out.count; i++)
        assert_true(out.floats[i] == UNTOUCHED);
    free_matrix(left), free_matrix(right), free_matrix(out), free_matrix(bias);
}

TEST(every_form_matches_a_plain_sum_and_writes_nothing_else)
{
    /* Each kernel, in one slice and in several; sides around a thread's 4 and a tile's 64. */
    static const int32_t small[][3] = {{1, 1, 1},   {1, 300, 2},  {7, 3, 261}, {8, 8, 8},
                                       {65, 9, 17}, {10, 67, 15}, {9, 11, 257}};
    /* Also more groups than are launched, and as many slices as there can be. */
    static const int32_t large[][3] = {{64, 64, 16},   {128, 63, 33}, {129, 130, 1031},
                                       {1, 513, 5000}, {300, 301, 3}, {1030, 1090, 9},
                                       {8, 8, 20000},  {2, 3, 20000}};
    for (unsigned form = 0; form < 8; form++) {
        for (size_t i = 0; i < COUNT_OF(small); i++)
            if (!only_small || (form + i) % 4 == 0 || (form + i) % 8 == 7)
                check_product(small[i][0], small[i][1], small[i][2], form);
        for (size_t i = 0; i < COUNT_OF(large) && !only_small; i++)
            if ((form + i) % 3 == 0)
                check_product(large[i][0], large[i][1], large[i][2], form);
    }
    for (int kernel = KERNEL_COUNT; kernel < OPENCL_KERNEL_COUNT; kernel++)
        assert_true(cl->launches[kernel] > 0);
}

/* Mistakes that Oclgrind must report, or its silence elsewhere means nothing. */
static int plant(const char *mistake)
{
    struct error error;
    struct gpu_queue queue = opencl_queue(cl, &error);
    struct matrix m = make_matrix(1, 40, 1, false, 0, 1);
    struct span next = {m.gpu.span.buffer, sizeof(float)};
    if (strcmp(mistake, "race") == 0)
        LAUNCH(&queue, unary, (struct kernel_args){.count = 39}, 0, next, m.gpu.span);
    else
        LAUNCH(&queue, fill, (struct kernel_args){.count = 40}, 0, next);
    cl->backend.wait(&cl->backend, NULL, &error);
    free_matrix(m);
    return 0;
}

int main(int argc, char **argv)
{
    struct error error;
    struct ledger ledger = {.host_limit = UINT64_MAX};
    struct local_budget budget = local_budget(&ledger);
    cl = (struct opencl *)opencl_open((struct gpu_options){.budget = &budget.budget}, &error);
    if (!cl) {
        print_error("%s. %s\n", error.statement, error.hint);
        return 1;
    }
    only_small = argc > 1;
    if (only_small)
        isolate_tensors(&cl->backend, 2000);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_matches_a_plain_sum_and_writes_nothing_else)};
    int failures = argc == 3 ? plant(argv[2]) : cmocka_run_group_tests(tests, NULL, NULL);
    cl->backend.close(&cl->backend);
    return failures;
}
