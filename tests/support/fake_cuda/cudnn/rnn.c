/* The three RNN calls: each checks what can be known without running, and queues its pass. */
#include <stdio.h>
#include <string.h>

#include "cudnn/model.h"

#define SPACE_ALIGNMENT 16

/* The arguments that all three take. */
struct arguments {
    cudnnHandle_t handle;
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t h, c;
    bool takes_cell_state, training;
    const int32_t *device_lengths;
    size_t weight_bytes, workspace_bytes, reserve_bytes;
    void *workspace, *reserve;
};

/* A call being checked. Once `status` is set, binding more buffers does nothing. */
struct call {
    cudnnStatus_t status;
    int stream;
    const int *lengths;
    size_t x_bytes, y_bytes, state_bytes;
    struct sim_work work;
    struct rnn_job *job;
};

static cudnnStatus_t check_sequences(const struct rnn_descriptor *rnn,
                                     const struct data_descriptor *x,
                                     const struct data_descriptor *y)
{
    DNN_REQUIRE(rnn->padded_io, "an unpacked layout needs CUDNN_RNN_PADDED_IO_ENABLED");
    DNN_REQUIRE((size_t)x->width == rnn->network.inputs, "x is %d wide, for %zu inputs", x->width,
                rnn->network.inputs);
    DNN_REQUIRE((size_t)y->width == rnn->network.units, "y is %d wide, for %zu units", y->width,
                rnn->network.units);
    DNN_REQUIRE(x->batch_major == y->batch_major, "x and y differ in layout");
    DNN_REQUIRE(x->steps == y->steps && x->batch == y->batch,
                "x has %d steps of %d rows, and y %d of %d", x->steps, x->batch, y->steps,
                y->batch);
    for (int row = 0; row < x->batch; row++) {
        DNN_REQUIRE(x->lengths[row] == y->lengths[row], "x and y differ in the length of row %d",
                    row);
        DNN_MODELS(x->lengths[row] > 0, "rows of length 0");
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_state(const char *name, cudnnTensorDescriptor_t handle, int layers,
                                 const struct data_descriptor *y)
{
    const struct tensor_descriptor *state = dnn_find_tensor(handle);
    if (!state)
        return CUDNN_STATUS_BAD_PARAM;
    const int *dims = state->dims, *strides = state->strides;
    DNN_REQUIRE(state->type == CUDNN_DATA_FLOAT, "%s differs from the network in type", name);
    DNN_REQUIRE(state->rank == 3 && dims[0] == layers && dims[1] == y->batch && dims[2] == y->width,
                "%s must have dimensions {%d, %d, %d}", name, layers, y->batch, y->width);
    DNN_REQUIRE(strides[0] == (int64_t)dims[1] * dims[2] && strides[1] == dims[2] &&
                    strides[2] == 1,
                "%s must be fully packed", name);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_sizes(const struct arguments *given, const struct rnn_job *job)
{
    DNN_REQUIRE(given->weight_bytes >= job->map.bytes,
                "the weight space has %zu bytes and needs %zu", given->weight_bytes,
                job->map.bytes);
    DNN_REQUIRE(given->workspace_bytes >= job->workspace_bytes,
                "the workspace has %zu bytes and needs %zu", given->workspace_bytes,
                job->workspace_bytes);
    DNN_REQUIRE(given->reserve_bytes >= job->reserve_bytes,
                "the reserve space has %zu bytes and needs %zu", given->reserve_bytes,
                job->reserve_bytes);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_descriptors(struct call *call, const struct arguments *given)
{
    const struct handle *dnn = sim_find(SIM_CUDNN_HANDLE, given->handle);
    const struct rnn_descriptor *rnn = dnn ? dnn_find_rnn(given->rnn) : NULL;
    const struct data_descriptor *x = rnn ? dnn_find_data(given->x) : NULL;
    const struct data_descriptor *y = x ? dnn_find_data(given->y) : NULL;
    if (!y)
        return CUDNN_STATUS_BAD_PARAM;
    const struct network *network = &rnn->network;
    bool lstm = network->cell == CUDNN_LSTM;
    cudnnStatus_t status = check_sequences(rnn, x, y);
    if (!status)
        status = check_state("hDesc", given->h, (int)network->layers, y);
    if (!status && given->takes_cell_state && (lstm || given->c))
        status = check_state("cDesc", given->c, (int)network->layers, y);
    if (status)
        return status;
    call->stream = sim_find_stream(dnn->stream);
    if (call->stream < 0)
        return CUDNN_STATUS_EXECUTION_FAILED;

    *call->job = (struct rnn_job){
        .network = *network,
        .map = dnn_map_weights(network, 0),
        .steps = x->steps,
        .batch = x->batch,
        .batch_major = x->batch_major,
        .has_fill = y->has_fill,
        .fill = y->fill,
        .error_factor = sim_error_factor(lstm ? "lstm" : "gru"),
        .workspace_bytes = dnn_workspace_bytes(network, x, given->training),
        .reserve_bytes = given->training ? dnn_reserve_bytes(network, x) : 0,
    };
    call->lengths = x->lengths;
    call->state_bytes = network->layers * x->batch * network->units * sizeof(float);
    call->x_bytes = x->batch * network->inputs * sizeof(float) * x->steps;
    call->y_bytes = x->batch * network->units * sizeof(float) * x->steps;
    return check_sizes(given, call->job);
}

static cudnnStatus_t check_pointer(const char *name, const void *pointer, size_t alignment)
{
    DNN_REQUIRE(pointer, "%s is null", name);
    DNN_REQUIRE((uintptr_t)pointer % alignment == 0, "%s is not aligned to %zu bytes", name,
                alignment);
    return CUDNN_STATUS_SUCCESS;
}

static float *bind_aligned(struct call *call, const char *name, const void *pointer, size_t bytes,
                           enum sim_mode mode, size_t alignment)
{
    if (!call->status)
        call->status = check_pointer(name, pointer, alignment);
    if (call->status)
        return NULL;
    float *values = sim_use(&call->work, name, (uintptr_t)pointer, bytes, mode);
    if (!values) {
        sim_ruin_context(CUDA_ERROR_ILLEGAL_ADDRESS);
        call->status = CUDNN_STATUS_EXECUTION_FAILED;
    }
    return values;
}

static float *bind_tensor(struct call *call, const char *name, const void *pointer, size_t bytes,
                          enum sim_mode mode)
{
    return bind_aligned(call, name, pointer, bytes, mode, sizeof(float));
}

static float *bind_space(struct call *call, const char *name, const void *pointer, size_t bytes,
                         enum sim_mode mode)
{
    return bind_aligned(call, name, pointer, bytes, mode, SPACE_ALIGNMENT);
}

static float *bind_state(struct call *call, const char *name, const void *pointer,
                         enum sim_mode mode)
{
    return pointer ? bind_tensor(call, name, pointer, call->state_bytes, mode) : NULL;
}

/* A GRU ignores these. */
static float *bind_cell_state(struct call *call, const char *name, const void *pointer,
                              enum sim_mode mode)
{
    return call->job->network.cell == CUDNN_LSTM ? bind_state(call, name, pointer, mode) : NULL;
}

static struct call begin(struct rnn_job *job, void (*run)(void *), const struct arguments *given)
{
    struct call call = {.job = job, .work = {.run = run, .computes = true}};
    call.status = read_descriptors(&call, given);
    /* Whatever it is told it has, the library may use. */
    job->workspace_bytes = given->workspace_bytes;
    job->workspace =
        bind_space(&call, "the workspace", given->workspace, given->workspace_bytes, SIM_WRITES);
    if (given->training)
        job->reserve = bind_space(&call, "the reserve space", given->reserve, given->reserve_bytes,
                                  SIM_WRITES);
    if (job->reserve)
        job->records = job->reserve + sizeof(struct reserve_header) / sizeof(float);
    if (given->device_lengths)
        job->device_lengths = bind_tensor(&call, "devSeqLengths", given->device_lengths,
                                          job->batch * sizeof(int32_t), SIM_READS);
    return call;
}

static cudnnStatus_t submit(struct call *call)
{
    if (call->status)
        return call->status;
    cudnnStatus_t overlap = dnn_check_overlap(&call->work);
    if (overlap)
        return overlap;
    size_t lengths_bytes = call->job->batch * sizeof *call->lengths;
    struct rnn_job *job = sim_calloc(sizeof *job + lengths_bytes);
    *job = *call->job;
    memcpy(job->lengths, call->lengths, lengths_bytes);
    if (sim_submit(call->stream, &call->work, job, sizeof *job + lengths_bytes))
        return CUDNN_STATUS_EXECUTION_FAILED;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                              cudnnForwardMode_t fwdMode, const int32_t devSeqLengths[],
                              cudnnRNNDataDescriptor_t xDesc, const void *x,
                              cudnnRNNDataDescriptor_t yDesc, void *y,
                              cudnnTensorDescriptor_t hDesc, const void *hx, void *hy,
                              cudnnTensorDescriptor_t cDesc, const void *cx, void *cy,
                              size_t weightSpaceSize, const void *weightSpace, size_t workSpaceSize,
                              void *workSpace, size_t reserveSpaceSize, void *reserveSpace)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    bool training = fwdMode == CUDNN_FWD_MODE_TRAINING;
    DNN_REQUIRE(training || fwdMode == CUDNN_FWD_MODE_INFERENCE, "the mode is unknown");
    const struct arguments given = {.handle = handle,
                                    .rnn = rnnDesc,
                                    .x = xDesc,
                                    .y = yDesc,
                                    .h = hDesc,
                                    .c = cDesc,
                                    .takes_cell_state = true,
                                    .training = training,
                                    .device_lengths = devSeqLengths,
                                    .weight_bytes = weightSpaceSize,
                                    .workspace_bytes = workSpaceSize,
                                    .reserve_bytes = reserveSpaceSize,
                                    .workspace = workSpace,
                                    .reserve = reserveSpace};
    struct rnn_job job = {0};
    struct call call = begin(&job, dnn_run_forward, &given);
    job.weights = bind_space(&call, "the weight space", weightSpace, weightSpaceSize, SIM_READS);
    job.x = bind_tensor(&call, "x", x, call.x_bytes, SIM_READS);
    job.y = bind_tensor(&call, "y", y, call.y_bytes, SIM_WRITES);
    job.hx = bind_state(&call, "hx", hx, SIM_READS);
    job.hy = bind_state(&call, "hy", hy, SIM_WRITES);
    job.cx = bind_cell_state(&call, "cx", cx, SIM_READS);
    job.cy = bind_cell_state(&call, "cy", cy, SIM_WRITES);
    return submit(&call);
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      const int32_t devSeqLengths[], cudnnRNNDataDescriptor_t yDesc,
                                      const void *y, const void *dy, cudnnRNNDataDescriptor_t xDesc,
                                      void *dx, cudnnTensorDescriptor_t hDesc, const void *hx,
                                      const void *dhy, void *dhx, cudnnTensorDescriptor_t cDesc,
                                      const void *cx, const void *dcy, void *dcx,
                                      size_t weightSpaceSize, const void *weightSpace,
                                      size_t workSpaceSize, void *workSpace,
                                      size_t reserveSpaceSize, void *reserveSpace)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    const struct arguments given = {.handle = handle,
                                    .rnn = rnnDesc,
                                    .x = xDesc,
                                    .y = yDesc,
                                    .h = hDesc,
                                    .c = cDesc,
                                    .takes_cell_state = true,
                                    .training = true,
                                    .device_lengths = devSeqLengths,
                                    .weight_bytes = weightSpaceSize,
                                    .workspace_bytes = workSpaceSize,
                                    .reserve_bytes = reserveSpaceSize,
                                    .workspace = workSpace,
                                    .reserve = reserveSpace};
    struct rnn_job job = {0};
    struct call call = begin(&job, dnn_run_backward_data, &given);
    job.weights = bind_space(&call, "the weight space", weightSpace, weightSpaceSize, SIM_READS);
    job.y = bind_tensor(&call, "y", y, call.y_bytes, SIM_READS);
    job.dy = bind_tensor(&call, "dy", dy, call.y_bytes, SIM_READS);
    job.dx = bind_tensor(&call, "dx", dx, call.x_bytes, SIM_WRITES);
    job.hx = bind_state(&call, "hx", hx, SIM_READS);
    job.dhy = bind_state(&call, "dhy", dhy, SIM_READS);
    job.dhx = bind_state(&call, "dhx", dhx, SIM_WRITES);
    job.cx = bind_cell_state(&call, "cx", cx, SIM_READS);
    job.dcy = bind_cell_state(&call, "dcy", dcy, SIM_READS);
    job.dcx = bind_cell_state(&call, "dcx", dcx, SIM_WRITES);
    return submit(&call);
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                         cudnnWgradMode_t addGrad, const int32_t devSeqLengths[],
                                         cudnnRNNDataDescriptor_t xDesc, const void *x,
                                         cudnnTensorDescriptor_t hDesc, const void *hx,
                                         cudnnRNNDataDescriptor_t yDesc, const void *y,
                                         size_t weightSpaceSize, void *dweightSpace,
                                         size_t workSpaceSize, void *workSpace,
                                         size_t reserveSpaceSize, void *reserveSpace)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(addGrad != CUDNN_WGRAD_MODE_SET, CUDNN_STATUS_NOT_SUPPORTED,
                "cuDNN declares CUDNN_WGRAD_MODE_SET but refuses it");
    DNN_REQUIRE(addGrad == CUDNN_WGRAD_MODE_ADD, "the mode is unknown");
    const struct arguments given = {.handle = handle,
                                    .rnn = rnnDesc,
                                    .x = xDesc,
                                    .y = yDesc,
                                    .h = hDesc,
                                    .training = true,
                                    .device_lengths = devSeqLengths,
                                    .weight_bytes = weightSpaceSize,
                                    .workspace_bytes = workSpaceSize,
                                    .reserve_bytes = reserveSpaceSize,
                                    .workspace = workSpace,
                                    .reserve = reserveSpace};
    struct rnn_job job = {0};
    struct call call = begin(&job, dnn_run_backward_weights, &given);
    job.dweights = bind_space(&call, "dweightSpace", dweightSpace, weightSpaceSize, SIM_WRITES);
    job.x = bind_tensor(&call, "x", x, call.x_bytes, SIM_READS);
    job.y = bind_tensor(&call, "y", y, call.y_bytes, SIM_READS);
    job.hx = bind_state(&call, "hx", hx, SIM_READS);
    return submit(&call);
}
