/* LSTM and GRU on cuDNN. Its weight space is a copy, made from Keras's layout at every step. */
#include "engine/backend/cuda/cudnn/recurrent_cudnn.h"

#include "base/util.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/cuda/status.h"

#include <stdlib.h>

/* The parts of a step's memory. With a gradient to follow, those before WORKSPACE are kept for
 * it; everything else is scratch. A part that an operand already provides is empty. */
enum part {
    WEIGHTS,
    RESERVE,
    SEQUENCE,
    WORKSPACE,
    DWEIGHTS,
    DX,
    DSEQUENCE,
    PART_COUNT,
};

struct cudnn_layer {
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias;
    bool trains;
    size_t weight_bytes, reserve_bytes, workspace_bytes;
    bool layout_known;
    struct weight_layout layout;
};

void cudnn_release(struct cuda *cuda, struct cudnn_layer *layer)
{
    const struct nvidia *api = &cuda->api;
    if (layer->rnn)
        api->cudnnDestroyRNNDescriptor(layer->rnn);
    cudnnRNNDataDescriptor_t sequences[] = {layer->x, layer->y};
    for (int i = 0; i < 2; i++)
        if (sequences[i])
            api->cudnnDestroyRNNDataDescriptor(sequences[i]);
    cudnnTensorDescriptor_t tensors[] = {layer->state, layer->matrix, layer->bias};
    for (int i = 0; i < 3; i++)
        if (tensors[i])
            api->cudnnDestroyTensorDescriptor(tensors[i]);
    free(layer);
}

static bool describe_sequence(struct cuda *cuda, cudnnRNNDataDescriptor_t *descriptor,
                              struct recurrent_params p, int width, struct error *error)
{
    int *lengths = malloc((size_t)p.batch * sizeof *lengths);
    if (!lengths)
        return FAIL_OUT_OF_MEMORY(error);
    for (int i = 0; i < p.batch; i++)
        lengths[i] = p.steps;
    float padding = 0;
    bool ok = CUDNN(cuda, error, cudnnCreateRNNDataDescriptor, descriptor) &&
              CUDNN(cuda, error, cudnnSetRNNDataDescriptor, *descriptor, CUDNN_DATA_FLOAT,
                    CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, p.steps, p.batch, width, lengths,
                    &padding);
    free(lengths);
    return ok;
}

/* The persistent algorithm is left alone: on Hopper it errs by 6e-6, and our own is faster. */
static bool describe(struct cuda *cuda, struct cudnn_layer *layer,
                     const struct recurrent_call *call, struct error *error)
{
    struct recurrent_params p = call->p;
    int dims[] = {1, p.batch, p.units}, strides[] = {p.batch * p.units, p.units, 1};
    return CUDNN(cuda, error, cudnnCreateRNNDescriptor, &layer->rnn) &&
           CUDNN(cuda, error, cudnnSetRNNDescriptor_v8, layer->rnn, CUDNN_RNN_ALGO_STANDARD,
                 p.cell == CELL_LSTM ? CUDNN_LSTM : CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
                 CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                 cudnn_math(call->precision), p.inputs, p.units, p.units, 1, cuda->no_dropout,
                 CUDNN_RNN_PADDED_IO_ENABLED) &&
           describe_sequence(cuda, &layer->x, p, p.inputs, error) &&
           describe_sequence(cuda, &layer->y, p, p.units, error) &&
           CUDNN(cuda, error, cudnnCreateTensorDescriptor, &layer->state) &&
           CUDNN(cuda, error, cudnnSetTensorNdDescriptor, layer->state, CUDNN_DATA_FLOAT, 3, dims,
                 strides) &&
           CUDNN(cuda, error, cudnnCreateTensorDescriptor, &layer->matrix) &&
           CUDNN(cuda, error, cudnnCreateTensorDescriptor, &layer->bias);
}

