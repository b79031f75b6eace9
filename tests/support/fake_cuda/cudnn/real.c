/* Shows each descriptor to the real cuDNN, which checks them without needing a GPU.
 *
 * That library has our soname and our symbols. Opened by its path, it is not mistaken for us;
 * opened locally, and called only through its own handle, it neither hides us nor is hidden. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "cudnn/model.h"

#define REAL_FUNCTIONS(X)                                                                          \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnCreateTensorDescriptor)                                                                 \
    X(cudnnSetTensorNdDescriptor)                                                                  \
    X(cudnnDestroyTensorDescriptor)                                                                \
    X(cudnnCreateFilterDescriptor)                                                                 \
    X(cudnnSetFilterNdDescriptor)                                                                  \
    X(cudnnDestroyFilterDescriptor)                                                                \
    X(cudnnCreateConvolutionDescriptor)                                                            \
    X(cudnnSetConvolutionNdDescriptor)                                                             \
    X(cudnnSetConvolutionGroupCount)                                                               \
    X(cudnnSetConvolutionMathType)                                                                 \
    X(cudnnDestroyConvolutionDescriptor)                                                           \
    X(cudnnCreateRNNDescriptor)                                                                    \
    X(cudnnSetRNNDescriptor_v8)                                                                    \
    X(cudnnDestroyRNNDescriptor)                                                                   \
    X(cudnnCreateRNNDataDescriptor)                                                                \
    X(cudnnSetRNNDataDescriptor)                                                                   \
    X(cudnnDestroyRNNDataDescriptor)

#define DECLARE(name) __typeof__(name) *(name);
#define RESOLVE(name) complete &= resolve(library, #name, (void *)&real.name);

static struct {
    REAL_FUNCTIONS(DECLARE)
} real;

static bool resolve(void *library, const char *name, void *function_pointer)
{
    void *symbol = dlsym(library, name);
    memcpy(function_pointer, (void *)&symbol, sizeof symbol);
    return symbol != NULL;
}

/* A library that was asked for and cannot be used is a violation: the checks must not lapse. */
static bool load(const char *path)
{
    SIM_REQUIRE(strchr(path, '/'), false, "RECURD_FAKE_CUDA_REAL_CUDNN must be a path");
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the tester names the library
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    SIM_REQUIRE(library, false, "cannot load the real cuDNN: %s", dlerror());
    bool complete = true;
    REAL_FUNCTIONS(RESOLVE)
    SIM_REQUIRE(complete && !dlsym(library, "sim_admit"), false, "%s is not the real cuDNN 9",
                path);
    return true;
}

static bool is_available(void)
{
    static bool tried, loaded;
    const char *path = getenv("RECURD_FAKE_CUDA_REAL_CUDNN");
    if (!path || !*path)
        return false;
    if (!tried) {
        tried = true;
        loaded = load(path);
    }
    return loaded;
}

static cudnnStatus_t verdict(const char *call, cudnnStatus_t status)
{
    sim.call = call; /* the real library may have called the driver meanwhile */
    if (status == CUDNN_STATUS_SUCCESS)
        return status;
    char reason[256] = "";
    real.cudnnGetLastErrorString(reason, sizeof reason);
    reason[strcspn(reason, "\n")] = '\0';
    sim_violation("the real cuDNN refuses this with status %d: %s", (int)status, reason);
    return status;
}

cudnnStatus_t dnn_real_check_tensor(cudnnDataType_t type, int rank, const int *dims,
                                    const int *strides)
{
    const char *call = sim.call;
    if (!is_available())
        return CUDNN_STATUS_SUCCESS;
    cudnnTensorDescriptor_t descriptor;
    cudnnStatus_t status = real.cudnnCreateTensorDescriptor(&descriptor);
    if (status)
        return verdict(call, status);
    status = verdict(call, real.cudnnSetTensorNdDescriptor(descriptor, type, rank, dims, strides));
    real.cudnnDestroyTensorDescriptor(descriptor);
    return status;
}

cudnnStatus_t dnn_real_check_filter(cudnnDataType_t type, cudnnTensorFormat_t format, int rank,
                                    const int *dims)
{
    const char *call = sim.call;
    if (!is_available())
        return CUDNN_STATUS_SUCCESS;
    cudnnFilterDescriptor_t descriptor;
    cudnnStatus_t status = real.cudnnCreateFilterDescriptor(&descriptor);
    if (status)
        return verdict(call, status);
    status = verdict(call, real.cudnnSetFilterNdDescriptor(descriptor, type, format, rank, dims));
    real.cudnnDestroyFilterDescriptor(descriptor);
    return status;
}

cudnnStatus_t dnn_real_check_convolution(const struct convolution_descriptor *s)
{
    const char *call = sim.call;
    if (!is_available())
        return CUDNN_STATUS_SUCCESS;
    cudnnConvolutionDescriptor_t descriptor;
    cudnnStatus_t status = real.cudnnCreateConvolutionDescriptor(&descriptor);
    if (status)
        return verdict(call, status);
    status =
        real.cudnnSetConvolutionNdDescriptor(descriptor, s->axes, s->pads, s->strides, s->dilations,
                                             CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    status = status ? status : real.cudnnSetConvolutionGroupCount(descriptor, s->groups);
    status = verdict(call, status ? status : real.cudnnSetConvolutionMathType(descriptor, s->math));
    real.cudnnDestroyConvolutionDescriptor(descriptor);
    return status;
}

/* Without its dropout descriptor: setting one needs a handle, and so a GPU. */
cudnnStatus_t dnn_real_check_rnn(const struct rnn_settings *s)
{
    const char *call = sim.call;
    if (!is_available())
        return CUDNN_STATUS_SUCCESS;
    cudnnRNNDescriptor_t descriptor;
    cudnnStatus_t status = real.cudnnCreateRNNDescriptor(&descriptor);
    if (status)
        return verdict(call, status);
    status = real.cudnnSetRNNDescriptor_v8(descriptor, s->algorithm, s->cell, s->bias, s->direction,
                                           s->input, s->type, s->precision, s->math, s->inputs,
                                           s->units, s->projection, s->layers, NULL, s->flags);
    status = verdict(call, status);
    real.cudnnDestroyRNNDescriptor(descriptor);
    return status;
}

cudnnStatus_t dnn_real_check_data(cudnnDataType_t type, cudnnRNNDataLayout_t layout, int steps,
                                  int batch, int width, const int *lengths, void *fill)
{
    const char *call = sim.call;
    if (!is_available())
        return CUDNN_STATUS_SUCCESS;
    cudnnRNNDataDescriptor_t descriptor;
    cudnnStatus_t status = real.cudnnCreateRNNDataDescriptor(&descriptor);
    if (status)
        return verdict(call, status);
    status = verdict(call, real.cudnnSetRNNDataDescriptor(descriptor, type, layout, steps, batch,
                                                          width, lengths, fill));
    real.cudnnDestroyRNNDataDescriptor(descriptor);
    return status;
}
