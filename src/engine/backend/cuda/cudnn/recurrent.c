#include "engine/backend/cuda/cudnn/recurrent.h"

#include "engine/backend/cuda/cudnn/fallback_reasons.h"
#include "engine/backend/cuda/cudnn/recurrent_cudnn.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/gpu/execute.h"
#include "engine/ir/node.h"

#include <stdlib.h>
#include <string.h>

/* Beside those of its time steps: packing, moving weights, and the products outside the loop. */
#define LAUNCHES_OF_A_PASS 32
#define LAUNCHES_OF_A_TIME_STEP 4

/* Shared by a forward instruction and its gradient. */
struct layer {
    int users;
    struct cudnn_layer *cudnn; /* NULL if it refused the description */
    bool has_own_kernels;
    bool forward_refused, backward_refused;
    bool has_run, has_changed; /* the latter: the forward pass has run both ways */
    char name[MAX_NAME_BYTES + 1];
};

static enum feature feature_of_cell(struct recurrent_params p)
{
    return p.cell == CELL_LSTM ? FEATURE_LSTM : FEATURE_GRU;
}

/* cuDNN takes lengths from the host only, so it runs a masked row on to the end. Packing finds the
 * final hidden state among the outputs, but the final cell state is lost. */
static bool suits_cudnn(const struct backend *backend, const struct recurrent_call *call)
{
    struct recurrent_params p = call->p;
    return call->kernels == CELLS_GENERAL && (p.cell == CELL_LSTM || p.cell == CELL_GRU) &&
           p.activation == ACTIVATION_tanh && p.gate_activation == ACTIVATION_sigmoid &&
           !call->form.has_recurrent_dropout && !(call->form.masked && call->form.has_cell) &&
           p.steps <= MAX_CUDNN_STEPS && is_on(backend, feature_of_cell(p)) &&
           (!needs_packing(call) || is_on(backend, FEATURE_RECURRENT));
}

/* False unless the error is a refusal that our kernels can make up for. */
static bool fall_back(struct backend *backend, const struct layer *layer, const struct error *error)
{
    if (!is_refusal(error) || !layer->has_own_kernels)
        return false;
    note_fallback(backend, layer->name, "recurd's own kernels", error);
    return true;
}

static bool create_layer(struct cuda *cuda, struct instruction *instruction,
                         const struct recurrent_call *call, struct error *error)
{
    struct layer *layer = instruction->prepared = calloc(1, sizeof *layer);
    if (!layer)
        return FAIL_OUT_OF_MEMORY(error);
    *layer = (struct layer){1, .has_own_kernels = is_on(&cuda->backend, FEATURE_RECURRENT)};
    instruction->prepared_bytes = sizeof *layer;
    text_copy(layer->name, sizeof layer->name, instruction->node_name);
    struct error refusal;
    layer->cudnn = cudnn_describe(cuda, call, &instruction->prepared_bytes, &refusal);
    layer->forward_refused = !layer->cudnn;
    if (layer->cudnn || fall_back(&cuda->backend, layer, &refusal))
        return true;
    *error = refusal;
    return false;
}

static struct layer *layer_of_forward_pass(const struct instruction *gradient)
{
    const struct instruction *at = gradient;
    while (at->kind != INSTRUCTION_RECURRENT ||
           at->operands[FORWARD_SAVED] != gradient->operands[BACKWARD_SAVED])
        at = at->previous;
    return at->prepared;
}

static void plan_larger(const struct layer *layer, struct recurrent_call *call)
{
    struct recurrent_call own = *call;
    if (layer->has_own_kernels)
        plan_cells(&own);
    if (layer->cudnn)
        cudnn_plan(layer->cudnn, call);
    call->saved.offset = GREATER(call->saved.offset, own.saved.offset);
    call->scratch.offset = GREATER(call->scratch.offset, own.scratch.offset);
}

