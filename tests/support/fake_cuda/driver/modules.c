/* Modules and launches. A function's handle is its module's, plus one, plus the kernel's index. */
#include <string.h>

#include "driver/driver.h"
#include "driver/host_kernels.h"
#include "engine/backend/kernels/cuda_abi.h"

#define TENSOR_NAME(index) "tensor " #index,
#define FATBIN_MAGIC UINT32_C(0xba55ed50)

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(module && image, CUDA_ERROR_INVALID_VALUE, "a pointer is null");
    uint32_t magic;
    memcpy(&magic, image, sizeof magic);
    SIM_REQUIRE(magic == FATBIN_MAGIC, CUDA_ERROR_INVALID_IMAGE, "the image is not a fatbin");
    *module =
        sim_handle(sim_create(SIM_MODULE, sizeof(struct sim_object), 1 + host_kernel_count()));
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    struct sim_object *module = sim_find(SIM_MODULE, hmod);
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    sim_destroy(module);
    return admission;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(hfunc && name, CUDA_ERROR_INVALID_VALUE, "a pointer is null");
    const struct sim_object *module = sim_find(SIM_MODULE, hmod);
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    for (int kernel = 0; kernel < host_kernel_count(); kernel++) {
        if (strcmp(name, host_kernel_name(kernel)) == 0) {
            *hfunc = (CUfunction)(uintptr_t)(module->address + 1 + kernel);
            return CUDA_SUCCESS;
        }
    }
    sim_violation("there is no kernel \"%s\"", name);
    return CUDA_ERROR_NOT_FOUND;
}

/* A group may have 96 KiB of shared memory from Volta on, but on Turing only 64. */
static bool has_large_groups(void)
{
    return sim.open_gpu->major >= 8 || (sim.open_gpu->major == 7 && sim.open_gpu->minor < 5);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_MODELS(attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value == OVERFLOW_BYTES,
               CUDA_ERROR_NOT_SUPPORTED, "this attribute or value");
    SIM_REQUIRE(has_large_groups(), CUDA_ERROR_INVALID_VALUE,
                "the GPU has too little shared memory");
    sim.function_with_shared_memory = hfunc;
    return CUDA_SUCCESS;
}

/* The tensors of recurd_assign are its flag, and then pairs of a destination and a source. */
static void trace_uploads(const struct launch *launch)
{
    bool copies = strcmp(host_kernel_name(launch->kernel), "recurd_assign") == 0;
    for (int from = 2; copies && from < KERNEL_TENSORS; from += 2)
        if (sim_find_spanning(SIM_PINNED_MEMORY, (uintptr_t)launch->buffers[from]))
            sim_trace("upload", (size_t)launch->args.table.list.counts[from - 1] * sizeof(float));
}

static void run_launch(void *job)
{
    const struct launch *launch = job;
    trace_uploads(launch);
    if (strstr(host_kernel_name(launch->kernel), "persistent"))
        *(float *)(launch->buffers[0] + launch->args.offsets[0]) *= sim_error_factor("persistent");
    if (host_kernel_run(launch))
        return;
    sim_violation("the kernel went outside its allocations");
    sim_ruin_context(CUDA_ERROR_ILLEGAL_ADDRESS);
}

/* With unified addressing a kernel reaches pinned memory by the host's own pointer. */
static CUresult bind_pinned(struct launch *launch, struct sim_work *work, int index,
                            CUdeviceptr buffer)
{
    CUdeviceptr address = buffer + launch->args.offsets[index];
    SIM_REQUIRE(sim_find_spanning(SIM_PINNED_MEMORY, buffer) ==
                    sim_find_spanning(SIM_PINNED_MEMORY, address),
                CUDA_ERROR_ILLEGAL_ADDRESS, "the offset of tensor %d leaves its buffer", index);
    SIM_REQUIRE(address % sizeof(float) == 0, CUDA_ERROR_MISALIGNED_ADDRESS,
                "tensor %d is not aligned to 4 bytes", index);
    work->accesses[work->access_count++] =
        (struct sim_access){"the pinned memory", address, sizeof(float), SIM_TOUCHES};
    launch->buffers[index] = (char *)(uintptr_t)buffer;
    return CUDA_SUCCESS;
}

