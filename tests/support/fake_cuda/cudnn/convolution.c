/* The three passes of a convolution, and the sizes of their workspaces. */
#include <string.h>

#include "cudnn/model.h"

#define ALIGNMENT 16

/* Also which tensor the pass writes. */
enum pass {
    BACKWARD_DATA,
    BACKWARD_FILTER,
    FORWARD,
    TENSORS,
};

enum {
    X = BACKWARD_DATA,
    W = BACKWARD_FILTER,
    Y = FORWARD
};

struct arguments {
    enum pass pass;
    int algorithm;
    cudnnHandle_t handle;
    cudnnTensorDescriptor_t x;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t convolution;
    cudnnTensorDescriptor_t y;
};

struct convolution_job {
    enum pass pass;
    int stream;
    struct convolution_descriptor settings;
    int dims[TENSORS][CUDNN_DIM_MAX];
    size_t floats[TENSORS], workspace_bytes;
    float *tensors[TENSORS], *workspace;
    float alpha, beta;
};

static bool has_channels_last(const struct tensor_descriptor *tensor)
{
    long stride = tensor->dims[1];
    for (int axis = tensor->rank - 1; axis >= 2; stride *= tensor->dims[axis--])
        if (tensor->strides[axis] != stride)
            return false;
    return tensor->strides[1] == 1 && tensor->strides[0] == stride;
}

