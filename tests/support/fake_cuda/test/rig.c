#include "test/rig.h"

static CUdeviceptr random_floats(size_t count, float scale)
{
    static uint32_t seed = 1;
    float values[RIG_MAX_FLOATS];
    assert_true(count <= RIG_MAX_FLOATS);
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = scale * ((float)(seed >> 8) * 0x1p-23f - 1);
    }
    return device_floats(values, count);
}

cudnnStatus_t rig_set_network(const struct rig *rig, cudnnMathType_t math, int projection,
                              uint32_t flags)
{
    return cudnnSetRNNDescriptor_v8(rig->rnn, CUDNN_RNN_ALGO_STANDARD, rig->shape.cell,
                                    CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
                                    CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, math, rig->shape.inputs,
                                    rig->shape.units, projection, rig->layers, rig->dropout, flags);
}

cudnnStatus_t rig_set_sequence(cudnnRNNDataDescriptor_t descriptor, struct rig_shape shape,
                               int width, float *fill)
{
    cudnnRNNDataLayout_t layout = shape.batch_major ? CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED
                                                    : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED;
    return cudnnSetRNNDataDescriptor(descriptor, CUDNN_DATA_FLOAT, layout, shape.steps, shape.batch,
                                     width, shape.lengths, fill);
}

static void describe(struct rig *rig)
{
    struct rig_shape shape = rig->shape;
    OK(cudnnCreateDropoutDescriptor(&rig->dropout));
    OK(cudnnSetDropoutDescriptor(rig->dropout, rig->handle, 0, NULL, 0, 0));
    OK(cudnnCreateRNNDescriptor(&rig->rnn));
    OK(rig_set_network(rig, CUDNN_FMA_MATH, shape.units, CUDNN_RNN_PADDED_IO_ENABLED));
    OK(cudnnCreateRNNDataDescriptor(&rig->x_descriptor));
    OK(rig_set_sequence(rig->x_descriptor, shape, shape.inputs, NULL));
    OK(cudnnCreateRNNDataDescriptor(&rig->y_descriptor));
    OK(rig_set_sequence(rig->y_descriptor, shape, shape.units, &(float){0}));
    OK(cudnnCreateTensorDescriptor(&rig->state_descriptor));
    const int dims[] = {rig->layers, shape.batch, shape.units};
    const int strides[] = {shape.batch * shape.units, shape.units, 1};
    OK(cudnnSetTensorNdDescriptor(rig->state_descriptor, CUDNN_DATA_FLOAT, 3, dims, strides));
}

struct rig rig_open(struct rig_shape shape)
{
    return rig_open_stack(shape, 1);
}

struct rig rig_open_stack(struct rig_shape shape, int layers)
{
    struct rig rig = {
        .shape = shape,
        .layers = layers,
        .mode = CUDNN_FWD_MODE_TRAINING,
        .gradient_mode = CUDNN_WGRAD_MODE_ADD,
        .x_count = (size_t)shape.steps * shape.batch * shape.inputs,
        .y_count = (size_t)shape.steps * shape.batch * shape.units,
        .state_count = (size_t)layers * shape.batch * shape.units,
    };
    OK(cudnnCreate(&rig.handle));
    OK(cudnnSetStream(rig.handle, stream));
    describe(&rig);
    OK(cudnnGetRNNWeightSpaceSize(rig.handle, rig.rnn, &rig.weight_bytes));
    OK(cudnnGetRNNTempSpaceSizes(rig.handle, rig.rnn, rig.mode, rig.x_descriptor,
                                 &rig.workspace_bytes, &rig.reserve_bytes));
    rig.weight_count = rig.weight_bytes / sizeof(float);
    rig.weights = random_floats(rig.weight_count, 0.6f);
    rig.dweights = random_floats(rig.weight_count, 0);
    rig.workspace = device_floats(NULL, rig.workspace_bytes / sizeof(float));
    rig.reserve = device_floats(NULL, rig.reserve_bytes / sizeof(float));
    rig.x = random_floats(rig.x_count, 1);
    rig.dx = device_floats(NULL, rig.x_count);
    rig.y = device_floats(NULL, rig.y_count);
    rig.dy = random_floats(rig.y_count, 1);
    CUdeviceptr *given[] = {&rig.hx, &rig.cx, &rig.dhy, &rig.dcy};
    CUdeviceptr *computed[] = {&rig.hy, &rig.cy, &rig.dhx, &rig.dcx};
    for (size_t i = 0; i < COUNT(given); i++) {
        *given[i] = random_floats(rig.state_count, 1);
        *computed[i] = device_floats(NULL, rig.state_count);
    }
    return rig;
}

void rig_close(const struct rig *rig)
{
    OK(cudnnDestroyTensorDescriptor(rig->state_descriptor));
    OK(cudnnDestroyRNNDataDescriptor(rig->x_descriptor));
    OK(cudnnDestroyRNNDataDescriptor(rig->y_descriptor));
    OK(cudnnDestroyRNNDescriptor(rig->rnn));
    OK(cudnnDestroyDropoutDescriptor(rig->dropout));
    OK(cudnnDestroy(rig->handle));
}

void rig_find_layer(const struct rig *rig, int layer, CUdeviceptr *matrix, CUdeviceptr *bias)
{
    void *matrix_address = NULL, *bias_address = NULL;
    OK(cudnnGetRNNWeightParams(rig->handle, rig->rnn, 0, rig->weight_bytes,
                               as_pointer(rig->weights), layer, NULL, &matrix_address, NULL,
                               &bias_address));
    *matrix = (uintptr_t)matrix_address;
    *bias = (uintptr_t)bias_address;
}

cudnnStatus_t rig_forward(const struct rig *r)
{
    return cudnnRNNForward(r->handle, r->rnn, r->mode, NULL, r->x_descriptor, as_pointer(r->x),
                           r->y_descriptor, as_pointer(r->y), r->state_descriptor,
                           as_pointer(r->hx), as_pointer(r->hy), r->state_descriptor,
                           as_pointer(r->cx), as_pointer(r->cy), r->weight_bytes,
                           as_pointer(r->weights), r->workspace_bytes, as_pointer(r->workspace),
                           r->reserve_bytes, as_pointer(r->reserve));
}

cudnnStatus_t rig_backward_data(const struct rig *r)
{
    return cudnnRNNBackwardData_v8(
        r->handle, r->rnn, NULL, r->y_descriptor, as_pointer(r->y), as_pointer(r->dy),
        r->x_descriptor, as_pointer(r->dx), r->state_descriptor, as_pointer(r->hx),
        as_pointer(r->dhy), as_pointer(r->dhx), r->state_descriptor, as_pointer(r->cx),
        as_pointer(r->dcy), as_pointer(r->dcx), r->weight_bytes, as_pointer(r->weights),
        r->workspace_bytes, as_pointer(r->workspace), r->reserve_bytes, as_pointer(r->reserve));
}

cudnnStatus_t rig_backward_weights(const struct rig *r)
{
    return cudnnRNNBackwardWeights_v8(
        r->handle, r->rnn, r->gradient_mode, NULL, r->x_descriptor, as_pointer(r->x),
        r->state_descriptor, as_pointer(r->hx), r->y_descriptor, as_pointer(r->y), r->weight_bytes,
        as_pointer(r->dweights), r->workspace_bytes, as_pointer(r->workspace), r->reserve_bytes,
        as_pointer(r->reserve));
}