static cudnnForwardMode_t mode_of(const struct cudnn_layer *layer)
{
    return layer->trains ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

static bool measure(struct cuda *cuda, struct cudnn_layer *layer, struct error *error)
{
    if (!CUDNN(cuda, error, cudnnGetRNNWeightSpaceSize, cuda->cudnn, layer->rnn,
               &layer->weight_bytes) ||
        !CUDNN(cuda, error, cudnnGetRNNTempSpaceSizes, cuda->cudnn, layer->rnn, mode_of(layer),
               layer->x, &layer->workspace_bytes, &layer->reserve_bytes))
        return false;
    layer->reserve_bytes = layer->trains ? layer->reserve_bytes : 0;
    return layer->weight_bytes / ELEMENT_BYTES <= MAX_ELEMENTS ||
           FAIL(error, ERROR_INVALID, "Use fewer units.",
                "The layer has more than %d weights, which is the limit", MAX_ELEMENTS);
}

struct cudnn_layer *cudnn_describe(struct cuda *cuda, const struct recurrent_call *call,
                                   size_t *host_bytes, struct error *error)
{
    struct cudnn_layer *layer = calloc(1, sizeof *layer);
    if (!layer) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    layer->trains = call->form.saved != NULL;
    if (!describe(cuda, layer, call, error) || !measure(cuda, layer, error)) {
        cudnn_release(cuda, layer);
        return NULL;
    }
    /* Both data descriptors keep a length for each row. */
    *host_bytes += sizeof *layer + 2 * sizeof(int) * (size_t)call->p.batch;
    return layer;
}

struct parts {
    struct span at[PART_COUNT];
    size_t bytes[PART_COUNT];
};

static struct parts take_parts(const struct cudnn_layer *layer, struct recurrent_call *call)
{
    struct recurrent_params p = call->p;
    size_t sequence_bytes = shape_bytes(SHAPE(p.batch, p.steps, p.units));
    struct parts parts = {.bytes = {[WEIGHTS] = layer->weight_bytes,
                                    [RESERVE] = layer->reserve_bytes,
                                    [SEQUENCE] = call->form.has_sequence ? 0 : sequence_bytes,
                                    [WORKSPACE] = layer->workspace_bytes}};
    if (!call->form.forward) {
        parts.bytes[DWEIGHTS] = layer->weight_bytes;
        parts.bytes[DX] = call->form.has_dx ? 0 : shape_bytes(SHAPE(p.batch, p.steps, p.inputs));
        parts.bytes[DSEQUENCE] = call->form.has_dsequence ? 0 : sequence_bytes;
    }
    for (enum part part = 0; part < PART_COUNT; part++) {
        size_t floats = DIVIDE_UP(parts.bytes[part], ELEMENT_BYTES);
        struct span span = part < WORKSPACE ? take_saved(call, floats) : take_scratch(call, floats);
        parts.at[part] = floats > 0 ? span : (struct span){0};
    }
    return parts;
}

void cudnn_plan(const struct cudnn_layer *layer, struct recurrent_call *call)
{
    take_parts(layer, call);
}

static struct span either(struct span operand, struct span part)
{
    return operand.buffer ? operand : part;
}

/* cuDNN answers with addresses, so this waits for the first step, when there is a weight space. */
static bool learn_layout(struct cuda *cuda, struct cudnn_layer *layer, struct recurrent_params p,
                         float *space, struct error *error)
{
    /* Keras orders a GRU's gates update, reset, candidate; cuDNN puts reset first. */
    static const int cudnn_gate[][MAX_GATES] = {[CELL_LSTM] = {0, 1, 2, 3}, [CELL_GRU] = {1, 0, 2}};
    layer->layout = (struct weight_layout){.inputs = p.inputs, .units = p.units, .gates = p.gates};
    for (int side = 0; side < 2; side++) {
        for (int gate = 0; gate < p.gates; gate++) {
            void *matrix, *bias;
            if (!CUDNN(cuda, error, cudnnGetRNNWeightParams, cuda->cudnn, layer->rnn, 0,
                       layer->weight_bytes, space, side * p.gates + cudnn_gate[p.cell][gate],
                       layer->matrix, &matrix, layer->bias, &bias))
                return false;
            /* Keras's LSTM has one bias and cuDNN's two. The input side's stays zero, and its
             * gradient, which equals the other's, is left behind. */
            bool unused = p.cell == CELL_LSTM && side == 0;
            layer->layout.matrix[side][gate] = (int32_t)((float *)matrix - space);
            layer->layout.bias[side][gate] = unused ? -1 : (int32_t)((float *)bias - space);
        }
    }
    layer->layout_known = true;
    return true;
}

/* `keras` is a kernel, a recurrent kernel and a bias; any may be absent. */
static bool move_weights(struct cuda *cuda, struct cudnn_layer *layer, struct recurrent_params p,
                         struct span space, const struct span *keras, bool to_keras,
                         struct error *error)
{
    if (!layer->layout_known && !learn_layout(cuda, layer, p, device_pointer(space), error))
        return false;
    struct kernel_args args = {.count = ((int64_t)p.inputs + p.units + 2) * p.gates * p.units,
                               .params.recurrent.layout = layer->layout};
    args.params.recurrent.layout.to_keras = to_keras;
    struct gpu_queue queue = cuda_queue(cuda, error);
    return LAUNCH(&queue, recurrent_weights, args, 0, space, keras[0], keras[1], keras[2]);
}

bool cudnn_forward(struct cuda *cuda, struct cudnn_layer *layer, struct recurrent_call *call,
                   struct error *error)
{
    const struct span *operands = call->operands;
    const struct parts taken = take_parts(layer, call);
    const struct span *parts = taken.at;
    const size_t *bytes = taken.bytes;
    struct span y = either(operands[FORWARD_SEQUENCE], parts[SEQUENCE]);
    return cuda->backend.clear(&cuda->backend, parts[WEIGHTS], bytes[WEIGHTS], error) &&
           move_weights(cuda, layer, call->p, parts[WEIGHTS], &operands[FORWARD_KERNEL], false,
                        error) &&
           CUDNN(cuda, error, cudnnRNNForward, cuda->cudnn, layer->rnn, mode_of(layer), NULL,
                 layer->x, device_pointer(operands[FORWARD_X]), layer->y, device_pointer(y),
                 layer->state, device_pointer(operands[FORWARD_FIRST_HIDDEN]),
                 device_pointer(operands[FORWARD_HIDDEN]), layer->state,
                 device_pointer(operands[FORWARD_FIRST_CELL]),
                 device_pointer(operands[FORWARD_CELL]), bytes[WEIGHTS],
                 device_pointer(parts[WEIGHTS]), bytes[WORKSPACE], device_pointer(parts[WORKSPACE]),
                 bytes[RESERVE], device_pointer(parts[RESERVE]));
}

/* cuDNN needs the pass for the data even when only the weights' gradient is wanted, and it adds
 * that gradient to whatever the space holds. */
bool cudnn_backward(struct cuda *cuda, struct cudnn_layer *layer, struct recurrent_call *call,
                    struct error *error)
{
    const struct span *operands = call->operands;
    struct backend *backend = &cuda->backend;
    const struct parts taken = take_parts(layer, call);
    const struct span *parts = taken.at;
    const size_t *bytes = taken.bytes;
    void *y = device_pointer(either(operands[BACKWARD_SEQUENCE], parts[SEQUENCE]));
    void *dy = device_pointer(either(operands[BACKWARD_DSEQUENCE], parts[DSEQUENCE]));
    void *dx = device_pointer(either(operands[BACKWARD_DX], parts[DX]));
    void *hx = device_pointer(operands[BACKWARD_FIRST_HIDDEN]);
    void *workspace = device_pointer(parts[WORKSPACE]), *reserve = device_pointer(parts[RESERVE]);
    if ((bytes[DSEQUENCE] && !backend->clear(backend, parts[DSEQUENCE], bytes[DSEQUENCE], error)) ||
        !CUDNN(
            cuda, error, cudnnRNNBackwardData_v8, cuda->cudnn, layer->rnn, NULL, layer->y, y, dy,
            layer->x, dx, layer->state, hx, device_pointer(operands[BACKWARD_DHIDDEN]),
            device_pointer(operands[BACKWARD_DFIRST_HIDDEN]), layer->state,
            device_pointer(operands[BACKWARD_FIRST_CELL]), device_pointer(operands[BACKWARD_DCELL]),
            device_pointer(operands[BACKWARD_DFIRST_CELL]), bytes[WEIGHTS],
            device_pointer(parts[WEIGHTS]), bytes[WORKSPACE], workspace, bytes[RESERVE], reserve))
        return false;
    const struct span *wanted = &operands[BACKWARD_DKERNEL];
    if (!wanted[0].buffer && !wanted[1].buffer && !wanted[2].buffer)
        return true;
    return backend->clear(backend, parts[DWEIGHTS], bytes[DWEIGHTS], error) &&
           CUDNN(cuda, error, cudnnRNNBackwardWeights_v8, cuda->cudnn, layer->rnn,
                 CUDNN_WGRAD_MODE_ADD, NULL, layer->x, device_pointer(operands[BACKWARD_X]),
                 layer->state, hx, layer->y, y, bytes[DWEIGHTS], device_pointer(parts[DWEIGHTS]),
                 bytes[WORKSPACE], workspace, bytes[RESERVE], reserve) &&
           move_weights(cuda, layer, call->p, parts[DWEIGHTS], wanted, true, error);
}
