/* Other machines, described through the environment. */
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cublas_v2.h>
#include <cudnn.h>
#include <nvml.h>

#include "test/fixture.h"

/* Gives the path of a new file, which `variable` then names. */
static const char *name_file(const char *variable, const char *contents)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/fake_cuda-XXXXXX", P_tmpdir);
    int file = mkstemp(path);
    if (file < 0)
        abort();
    assert_int_equal(write(file, contents, strlen(contents)), strlen(contents));
    close(file);
    OK(setenv(variable, path, 1));
    return path;
}

TEST(versions_can_be_chosen)
{
    int version;
    cudnnRNNDescriptor_t rnn;
    set_variable("RECURD_FAKE_CUDA_DRIVER", "11040");
    set_variable("RECURD_FAKE_CUDA_CUDNN", "91100");
    set_variable("RECURD_FAKE_CUDA_CUDNN_CUDA", "13000");
    set_variable("RECURD_FAKE_CUDA_NO_SUBLIBRARY", "1");
    OK(cuDriverGetVersion(&version));
    assert_int_equal(version, 11040);
    assert_int_equal(cudnnGetVersion(), 91100);
    assert_int_equal(cudnnGetCudartVersion(), 13000);
    assert_int_equal(cudnnCreateRNNDescriptor(&rnn), 3009);
}

TEST(gpus_are_listed_and_can_be_hidden)
{
    int count, major;
    size_t bytes;
    char bus_id[16];
    set_variable("RECURD_FAKE_CUDA_GPUS", "8.0,6.1:2147483648");
    OK(cuDeviceGetCount(&count));
    assert_int_equal(count, 2);
    set_variable("CUDA_VISIBLE_DEVICES", "1,7,0");
    OK(cuDeviceGetCount(&count));
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    OK(cuDeviceTotalMem(&bytes, 0));
    OK(cuDeviceGetPCIBusId(bus_id, sizeof bus_id, 0));
    assert_true(count == 1 && major == 6 && bytes == 2147483648);
    assert_string_equal(bus_id, "0000:02:00.0");
    set_variable("CUDA_VISIBLE_DEVICES", "");
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    unsetenv("CUDA_VISIBLE_DEVICES");
    set_variable("RECURD_FAKE_CUDA_GPUS", "");
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
}

TEST(another_process_can_fill_the_gpu)
{
    CUdeviceptr buffer;
    CUcontext opened;
    cublasHandle_t blas;
    cudnnHandle_t dnn;
    const char *path = name_file("RECURD_FAKE_CUDA_OCCUPIED", "4294967000\n");
    assert_int_equal(cuMemAlloc(&buffer, 297), CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(cublasCreate(&blas), CUBLAS_STATUS_ALLOC_FAILED);
    assert_int_equal(cudnnCreate(&dnn), CUDNN_STATUS_INTERNAL_ERROR);
    close_device(state);
    OK(setenv("RECURD_FAKE_CUDA_OCCUPIED", path, 1));
    assert_int_equal(cuDevicePrimaryCtxRetain(&opened, 0), CUDA_ERROR_OUT_OF_MEMORY);
    OK(unlink(path));
    open_device(state);
}

TEST(nvml_names_the_other_process)
{
    nvmlDevice_t gpu;
    nvmlProcessInfo_v2_t process;
    unsigned count = 0;
    assert_refused(nvmlShutdown(), NVML_ERROR_UNINITIALIZED, "nvmlInit");
    OK(nvmlInit_v2());
    assert_int_equal(nvmlDeviceGetHandleByPciBusId_v2("2:0.0", &gpu), NVML_ERROR_NOT_FOUND);
    OK(nvmlDeviceGetHandleByPciBusId_v2("0000:01:00.0", &gpu));
    OK(nvmlDeviceGetComputeRunningProcesses_v2(gpu, &count, NULL));
    const char *path = name_file("RECURD_FAKE_CUDA_OCCUPIED", "1000");
    assert_int_equal(nvmlDeviceGetComputeRunningProcesses_v2(gpu, &count, NULL),
                     NVML_ERROR_INSUFFICIENT_SIZE);
    OK(nvmlDeviceGetComputeRunningProcesses_v2(gpu, &count, &process));
    assert_true(count == 1 && process.pid == 4242 && process.usedGpuMemory == 1000);
    OK(unlink(path));
    OK(nvmlShutdown());
}

TEST(a_fault_can_arrive_in_a_file)
{
    CUevent event;
    OK(cuEventCreate(&event, 0));
    const char *path = name_file("RECURD_FAKE_CUDA_FAULT_FILE", "cuCtxSynchronize:2:999\n");
    OK(cuCtxSynchronize());
    OK(cuEventRecord(event, stream));
    assert_int_equal(access(path, F_OK), -1);
    OK(cuCtxSynchronize());
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
    OK(cuEventDestroy(event));
}

TEST(a_call_can_hang)
{
    int status;
    set_variable("RECURD_FAKE_CUDA_FAULT", "cuCtxSynchronize:1:hang");
    pid_t child = fork();
    if (child == 0) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
        _exit(cuCtxSynchronize());
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM);
}

int run_setup_tests(void)
{
    const struct CMUnitTest setups[] = {
        CASE(versions_can_be_chosen),           CASE(gpus_are_listed_and_can_be_hidden),
        CASE(another_process_can_fill_the_gpu), CASE(nvml_names_the_other_process),
        CASE(a_fault_can_arrive_in_a_file),     CASE(a_call_can_hang),
    };
    return cmocka_run_group_tests(setups, NULL, NULL);
}