static cudnnStatus_t check_algorithm(const struct arguments *given, int axes)
{
    int algorithm = given->algorithm;
    if (given->pass == FORWARD) {
        DNN_MODELS(algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, "algorithm %d",
                   algorithm);
        return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM && axes == 3
                   ? CUDNN_STATUS_NOT_SUPPORTED
                   : CUDNN_STATUS_SUCCESS;
    }
    SIM_REQUIRE(algorithm != 0 && !(given->pass == BACKWARD_FILTER &&
                                    algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3),
                CUDNN_STATUS_NOT_SUPPORTED, "algorithm %d is not deterministic", algorithm);
    DNN_MODELS(algorithm == 1, "algorithm %d", algorithm);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_descriptors(const struct arguments *given, struct convolution_job *job)
{
    const struct handle *handle = sim_find(SIM_CUDNN_HANDLE, given->handle);
    const struct tensor_descriptor *x = dnn_find_tensor(given->x), *y = dnn_find_tensor(given->y);
    const struct filter_descriptor *w = sim_find(SIM_FILTER_DESCRIPTOR, given->w);
    const struct convolution_descriptor *c =
        sim_find(SIM_CONVOLUTION_DESCRIPTOR, given->convolution);
    if (!handle || !x || !y || !w || !c)
        return CUDNN_STATUS_BAD_PARAM;
    int rank = c->axes + 2;
    DNN_REQUIRE(c->axes && x->rank == rank && y->rank == rank && w->rank == rank,
                "the descriptors' ranks disagree, or one has not been set");
    DNN_REQUIRE(x->dims[0] == y->dims[0], "x and y have different batches");
    DNN_REQUIRE(x->dims[1] == w->dims[1] * c->groups && y->dims[1] == w->dims[0] &&
                    w->dims[0] % c->groups == 0,
                "the channels, filters and groups disagree");
    for (int i = 0; i < c->axes; i++) {
        long room = x->dims[2 + i] + 2L * c->pads[i] - (w->dims[2 + i] - 1L) * c->dilations[i] - 1;
        DNN_REQUIRE(room >= 0 && y->dims[2 + i] == room / c->strides[i] + 1,
                    "axis %d of y has the wrong size", 2 + i);
    }
    DNN_MODELS(x->type == CUDNN_DATA_FLOAT && y->type == CUDNN_DATA_FLOAT && has_channels_last(x) &&
                   has_channels_last(y) && w->format == CUDNN_TENSOR_NHWC,
               "anything but packed floats with the channels last");
    *job = (struct convolution_job){given->pass, sim_find_stream(handle->stream), *c,
                                    .floats = {1, 1, 1}};
    memcpy(job->dims[X], x->dims, sizeof x->dims);
    memcpy(job->dims[W], w->dims, sizeof w->dims);
    memcpy(job->dims[Y], y->dims, sizeof y->dims);
    for (int tensor = 0; tensor < TENSORS; tensor++)
        for (int axis = 0; axis < rank; axis++)
            job->floats[tensor] *= (size_t)job->dims[tensor][axis];
    /* Each pass has a size of its own, and the first forward algorithm needs none. */
    job->workspace_bytes = given->algorithm == 0 ? 0 : job->floats[given->pass] + 100;
    return job->stream < 0 ? CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH
                           : check_algorithm(given, c->axes);
}

/* Counted through the batch; -1 for padding. */
static long position_under(const struct convolution_job *job, long window, long tap)
{
    const struct convolution_descriptor *c = &job->settings;
    long position = 0, stride = 1;
    for (int i = c->axes - 1; i >= 0; i--) {
        long at = window % job->dims[Y][2 + i] * c->strides[i] - c->pads[i] +
                  tap % job->dims[W][2 + i] * c->dilations[i];
        if (at < 0 || at >= job->dims[X][2 + i])
            return -1;
        position += at * stride;
        stride *= job->dims[X][2 + i];
        window /= job->dims[Y][2 + i];
        tap /= job->dims[W][2 + i];
    }
    return position + window * stride;
}

static void run(void *queued)
{
    const struct convolution_job *job = queued;
    float *out = job->tensors[job->pass];
    for (size_t i = 0; i < job->floats[job->pass]; i++)
        out[i] = job->beta == 0 ? 0 : job->beta * out[i];
    long filters = job->dims[W][0], width = job->dims[W][1];
    long taps = (long)job->floats[W] / filters / width, windows = (long)job->floats[Y] / filters;
    bool tf32 = job->settings.math != CUDNN_FMA_MATH;
    for (long i = 0; i < windows * taps; i++) {
        long position = position_under(job, i / taps, i % taps);
        for (long filter = 0; position >= 0 && filter < filters; filter++) {
            long group = filter / (filters / job->settings.groups);
            float *x = job->tensors[X] + position * job->dims[X][1] + group * width;
            float *w = job->tensors[W] + (filter * taps + i % taps) * width;
            float *y = job->tensors[Y] + i / taps * filters + filter;
            if (job->pass == FORWARD)
                *y += job->alpha * sim_dot(x, w, (size_t)width, tf32);
            else
                sim_add_scaled(job->pass == BACKWARD_DATA ? x : w, job->alpha * *y,
                               job->pass == BACKWARD_DATA ? w : x, (size_t)width, tf32);
        }
    }
    if (job->workspace)
        sim_poison(job->workspace, job->workspace_bytes);
}

static cudnnStatus_t queue_pass(struct arguments given, const void *const tensors[TENSORS],
                                const float *alpha, const float *beta, const void *workspace,
                                size_t workspace_bytes)
{
    static const char *const names[] = {"x", "w", "y", "the workspace"};
    struct convolution_job job;
    cudnnStatus_t status = read_descriptors(&given, &job);
    if (status)
        return status;
    DNN_REQUIRE(dnn_is_on_host(alpha) && dnn_is_on_host(beta), "alpha and beta are the host's");
    DNN_REQUIRE(workspace_bytes >= job.workspace_bytes, "the workspace is too small");
    job.alpha = *alpha * sim_error_factor("convolution");
    job.beta = *beta;
    job.workspace_bytes = workspace_bytes;
    struct sim_work work = {.run = run, .computes = true};
    for (int i = 0; i < TENSORS + (workspace_bytes > 0); i++) {
        uintptr_t address = (uintptr_t)(i < TENSORS ? tensors[i] : workspace);
        DNN_REQUIRE(address, "%s is null", names[i]);
        SIM_REQUIRE(address % ALIGNMENT == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
                    "%s is not aligned to %d bytes", names[i], ALIGNMENT);
        float **bound = i < TENSORS ? &job.tensors[i] : &job.workspace;
        *bound = sim_use(&work, names[i], address,
                         i < TENSORS ? job.floats[i] * sizeof(float) : workspace_bytes,
                         i == (int)job.pass || i == TENSORS ? SIM_WRITES : SIM_READS);
        if (!*bound)
            return sim_ruin_context(CUDA_ERROR_ILLEGAL_ADDRESS), CUDNN_STATUS_EXECUTION_FAILED;
    }
    cudnnStatus_t overlap = dnn_check_overlap(&work);
    if (overlap)
        return overlap;
    void *queued = memcpy(sim_calloc(sizeof job), &job, sizeof job);
    return sim_submit(job.stream, &work, queued, sizeof job) ? CUDNN_STATUS_EXECUTION_FAILED
                                                             : CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t size_workspace(struct arguments given, size_t *bytes)
{
    struct convolution_job job;
    DNN_REQUIRE(bytes, "the result pointer is null");
    cudnnStatus_t status = read_descriptors(&given, &job);
    if (!status)
        *bytes = job.workspace_bytes;
    return status;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnFilterDescriptor_t wDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t yDesc,
    cudnnConvolutionFwdAlgo_t algo, size_t *sizeInBytes)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    return size_workspace(
        (struct arguments){FORWARD, (int)algo, handle, xDesc, wDesc, convDesc, yDesc}, sizeInBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t xDesc, const void *x,
                                      cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc,
                                      cudnnConvolutionFwdAlgo_t algo, void *workSpace,
                                      size_t workSpaceSizeInBytes, const void *beta,
                                      cudnnTensorDescriptor_t yDesc, void *y)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    return queue_pass((struct arguments){FORWARD, (int)algo, handle, xDesc, wDesc, convDesc, yDesc},
                      (const void *[]){x, w, y}, alpha, beta, workSpace, workSpaceSizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc,
    cudnnConvolutionBwdDataAlgo_t algo, size_t *sizeInBytes)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    return size_workspace(
        (struct arguments){BACKWARD_DATA, (int)algo, handle, dxDesc, wDesc, convDesc, dyDesc},
        sizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t wDesc, const void *w,
                                           cudnnTensorDescriptor_t dyDesc, const void *dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void *workSpace,
                                           size_t workSpaceSizeInBytes, const void *beta,
                                           cudnnTensorDescriptor_t dxDesc, void *dx)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    return queue_pass(
        (struct arguments){BACKWARD_DATA, (int)algo, handle, dxDesc, wDesc, convDesc, dyDesc},
        (const void *[]){dx, w, dy}, alpha, beta, workSpace, workSpaceSizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, size_t *sizeInBytes)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    return size_workspace(
        (struct arguments){BACKWARD_FILTER, (int)algo, handle, xDesc, gradDesc, convDesc, dyDesc},
        sizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha,
                                             cudnnTensorDescriptor_t xDesc, const void *x,
                                             cudnnTensorDescriptor_t dyDesc, const void *dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void *workSpace,
                                             size_t workSpaceSizeInBytes, const void *beta,
                                             cudnnFilterDescriptor_t dwDesc, void *dw)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    return queue_pass(
        (struct arguments){BACKWARD_FILTER, (int)algo, handle, xDesc, dwDesc, convDesc, dyDesc},
        (const void *[]){x, dw, dy}, alpha, beta, workSpace, workSpaceSizeInBytes);
}
