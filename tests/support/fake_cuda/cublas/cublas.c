/* cuBLAS: handles, and the single-precision matrix product. Matrices are column-major. */
#include <string.h>

#include <cublasLt.h>
#include <cublas_v2.h>

#include "core/sim.h"

#define MINOR_RELEASE 9
#define WORKSPACE_ALIGNMENT 256
/* Poisoning megabytes for every product would take longer than the products do. */
#define POISONED_END_BYTES ((size_t)16 << 10)

static const struct sim_library library = {CUBLAS_STATUS_NOT_INITIALIZED,
                                           CUBLAS_STATUS_EXECUTION_FAILED};

struct handle {
    struct sim_object object;
    CUstream stream;
    bool tf32;
    bool lost_workspace;
    void *workspace;
    size_t workspace_bytes;
};

/* As stored, before any transposition. */
struct matrix {
    const char *name;
    uint64_t address;
    int64_t rows, columns, stride;
    int64_t batch_stride, batches;
    float *values;
    float *second_values; /* only for two batches */
};

struct product {
    struct matrix a, b, c;
    bool transpose_a, transpose_b, tf32;
    int64_t depth;
    float alpha, beta;
    char *workspace;
    size_t workspace_bytes;
    float scratch[]; /* a column of op(B), then one of the result */
};

#define STATUS_CASE(status)                                                                        \
    case status:                                                                                   \
        return #status