bool cuda_prepare_layer(struct backend *backend, struct instruction *instruction,
                        struct error *error)
{
    struct recurrent_call call = recurrent_call(backend, instruction, NULL, (struct span){0});
    struct layer *shared = call.form.forward ? NULL : layer_of_forward_pass(instruction);
    if (call.form.forward ? !suits_cudnn(backend, &call) : !shared)
        return gpu_prepare(backend, instruction, error);
    if (shared) {
        instruction->prepared = shared;
        shared->users++;
    } else if (!create_layer((struct cuda *)backend, instruction, &call, error)) {
        return false;
    }
    plan_packing(&call);
    plan_larger(instruction->prepared, &call);
    finish_planning(&call, instruction);
    return true;
}

void cuda_unprepare_layer(struct backend *backend, struct instruction *instruction)
{
    struct layer *layer = instruction->prepared;
    if (--layer->users > 0)
        return;
    if (layer->cudnn)
        cudnn_release((struct cuda *)backend, layer->cudnn);
    free(layer);
}

/* cuDNN launches at every time step, and so do our kernels on a large layer. */
size_t cuda_recurrent_launches(const struct backend *backend, const struct instruction *instruction)
{
    const struct layer *layer = instruction->prepared;
    struct recurrent_params p = instruction->params.recurrent;
    size_t steps = (size_t)p.steps;
    enum cell_kernels kernels = choose_kernels(backend, p);
    if (kernels != CELLS_GENERAL)
        return LAUNCHES_OF_A_PASS + (kernels == CELLS_TILED ? steps : 0);
    if ((!layer || layer->forward_refused) && is_looped(p))
        return LAUNCHES_OF_A_PASS + steps / MAX_STEPS_IN_A_LAUNCH;
    return LAUNCHES_OF_A_PASS + steps * LAUNCHES_OF_A_TIME_STEP;
}

static bool queue_pass(struct gpu_queue *queue, const struct layer *layer, bool is_refused,
                       struct recurrent_call call)
{
    if (is_refused)
        return queue_cells(queue, &call, 1);
    struct cuda *cuda = (struct cuda *)queue->backend;
    if (!(call.form.forward ? cudnn_forward : cudnn_backward)(cuda, layer->cudnn, &call,
                                                              queue->error))
        return false;
    cuda->backend.counts.uses[feature_of_cell(call.p)]++;
    return true;
}

/* The forward pass that saves what this backward pass reads. It writes the sequence again, since
 * cuDNN reads that too; the new one differs by rounding at most. */
static struct recurrent_call forward_call_of(const struct recurrent_call *backward)
{
    struct recurrent_call call = *backward;
    call.form.forward = true;
    memset(call.operands, 0, sizeof call.operands);
    memcpy(call.operands + FORWARD_X, backward->operands + BACKWARD_X,
           (FORWARD_OPERANDS - FORWARD_X) * sizeof *call.operands);
    call.operands[FORWARD_SEQUENCE] = backward->operands[BACKWARD_SEQUENCE];
    return call;
}

static bool queue_with_fallback(struct gpu_queue *queue, struct layer *layer,
                                const struct recurrent_call *call)
{
    bool is_forward = call->form.forward;
    layer->backward_refused |= layer->forward_refused;
    for (bool *refused = is_forward ? &layer->forward_refused : &layer->backward_refused;;) {
        bool recomputes = !is_forward && (layer->has_changed || *refused != layer->forward_refused);
        if ((!recomputes || queue_pass(queue, layer, *refused, forward_call_of(call))) &&
            queue_pass(queue, layer, *refused, *call))
            break;
        if (*refused || !fall_back(queue->backend, layer, queue->error))
            return false;
        *refused = true;
        layer->has_changed |= is_forward && layer->has_run;
    }
    layer->has_run = true;
    return true;
}

bool cuda_execute_layer(struct cuda *cuda, const struct instruction *instruction,
                        const struct span *operands, struct span scratch, struct error *error)
{
    /* A refusal that is overcome must not be left in the caller's error. */
    struct error failure;
    struct gpu_queue queue = cuda_queue(cuda, &failure);
    queue.precision = instruction->precision;
    const struct recurrent_call whole =
        recurrent_call(&cuda->backend, instruction, operands, scratch);
    struct recurrent_call packed;
    bool ok = queue_packing(&queue, &whole, &packed) &&
              queue_with_fallback(&queue, instruction->prepared, &packed) &&
              queue_unpacking(&queue, &whole);
    if (!ok)
        *error = failure;
    return ok;
}
