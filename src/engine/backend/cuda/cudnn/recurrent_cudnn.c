#include "engine/backend/cuda/cudnn/recurrent_cudnn.h"

#include "base/util.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/cuda/status.h"
#include "engine/backend/gpu/updates.h"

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
    STATES,
    PART_COUNT,
};

/* The hidden and the cell states that a pass is given, and then those that it finds. The backward
 * pass is given the first states and the last ones' gradients. */
#define MAX_STATES 6

struct cudnn_layer {
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias;
    bool trains;
    size_t weight_bytes, reserve_bytes, workspace_bytes;
    bool layout_known;
    struct weight_layout layouts[MAX_TOGETHER];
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
static bool describe(struct cuda *cuda, struct cudnn_layer *layer, const struct stack_call *stack,
                     struct error *error)
{
    struct recurrent_params p = stack->calls->p;
    int dims[] = {stack->count, p.batch, p.units}, strides[] = {p.batch * p.units, p.units, 1};
    return CUDNN(cuda, error, cudnnCreateRNNDescriptor, &layer->rnn) &&
           CUDNN(cuda, error, cudnnSetRNNDescriptor_v8, layer->rnn, CUDNN_RNN_ALGO_STANDARD,
                 p.cell == CELL_LSTM ? CUDNN_LSTM : CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
                 CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                 cudnn_math(stack->calls->precision), p.inputs, p.units, p.units, stack->count,
                 cuda->no_dropout, CUDNN_RNN_PADDED_IO_ENABLED) &&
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

struct cudnn_layer *cudnn_describe(struct cuda *cuda, const struct stack_call *stack,
                                   size_t *host_bytes, struct error *error)
{
    struct cudnn_layer *layer = calloc(1, sizeof *layer);
    if (!layer) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    layer->trains = stack->calls->form.saved != NULL;
    if (!describe(cuda, layer, stack, error) || !measure(cuda, layer, error)) {
        cudnn_release(cuda, layer);
        return NULL;
    }
    /* Both data descriptors keep a length for each row. */
    *host_bytes += sizeof *layer + 2 * sizeof(int) * (size_t)stack->calls->p.batch;
    return layer;
}

size_t cudnn_space_bytes(const struct cudnn_layer *layer)
{
    return ROUND_UP(layer->weight_bytes, MEMORY_ALIGNMENT);
}

static const struct recurrent_call *top_of(const struct stack_call *stack)
{
    return &stack->calls[stack->count - 1];
}

static int64_t state_floats(const struct stack_call *stack)
{
    return (int64_t)stack->calls->p.batch * stack->calls->p.units;
}

/* Those of all layers, and padding that keeps the next ones aligned. */
static size_t joined_state_bytes(const struct stack_call *stack)
{
    return ROUND_UP((size_t)(stack->count * state_floats(stack)) * ELEMENT_BYTES, MEMORY_ALIGNMENT);
}

struct parts {
    struct span at[PART_COUNT];
    size_t bytes[PART_COUNT];
};

static struct parts take_parts(const struct cudnn_layer *layer, struct stack_call *stack)
{
    struct recurrent_call *call = stack->calls;
    struct recurrent_params p = call->p;
    struct recurrent_form top = top_of(stack)->form;
    size_t sequence_bytes = shape_bytes(SHAPE(p.batch, p.steps, p.units));
    struct parts parts = {
        .bytes = {[WEIGHTS] = stack->kept_weights.buffer ? 0 : layer->weight_bytes,
                  [RESERVE] = layer->reserve_bytes,
                  [SEQUENCE] = top.has_sequence ? 0 : sequence_bytes,
                  [WORKSPACE] = layer->workspace_bytes,
                  [STATES] = stack->count > 1 ? MAX_STATES * joined_state_bytes(stack) : 0}};
    if (!call->form.forward) {
        parts.bytes[DWEIGHTS] = stack->kept_gradients.buffer ? 0 : layer->weight_bytes;
        parts.bytes[DX] = call->form.has_dx ? 0 : shape_bytes(SHAPE(p.batch, p.steps, p.inputs));
        parts.bytes[DSEQUENCE] = top.has_dsequence ? 0 : sequence_bytes;
    }
    for (enum part part = 0; part < PART_COUNT; part++) {
        size_t floats = DIVIDE_UP(parts.bytes[part], ELEMENT_BYTES);
        struct span span = part < WORKSPACE ? take_saved(call, floats) : take_scratch(call, floats);
        parts.at[part] = floats > 0 ? span : (struct span){0};
    }
    return parts;
}

void cudnn_plan(const struct cudnn_layer *layer, struct stack_call *stack)
{
    take_parts(layer, stack);
}

static struct span either(struct span operand, struct span part)
{
    return operand.buffer ? operand : part;
}

/* cuDNN answers with addresses, so this waits for the first step, when there is a weight space. */
static bool learn_layout(struct cuda *cuda, struct cudnn_layer *layer, int index,
                         struct recurrent_params p, float *space, struct error *error)
{
    /* Keras orders a GRU's gates update, reset, candidate; cuDNN puts reset first. */
    static const int cudnn_gate[][MAX_GATES] = {[CELL_LSTM] = {0, 1, 2, 3}, [CELL_GRU] = {1, 0, 2}};
    struct weight_layout *layout = &layer->layouts[index];
    *layout = (struct weight_layout){.inputs = p.inputs, .units = p.units, .gates = p.gates};
    for (int side = 0; side < 2; side++) {
        for (int gate = 0; gate < p.gates; gate++) {
            void *matrix, *bias;
            if (!CUDNN(cuda, error, cudnnGetRNNWeightParams, cuda->cudnn, layer->rnn, index,
                       layer->weight_bytes, space, side * p.gates + cudnn_gate[p.cell][gate],
                       layer->matrix, &matrix, layer->bias, &bias))
                return false;
            /* Keras's LSTM has one bias and cuDNN's two. The input side's stays zero, and its
             * gradient, which equals the other's, is left behind. */
            bool unused = p.cell == CELL_LSTM && side == 0;
            layout->matrix[side][gate] = (int32_t)((float *)matrix - space);
            layout->bias[side][gate] = unused ? -1 : (int32_t)((float *)bias - space);
        }
    }
    return true;
}

struct weight_place cudnn_place_of(const struct cudnn_layer *layer, int weight)
{
    const struct weight_layout *layout = &layer->layouts[weight / WEIGHTS_OF_A_LAYER];
    const int32_t rows[WEIGHTS_OF_A_LAYER] = {layout->inputs, layout->units, 1};
    int kind = weight % WEIGHTS_OF_A_LAYER;
    bool is_bias = kind == FORWARD_BIAS - FORWARD_KERNEL;
    struct weight_place place = {rows[kind], .units = layout->units};
    for (int side = 0; side < 2; side++)
        for (int gate = 0; gate < layout->gates; gate++)
            if (is_bias ? layout->bias[side][gate] >= 0 : side == kind)
                place.starts[place.blocks++] =
                    (is_bias ? layout->bias : layout->matrix)[side][gate];
    return place;
}

static bool has_any(const struct span *weights)
{
    return weights[0].buffer || weights[1].buffer || weights[2].buffer;
}

/* Between a space and each layer's three operands from `first` on, any of which may be absent. */
static bool move_weights(struct cuda *cuda, const struct cudnn_layer *layer,
                         const struct stack_call *stack, struct span space, int first,
                         bool to_keras, struct error *error)
{
    struct gpu_queue queue = cuda_queue(cuda, error);
    bool ok = true;
    for (int i = 0; ok && i < stack->count; i++) {
        struct recurrent_params p = stack->calls[i].p;
        const struct span *keras = stack->calls[i].operands + first;
        struct kernel_args args = {.count = ((int64_t)p.inputs + p.units + 2) * p.gates * p.units,
                                   .params.recurrent.layout = layer->layouts[i]};
        args.params.recurrent.layout.to_keras = to_keras;
        ok = !has_any(keras) ||
             LAUNCH(&queue, recurrent_weights, args, 0, space, keras[0], keras[1], keras[2]);
    }
    return ok;
}

bool cudnn_fill_weights(struct cuda *cuda, struct cudnn_layer *layer,
                        const struct stack_call *stack, struct span space, struct error *error)
{
    for (int i = 0; !layer->layout_known && i < stack->count; i++)
        if (!learn_layout(cuda, layer, i, stack->calls[i].p, device_pointer(space), error))
            return false;
    layer->layout_known = true;
    return cuda->backend.clear(&cuda->backend, space, layer->weight_bytes, error) &&
           move_weights(cuda, layer, stack, space, FORWARD_KERNEL, false, error);
}

/* cuDNN takes a state of a stack as one tensor, [layers, batch, units]. */
struct states {
    int given, count;
    int operands[MAX_STATES];
    struct span joined[MAX_STATES]; /* absent if no layer has that operand */
};

/* A lone layer's operands serve as they are. */
static bool join_states(struct cuda *cuda, const struct stack_call *stack, struct span room,
                        struct states *states, struct error *error)
{
    struct copy copies[MAX_STATES * MAX_TOGETHER];
    size_t bytes = (size_t)state_floats(stack) * ELEMENT_BYTES;
    int copy_count = 0;
    for (int k = 0; k < states->count; k++, room.offset += joined_state_bytes(stack)) {
        int present = 0;
        for (int i = 0; i < stack->count; i++) {
            struct span own = stack->calls[i].operands[states->operands[k]];
            if (!own.buffer)
                continue;
            present++;
            states->joined[k] = stack->count > 1 ? room : own;
            if (stack->count > 1 && k < states->given)
                copies[copy_count++] =
                    (struct copy){shifted(room, i * state_floats(stack)), own, bytes};
        }
        if (k < states->given && present > 0 && present < stack->count &&
            !cuda->backend.clear(&cuda->backend, room, stack->count * bytes, error))
            return false;
    }
    struct gpu_queue queue = cuda_queue(cuda, error);
    return queue_copies(&queue, copies, copy_count);
}

static bool hand_out_states(struct cuda *cuda, const struct stack_call *stack,
                            const struct states *states, struct error *error)
{
    struct copy copies[MAX_STATES * MAX_TOGETHER];
    int copy_count = 0;
    for (int k = states->given; stack->count > 1 && k < states->count; k++) {
        for (int i = 0; i < stack->count; i++) {
            struct span own = stack->calls[i].operands[states->operands[k]];
            if (own.buffer)
                copies[copy_count++] =
                    (struct copy){own, shifted(states->joined[k], i * state_floats(stack)),
                                  (size_t)state_floats(stack) * ELEMENT_BYTES};
        }
    }
    struct gpu_queue queue = cuda_queue(cuda, error);
    return queue_copies(&queue, copies, copy_count);
}

static void *state_of(const struct states *states, int operand)
{
    int k = 0;
    while (states->operands[k] != operand)
        k++;
    return device_pointer(states->joined[k]);
}

bool cudnn_forward(struct cuda *cuda, struct cudnn_layer *layer, struct stack_call *stack,
                   struct error *error)
{
    const struct parts taken = take_parts(layer, stack);
    const struct span *parts = taken.at;
    const size_t *bytes = taken.bytes;
    struct span y = either(top_of(stack)->operands[FORWARD_SEQUENCE], parts[SEQUENCE]);
    struct span weights = either(stack->kept_weights, parts[WEIGHTS]);
    struct states states = {
        2, 4, .operands = {FORWARD_FIRST_HIDDEN, FORWARD_FIRST_CELL, FORWARD_HIDDEN, FORWARD_CELL}};
    return (stack->kept_weights.buffer || cudnn_fill_weights(cuda, layer, stack, weights, error)) &&
           join_states(cuda, stack, parts[STATES], &states, error) &&
           CUDNN(cuda, error, cudnnRNNForward, cuda->cudnn, layer->rnn, mode_of(layer), NULL,
                 layer->x, device_pointer(stack->calls->operands[FORWARD_X]), layer->y,
                 device_pointer(y), layer->state, state_of(&states, FORWARD_FIRST_HIDDEN),
                 state_of(&states, FORWARD_HIDDEN), layer->state,
                 state_of(&states, FORWARD_FIRST_CELL), state_of(&states, FORWARD_CELL),
                 layer->weight_bytes, device_pointer(weights), bytes[WORKSPACE],
                 device_pointer(parts[WORKSPACE]), bytes[RESERVE],
                 device_pointer(parts[RESERVE])) &&
           hand_out_states(cuda, stack, &states, error);
}

/* cuDNN needs the pass for the data even when only the weights' gradient is wanted, and it adds
 * that gradient to whatever the space holds. */
bool cudnn_backward(struct cuda *cuda, struct cudnn_layer *layer, struct stack_call *stack,
                    struct error *error)
{
    const struct span *bottom = stack->calls->operands, *top = top_of(stack)->operands;
    struct backend *backend = &cuda->backend;
    const struct parts taken = take_parts(layer, stack);
    const struct span *parts = taken.at;
    const size_t *bytes = taken.bytes;
    void *y = device_pointer(either(top[BACKWARD_SEQUENCE], parts[SEQUENCE]));
    void *dy = device_pointer(either(top[BACKWARD_DSEQUENCE], parts[DSEQUENCE]));
    void *dx = device_pointer(either(bottom[BACKWARD_DX], parts[DX]));
    void *workspace = device_pointer(parts[WORKSPACE]), *reserve = device_pointer(parts[RESERVE]);
    struct states states = {4, 6,
                            .operands = {BACKWARD_FIRST_HIDDEN, BACKWARD_FIRST_CELL,
                                         BACKWARD_DHIDDEN, BACKWARD_DCELL, BACKWARD_DFIRST_HIDDEN,
                                         BACKWARD_DFIRST_CELL}};
    if ((bytes[DSEQUENCE] && !backend->clear(backend, parts[DSEQUENCE], bytes[DSEQUENCE], error)) ||
        !join_states(cuda, stack, parts[STATES], &states, error) ||
        !CUDNN(cuda, error, cudnnRNNBackwardData_v8, cuda->cudnn, layer->rnn, NULL, layer->y, y, dy,
               layer->x, dx, layer->state, state_of(&states, BACKWARD_FIRST_HIDDEN),
               state_of(&states, BACKWARD_DHIDDEN), state_of(&states, BACKWARD_DFIRST_HIDDEN),
               layer->state, state_of(&states, BACKWARD_FIRST_CELL),
               state_of(&states, BACKWARD_DCELL), state_of(&states, BACKWARD_DFIRST_CELL),
               layer->weight_bytes, device_pointer(either(stack->kept_weights, parts[WEIGHTS])),
               bytes[WORKSPACE], workspace, bytes[RESERVE], reserve) ||
        !hand_out_states(cuda, stack, &states, error))
        return false;
    bool is_wanted = false;
    for (int i = 0; i < stack->count; i++)
        is_wanted |= has_any(&stack->calls[i].operands[BACKWARD_DKERNEL]);
    if (!is_wanted)
        return true;
    struct span gradients = either(stack->kept_gradients, parts[DWEIGHTS]);
    return backend->clear(backend, gradients, layer->weight_bytes, error) &&
           CUDNN(cuda, error, cudnnRNNBackwardWeights_v8, cuda->cudnn, layer->rnn,
                 CUDNN_WGRAD_MODE_ADD, NULL, layer->x, device_pointer(bottom[BACKWARD_X]),
                 layer->state, state_of(&states, BACKWARD_FIRST_HIDDEN), layer->y, y,
                 layer->weight_bytes, device_pointer(gradients), bytes[WORKSPACE], workspace,
                 bytes[RESERVE], reserve) &&
           (stack->kept_gradients.buffer ||
            move_weights(cuda, layer, stack, gradients, BACKWARD_DKERNEL, true, error));
}
