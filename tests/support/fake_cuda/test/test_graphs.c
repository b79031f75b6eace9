/* Capturing work and replaying it. */
#include <cublas_v2.h>

#include "engine/backend/kernels/abi.h"
#include "test/rig.h"

static void begin(void)
{
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static CUgraphExec end(void)
{
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

TEST(captured_work_runs_at_each_launch_and_not_before)
{
    cublasHandle_t blas;
    float *host = pinned_floats(2), one = 1;
    CUdeviceptr a = device_floats(NULL, 1), b = device_floats(NULL, 1), c = device_floats(&one, 1);
    OK(cublasCreate(&blas));
    OK(cublasSetStream(blas, stream));
    begin();
    OK(cuMemcpyHtoDAsync(a, host, 4, stream));
    OK(launch_fill(stream, b, 0, 1, GROUP_THREADS));
    OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, as_pointer(a), 1, as_pointer(b),
                   1, &one, as_pointer(c), 1));
    OK(cuMemcpyDtoHAsync(host + 1, c, 4, stream));
    CUgraphExec graph = end();
    assert_near(peek(c, 0), 1, 0);
    for (int launch = 1; launch <= 2; launch++) {
        host[0] = 10.0f * (float)launch;
        OK(cuGraphLaunch(graph, stream));
        assert_true(isnan(host[1]));
        OK(cuStreamSynchronize(stream));
    }
    assert_near(host[1], 31, 0);
    assert_int_equal(fake_cuda_kernel_launches(), 0);
    assert_int_equal(fake_cuda_graph_launches(), 2);
    OK(cuGraphExecDestroy(graph));
    OK(cublasDestroy(blas));
}

TEST(recurrent_passes_outlive_their_descriptors)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_LSTM, true, 4, 2, 3, 5, {4, 2}});
    begin();
    OK(rig_forward(&rig));
    OK(rig_backward_data(&rig));
    OK(rig_backward_weights(&rig));
    CUgraphExec graph = end();
    rig_close(&rig);
    assert_true(isnan(peek(rig.dx, 0)));
    OK(cuGraphLaunch(graph, stream));
    OK(cuGraphLaunch(graph, stream));
    OK(cuGraphExecDestroy(graph));
    assert_false(isnan(peek(rig.dx, 0)));
}

TEST(a_replay_is_checked_again)
{
    CUdeviceptr buffer;
    CUstream other;
    OK(cuMemAlloc(&buffer, 4));
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    begin();
    OK(cuMemsetD32Async(buffer, 0, 1, stream));
    CUgraphExec graph = end();
    OK(cuMemsetD32Async(buffer, 1, 1, other));
    assert_refused(cuGraphLaunch(graph, stream), CUDA_SUCCESS, "races");
    OK(cuStreamDestroy(other));
    OK(cuMemFree(buffer));
    assert_refused(cuGraphLaunch(graph, stream), CUDA_ERROR_ILLEGAL_ADDRESS, "freed");
    recover();
    OK(cuGraphExecDestroy(graph));
}

static void assert_invalidates(CUresult result, CUdeviceptr buffer)
{
    CUgraph graph;
    assert_refused(result, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "invalidates");
    assert_int_equal(cuMemsetD32Async(buffer, 0, 1, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_null(graph);
}

TEST(some_calls_invalidate_a_capture)
{
    CUdeviceptr buffer = device_floats(NULL, 1), other;
    begin();
    assert_invalidates(cuStreamSynchronize(stream), buffer);
    begin();
    assert_invalidates(cuMemAlloc(&other, 4), buffer);
    begin();
    assert_refused(cuMemcpyHtoDAsync(buffer, &(float){1}, 4, stream), CUDA_SUCCESS, "pageable");
    OK(cuGraphExecDestroy(end()));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    device_floats(NULL, 1);
    assert_invalidates(cuCtxSynchronize(), buffer);
}

TEST(a_wrong_graph_drops_its_last_kernel)
{
    CUdeviceptr buffer = device_floats(NULL, 2);
    set_variable("RECURD_FAKE_CUDA_WRONG", "graph");
    begin();
    OK(launch_fill(stream, buffer, 0, 1, GROUP_THREADS));
    OK(launch_fill(stream, buffer, 4, 1, GROUP_THREADS));
    CUgraphExec graph = end();
    OK(cuGraphLaunch(graph, stream));
    assert_near(peek(buffer, 0), 1, 0);
    assert_true(isnan(peek(buffer, 1)));
    OK(launch_fill(stream, buffer, 4, 1, GROUP_THREADS));
    assert_int_equal(fake_cuda_kernel_launches(), 1);
    OK(cuGraphExecDestroy(graph));
}

int run_graph_tests(void)
{
    const struct CMUnitTest graphs[] = {
        CASE(captured_work_runs_at_each_launch_and_not_before),
        CASE(recurrent_passes_outlive_their_descriptors),
        CASE(a_replay_is_checked_again),
        CASE(some_calls_invalidate_a_capture),
        CASE(a_wrong_graph_drops_its_last_kernel),
    };
    return cmocka_run_group_tests(graphs, NULL, NULL);
}
