#include <cublas_v2.h>

#include "test/fixture.h"

static cublasHandle_t blas;
static const float one = 1, zero = 0;

static int open_blas(void **state)
{
    open_device(state);
    OK(cublasCreate(&blas));
    OK(cublasSetStream(blas, stream));
    return 0;
}

static int close_blas(void **state)
{
    recover();
    OK(cublasDestroy(blas));
    return close_device(state);
}

/* C = A B, all square and `size` wide. */
static cublasStatus_t multiply(int size, CUdeviceptr a, CUdeviceptr b, CUdeviceptr c, int stride)
{
    return cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, as_pointer(a),
                       stride, as_pointer(b), stride, &zero, as_pointer(c), stride);
}

static float square(float value)
{
    CUdeviceptr in = device_floats(&value, 1), out = device_floats(NULL, 1);
    OK(multiply(1, in, in, out, 1));
    return peek(out, 0);
}

TEST(products_are_column_major)
{
    /* [1 2 3; 4 5 6] [7 8; 9 10; 11 12] = [58 64; 139 154] */
    const float a[2][6] = {{1, 4, 2, 5, 3, 6}, {1, 2, 3, 4, 5, 6}};
    const float b[2][6] = {{7, 9, 11, 8, 10, 12}, {7, 8, 9, 10, 11, 12}};
    const float alpha = 2, beta = 3, expected[] = {119, 281, -1, 131, 311};
    for (int flags = 0; flags < 4; flags++) {
        int flip_a = flags & 1, flip_b = flags >> 1;
        float result[] = {1, 1, -1, 1, 1};
        CUdeviceptr c = device_floats(result, 5);
        OK(cublasSgemm(blas, flip_a ? CUBLAS_OP_T : CUBLAS_OP_N, flip_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                       2, 2, 3, &alpha, as_pointer(device_floats(a[flip_a], 6)), flip_a ? 3 : 2,
                       as_pointer(device_floats(b[flip_b], 6)), flip_b ? 2 : 3, &beta,
                       as_pointer(c), 3));
        download(result, c, 5);
        assert_memory_equal(result, expected, sizeof expected);
    }
}

static cublasStatus_t scale_pairs(CUdeviceptr a, CUdeviceptr b, CUdeviceptr c, int stride,
                                  int count)
{
    return cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 1, &one, as_pointer(a),
                                     2, 0, as_pointer(b), 1, 1, &zero, as_pointer(c), 2, stride,
                                     count);
}

TEST(batches_follow_their_strides)
{
    float result[] = {-1, -1, -1, -1, -1};
    CUdeviceptr a = device_floats((float[]){1, 2}, 2), b = device_floats((float[]){3, 4, 5}, 3);
    CUdeviceptr c = device_floats(result, 5);
    OK(scale_pairs(a, b, c, 3, 2));
    download(result, c, 5);
    const float expected[] = {3, 6, -1, 4, 8};
    assert_memory_equal(result, expected, sizeof expected);
    assert_refused(scale_pairs(a, b, c, 1, 2), CUBLAS_STATUS_INVALID_VALUE, "batches of C overlap");
    assert_refused(scale_pairs(a, b, c, 2, 3), CUBLAS_STATUS_EXECUTION_FAILED, "C overruns");
}

TEST(only_tf32_mode_rounds)
{
    const float nearly_one = 1 + 0x1p-12f;
    assert_near(square(nearly_one), nearly_one * nearly_one, 0);
    OK(cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH));
    assert_near(square(nearly_one), 1, 0);
}

TEST(products_can_be_made_wrong)
{
    set_variable("RECURD_FAKE_CUDA_WRONG", "sgemm");
    assert_near(square(2), 4.04, 1e-5);
}

TEST(operands_are_checked)
{
    CUdeviceptr a = device_floats(NULL, 8), c = device_floats(NULL, 4);
    assert_refused(multiply(2, a, a, c, 1), CUBLAS_STATUS_INVALID_VALUE, "leading dimension");
    assert_refused(multiply(2, a, a, a + 4, 4), CUBLAS_STATUS_INVALID_VALUE, "overlaps");
    OK(multiply(2, a, a, a + 8, 4));
    assert_refused(multiply(2, a, a, c, 3), CUBLAS_STATUS_EXECUTION_FAILED, "C overruns");
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(the_workspace_is_used_until_the_stream_is_set)
{
    const float zeros[64] = {0};
    CUdeviceptr workspace = device_floats(zeros, 64);
    assert_refused(cublasSetWorkspace(blas, as_pointer(workspace + 16), 16),
                   CUBLAS_STATUS_INVALID_VALUE, "aligned");
    OK(cublasSetWorkspace(blas, as_pointer(workspace), sizeof zeros));
    square(1);
    assert_true(isnan(peek(workspace, 63)));
    OK(cublasSetStream(blas, stream));
    assert_near(square(3), 9, 0);
    assert_violation("discarded the workspace");
}

#define BLAS_CASE(name) cmocka_unit_test_setup_teardown(name, open_blas, close_blas)

int run_cublas_tests(void)
{
    const struct CMUnitTest cublas[] = {
        BLAS_CASE(products_are_column_major),
        BLAS_CASE(batches_follow_their_strides),
        BLAS_CASE(only_tf32_mode_rounds),
        BLAS_CASE(products_can_be_made_wrong),
        BLAS_CASE(operands_are_checked),
        BLAS_CASE(the_workspace_is_used_until_the_stream_is_set),
    };
    return cmocka_run_group_tests(cublas, NULL, NULL);
}