const char *cublasGetStatusString(cublasStatus_t status)
{
    switch (status) {
        STATUS_CASE(CUBLAS_STATUS_SUCCESS);
        STATUS_CASE(CUBLAS_STATUS_NOT_INITIALIZED);
        STATUS_CASE(CUBLAS_STATUS_ALLOC_FAILED);
        STATUS_CASE(CUBLAS_STATUS_INVALID_VALUE);
        STATUS_CASE(CUBLAS_STATUS_ARCH_MISMATCH);
        STATUS_CASE(CUBLAS_STATUS_MAPPING_ERROR);
        STATUS_CASE(CUBLAS_STATUS_EXECUTION_FAILED);
        STATUS_CASE(CUBLAS_STATUS_INTERNAL_ERROR);
        STATUS_CASE(CUBLAS_STATUS_NOT_SUPPORTED);
    default:
        return "an unknown status";
    }
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value)
{
    SIM_ENTER(&library, SIM_NEEDS_NOTHING);
    static const int version[] = {
        [MAJOR_VERSION] = 12, [MINOR_VERSION] = MINOR_RELEASE, [PATCH_LEVEL] = 0};
    SIM_REQUIRE(value && (unsigned)type <= PATCH_LEVEL, CUBLAS_STATUS_INVALID_VALUE,
                "the property is unknown, or the result pointer null");
    *value = version[type];
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    SIM_ENTER(&library, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(handle, CUBLAS_STATUS_INVALID_VALUE, "the result pointer is null");
    int lt_release = 0;
    cublasLtGetProperty(MINOR_VERSION, &lt_release);
    SIM_REQUIRE(lt_release == MINOR_RELEASE, CUBLAS_STATUS_NOT_INITIALIZED,
                "cuBLASLt is of another release");
    if (sim_forbid_unsafe_call())
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (sim_is_crowded_out(SIM_HANDLE_BYTES))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *handle = sim_handle(sim_create(SIM_CUBLAS_HANDLE, sizeof(struct handle), 1));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    SIM_ENTER_TO_DESTROY(&library, SIM_NEEDS_CONTEXT);
    struct handle *blas = sim_find(SIM_CUBLAS_HANDLE, handle);
    if (!blas)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    sim_forbid_in_capture(SIM_EVERY_STREAM, "destroying a handle");
    sim_finish_all(); /* documented to synchronise the device */
    sim_destroy(blas);
    return admission;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    SIM_ENTER(&library, SIM_NEEDS_CONTEXT);
    struct handle *blas = sim_find(SIM_CUBLAS_HANDLE, handle);
    if (!blas)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (sim_find_stream(streamId) < 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    blas->stream = streamId;
    blas->lost_workspace |= blas->workspace_bytes > 0;
    blas->workspace_bytes = 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes)
{
    SIM_ENTER(&library, SIM_NEEDS_CONTEXT);
    struct handle *blas = sim_find(SIM_CUBLAS_HANDLE, handle);
    if (!blas)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    SIM_REQUIRE((uintptr_t)workspace % WORKSPACE_ALIGNMENT == 0, CUBLAS_STATUS_INVALID_VALUE,
                "the workspace is not aligned to %d bytes", WORKSPACE_ALIGNMENT);
    struct sim_work trial = {0};
    if (workspaceSizeInBytes > 0 &&
        !sim_use(&trial, "the workspace", (uintptr_t)workspace, workspaceSizeInBytes, SIM_WRITES))
        return CUBLAS_STATUS_INVALID_VALUE;
    blas->workspace = workspace;
    blas->workspace_bytes = workspaceSizeInBytes;
    blas->lost_workspace = false;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    SIM_ENTER(&library, SIM_NEEDS_CONTEXT);
    struct handle *blas = sim_find(SIM_CUBLAS_HANDLE, handle);
    if (!blas)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    unsigned kind = mode & ~(unsigned)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    SIM_MODELS(kind == CUBLAS_DEFAULT_MATH || kind == CUBLAS_PEDANTIC_MATH ||
                   kind == CUBLAS_TF32_TENSOR_OP_MATH,
               CUBLAS_STATUS_NOT_SUPPORTED, "math mode %u", kind);
    blas->tf32 = kind == CUBLAS_TF32_TENSOR_OP_MATH;
    return CUBLAS_STATUS_SUCCESS;
}

static void multiply_column(const struct product *p, float *scratch, int64_t column)
{
    float *factors = scratch, *sums = scratch + p->depth;
    for (int64_t i = 0; i < p->depth; i++)
        factors[i] = p->transpose_b ? p->b.values[i * p->b.stride + column]
                                    : p->b.values[column * p->b.stride + i];
    memset(sums, 0, p->c.rows * sizeof *sums);
    if (!p->transpose_a) {
        for (int64_t i = 0; i < p->depth; i++)
            sim_add_scaled(sums, factors[i], p->a.values + i * p->a.stride, p->c.rows, p->tf32);
    } else if (p->depth > 0) {
        for (int64_t row = 0; row < p->c.rows; row++)
            sums[row] = sim_dot(p->a.values + row * p->a.stride, factors, p->depth, p->tf32);
    }
    float *out = p->c.values + column * p->c.stride;
    for (int64_t row = 0; row < p->c.rows; row++)
        out[row] = p->alpha * sums[row] + (p->beta == 0 ? 0 : p->beta * out[row]);
}

static float *batch_values(const struct matrix *m, int64_t batch)
{
    return batch == 1 && m->second_values ? m->second_values : m->values + batch * m->batch_stride;
}

static void run_product(void *job)
{
    struct product *p = job;
    if (p->workspace) {
        size_t end =
            p->workspace_bytes < POISONED_END_BYTES ? p->workspace_bytes : POISONED_END_BYTES;
        sim_poison(p->workspace, end);
        sim_poison(p->workspace + p->workspace_bytes - end, end);
    }
    struct product one = *p;
    for (int64_t batch = 0; batch < p->c.batches; batch++) {
        one.c.values = batch_values(&p->c, batch);
        if (p->depth > 0) {
            one.a.values = batch_values(&p->a, batch);
            one.b.values = batch_values(&p->b, batch);
        }
        for (int64_t column = 0; column < p->c.columns; column++)
            multiply_column(&one, p->scratch, column);
    }
}

/* From the first batch through the last. */
static struct sim_access columns_of(const struct matrix *m, int64_t first, int64_t count)
{
    return (struct sim_access){
        .address = m->address + first * m->stride * sizeof(float),
        .bytes = ((m->batches - 1) * m->batch_stride + (count - 1) * m->stride + m->rows) *
                 sizeof(float)};
}

/* Two batches may lie anywhere, even in two allocations. More are taken as one range. */
static int parts_of(const struct matrix *m)
{
    return m->batches == 2 ? 2 : 1;
}

static struct matrix part_of(const struct matrix *m, int part)
{
    struct matrix own = *m;
    own.address += part * m->batch_stride * sizeof(float);
    own.batches /= parts_of(m);
    return own;
}

/* Column by column, since blocks of one larger matrix interleave without sharing anything. */
static bool parts_share_elements(const struct matrix *x, const struct matrix *y)
{
    struct sim_access all_of_y = columns_of(y, 0, y->columns);
    for (int64_t i = 0; i < x->columns; i++) {
        struct sim_access ours = columns_of(x, i, 1);
        for (int64_t j = 0; j < y->columns && sim_overlap(&ours, &all_of_y); j++) {
            struct sim_access theirs = columns_of(y, j, 1);
            if (sim_overlap(&ours, &theirs))
                return true;
        }
    }
    return false;
}

static bool share_elements(const struct matrix *x, const struct matrix *y)
{
    bool found = false;
    for (int i = 0; i < parts_of(x); i++) {
        for (int j = 0; j < parts_of(y); j++) {
            struct matrix ours = part_of(x, i), theirs = part_of(y, j);
            found |= parts_share_elements(&ours, &theirs);
        }
    }
    return found;
}

static void bind_matrix(struct sim_work *work, struct matrix *m, enum sim_mode mode)
{
    for (int part = 0; part < parts_of(m); part++) {
        struct matrix own = part_of(m, part);
        *(part == 0 ? &m->values : &m->second_values) =
            sim_use(work, m->name, own.address, columns_of(&own, 0, m->columns).bytes, mode);
    }
}

static cublasStatus_t submit_product(const struct handle *blas, struct product *p)
{
    int stream = sim_find_stream(blas->stream);
    if (stream < 0)
        return CUBLAS_STATUS_EXECUTION_FAILED;
    struct sim_work work = {.run = run_product, .computes = true};
    bind_matrix(&work, &p->c, SIM_WRITES);
    if (p->depth > 0) {
        bind_matrix(&work, &p->a, SIM_READS);
        bind_matrix(&work, &p->b, SIM_READS);
    }
    p->workspace_bytes = blas->workspace_bytes;
    if (p->workspace_bytes > 0)
        p->workspace = sim_use(&work, "the workspace", (uintptr_t)blas->workspace,
                               p->workspace_bytes, SIM_WRITES);
    if (work.has_bad_pointer) {
        sim_ruin_context(CUDA_ERROR_ILLEGAL_ADDRESS);
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    SIM_REQUIRE(p->depth == 0 || !(share_elements(&p->c, &p->a) || share_elements(&p->c, &p->b)),
                CUBLAS_STATUS_INVALID_VALUE, "C overlaps A or B");
    for (int i = 0; p->workspace && i < work.access_count - 1; i++)
        SIM_REQUIRE(!sim_overlap(&work.accesses[i], &work.accesses[work.access_count - 1]),
                    CUBLAS_STATUS_INVALID_VALUE, "%s overlaps the workspace",
                    work.accesses[i].name);
    /* The real library would go on, taking device memory that the caller has not counted. */
    if (blas->lost_workspace)
        sim_violation("cublasSetStream discarded the workspace, and none was set again");

    size_t job_bytes = sizeof *p + (p->depth + p->c.rows) * sizeof(float);
    struct product *job = sim_calloc(job_bytes);
    *job = *p;
    if (sim_submit(stream, &work, job, job_bytes))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    return CUBLAS_STATUS_SUCCESS;
}

static struct matrix stored(const char *name, const float *address, bool transposed, int rows,
                            int columns, int stride, int64_t batch_stride, int batches)
{
    return (struct matrix){
        name,   (uintptr_t)address, transposed ? columns : rows, transposed ? rows : columns,
        stride, batch_stride,       .batches = batches};
}

static cublasStatus_t multiply(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int m, int n, int k, const float *alpha,
                               const float *A, int lda, int64_t strideA, const float *B, int ldb,
                               int64_t strideB, const float *beta, float *C, int ldc,
                               int64_t strideC, int batchCount)
{
    const cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;
    const struct handle *blas = sim_find(SIM_CUBLAS_HANDLE, handle);
    if (!blas)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    SIM_REQUIRE((unsigned)transa <= CUBLAS_OP_C && (unsigned)transb <= CUBLAS_OP_C, invalid,
                "an operation is unknown");
    SIM_REQUIRE(m >= 0 && n >= 0 && k >= 0, invalid, "a size is negative: %d, %d, %d", m, n, k);
    SIM_REQUIRE(batchCount >= 0, invalid, "the number of batches is negative");
    SIM_MODELS(strideA >= 0 && strideB >= 0, CUBLAS_STATUS_NOT_SUPPORTED, "negative strides");
    SIM_REQUIRE(batchCount <= 1 || strideC >= (int64_t)(n - 1) * ldc + m, invalid,
                "the batches of C overlap");
    SIM_REQUIRE(alpha && beta && !sim_is_device_address(alpha) && !sim_is_device_address(beta),
                invalid, "alpha and beta must be on the host");
    struct product product = {
        .a = stored("A", A, transa != CUBLAS_OP_N, m, k, lda, strideA, batchCount),
        .b = stored("B", B, transb != CUBLAS_OP_N, k, n, ldb, strideB, batchCount),
        .c = stored("C", C, false, m, n, ldc, strideC, batchCount),
        .transpose_a = transa != CUBLAS_OP_N,
        .transpose_b = transb != CUBLAS_OP_N,
        .tf32 = blas->tf32,
        .depth = *alpha == 0 ? 0 : k,
        .alpha = *alpha * sim_error_factor("sgemm"),
        .beta = *beta,
    };
    const struct matrix *matrices[] = {&product.a, &product.b, &product.c};
    for (int i = 0; i < 3; i++) {
        const struct matrix *matrix = matrices[i];
        SIM_REQUIRE(matrix->stride >= 1 && matrix->stride >= matrix->rows, invalid,
                    "the leading dimension of %s is %d, for %d rows", matrix->name,
                    (int)matrix->stride, (int)matrix->rows);
        SIM_REQUIRE(matrix->address % sizeof(float) == 0, invalid, "%s is not aligned to 4 bytes",
                    matrix->name);
    }
    return m == 0 || n == 0 || batchCount == 0 ? CUBLAS_STATUS_SUCCESS
                                               : submit_product(blas, &product);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float *alpha,
                           const float *A, int lda, const float *B, int ldb, const float *beta,
                           float *C, int ldc)
{
    SIM_ENTER(&library, SIM_NEEDS_CONTEXT);
    return multiply(handle, transa, transb, m, n, k, alpha, A, lda, 0, B, ldb, 0, beta, C, ldc, 0,
                    1);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float *alpha, const float *A, int lda,
                                         long long strideA, const float *B, int ldb,
                                         long long strideB, const float *beta, float *C, int ldc,
                                         long long strideC, int batchCount)
{
    SIM_ENTER(&library, SIM_NEEDS_CONTEXT);
    return multiply(handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta,
                    C, ldc, strideC, batchCount);
}