/* A launch does not say how long its tensors are, so only the first element is checked here. */
static CUresult bind_tensor(struct launch *launch, struct sim_work *work, int index,
                            CUdeviceptr buffer)
{
    static const char *const names[] = {KERNEL_BUFFERS(TENSOR_NAME)};
    CUdeviceptr address = buffer + launch->args.offsets[index];
    if (sim_find_spanning(SIM_PINNED_MEMORY, buffer))
        return bind_pinned(launch, work, index, buffer);
    char *bytes = sim_use(work, names[index], address, sizeof(float), SIM_TOUCHES);
    if (!bytes)
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    SIM_REQUIRE(sim_find_memory(buffer) == sim_find_memory(address), CUDA_ERROR_ILLEGAL_ADDRESS,
                "the offset of %s leaves its buffer", names[index]);
    SIM_REQUIRE(address % sizeof(float) == 0, CUDA_ERROR_MISALIGNED_ADDRESS,
                "%s is not aligned to 4 bytes", names[index]);
    launch->buffers[index] = bytes - launch->args.offsets[index];
    return CUDA_SUCCESS;
}

static CUresult submit_launch(int stream, uint64_t module, struct launch launch, void **parameters)
{
    for (int i = 0; i <= KERNEL_TENSORS; i++)
        SIM_REQUIRE(parameters && parameters[i] && !sim_is_device_address(parameters[i]),
                    CUDA_ERROR_INVALID_VALUE, "parameter %d is not given by a host pointer", i);
    struct sim_work work = {.run = run_launch, .module = module, .computes = true};
    memcpy(&launch.args, parameters[0], sizeof launch.args);
    for (int i = 0; i < KERNEL_TENSORS; i++) {
        CUdeviceptr buffer;
        memcpy(&buffer, parameters[1 + i], sizeof buffer);
        CUresult error = buffer ? bind_tensor(&launch, &work, i, buffer) : CUDA_SUCCESS;
        if (error) {
            sim_ruin_context(error);
            return error;
        }
    }
    sim.kernel_launches += !sim_is_capturing(stream);
    if (!sim_is_capturing(stream))
        sim_trace("kernel", 1);
    sim.kernels_used[launch.kernel] = true;
    void *job = memcpy(sim_calloc(sizeof launch), &launch, sizeof launch);
    return sim_submit(stream, &work, job, sizeof launch);
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                        unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    sim_block_if_asked();
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    const struct sim_object *module = sim_find_spanning(SIM_MODULE, (uintptr_t)f);
    SIM_REQUIRE(module && (uintptr_t)f != module->address, CUDA_ERROR_INVALID_HANDLE,
                "%p is not a function of a loaded module", (void *)f);
    struct launch launch = {.kernel = (int)((uintptr_t)f - module->address - 1),
                            .groups = gridDimX};
    sim.call = host_kernel_name(launch.kernel);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_REQUIRE(gridDimX >= 1 && gridDimX <= INT32_MAX && gridDimY == 1 && gridDimZ == 1,
                CUDA_ERROR_INVALID_VALUE, "the grid is %u x %u x %u, not a row of groups", gridDimX,
                gridDimY, gridDimZ);
    unsigned threads = host_kernel_threads(launch.kernel);
    SIM_REQUIRE(blockDimX == threads && blockDimY == 1 && blockDimZ == 1, CUDA_ERROR_INVALID_VALUE,
                "the block is %u x %u x %u, not %u x 1 x 1", blockDimX, blockDimY, blockDimZ,
                threads);
    bool overflows = strcmp(sim.call, "recurd_persistent_LSTM_128") == 0 && has_large_groups();
    SIM_REQUIRE(sharedMemBytes == (overflows ? OVERFLOW_BYTES : 0), CUDA_ERROR_INVALID_VALUE,
                "the kernel was not compiled for %u bytes of dynamic shared memory",
                sharedMemBytes);
    SIM_REQUIRE(sharedMemBytes == 0 || sim.function_with_shared_memory == f,
                CUDA_ERROR_INVALID_VALUE,
                "more than 48 KiB of shared memory must first be allowed");
    SIM_MODELS(!extra, CUDA_ERROR_NOT_SUPPORTED, "parameters passed in `extra`");
    return submit_launch(stream, module->address, launch, kernelParams);
}
