#include "engine/backend/cuda/recurrent.h"

#include "engine/backend/cuda/fallback_reasons.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/cuda/recurrent_cudnn.h"
#include "engine/backend/gpu/execute.h"
#include "engine/ir/node.h"

#include <stdlib.h>
#include <string.h>

/* Beside those of its time steps: packing, moving weights, and the products outside the loop. */
#define LAUNCHES_OF_A_PASS 32
#define LAUNCHES_OF_A_TIME_STEP 4

/* In the order in which they are tried. */
enum algorithm {
    PERSISTENT,
    STANDARD,
    OWN_KERNELS,
    ALGORITHM_COUNT,
};

/* Shared by a forward instruction and its gradient. */
struct layer {
    int users;
    struct cudnn_layer *cudnn[OWN_KERNELS]; /* NULL for an algorithm that it does not have */
    bool has_own_kernels;
    enum algorithm forward, backward;
    bool has_run, has_changed; /* the latter: the forward pass has run with two algorithms */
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
    return (p.cell == CELL_LSTM || p.cell == CELL_GRU) && p.activation == ACTIVATION_tanh &&
           p.gate_activation == ACTIVATION_sigmoid && !call->form.has_recurrent_dropout &&
           !(call->form.masked && call->form.has_cell) && p.steps <= MAX_CUDNN_STEPS &&
           is_on(backend, feature_of_cell(p)) &&
           (!needs_packing(call) || is_on(backend, FEATURE_RECURRENT));
}

/* ALGORITHM_COUNT if it has none from there on. */
static enum algorithm first_from(const struct layer *layer, enum algorithm algorithm)
{
    while (algorithm < OWN_KERNELS && !layer->cudnn[algorithm])
        algorithm++;
    return algorithm == OWN_KERNELS && !layer->has_own_kernels ? ALGORITHM_COUNT : algorithm;
}

static void note_refusal(struct backend *backend, const struct layer *layer, enum algorithm next,
                         const struct error *refusal)
{
    note_fallback(backend, layer->name,
                  next == STANDARD ? "cuDNN's standard algorithm" : "recurd's own kernels",
                  refusal);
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
    bool persists =
        uses_speedup(&cuda->backend, FEATURE_PERSISTENT) && call->p.units <= MAX_PERSISTENT_UNITS;
    for (enum algorithm each = persists ? PERSISTENT : STANDARD; each < OWN_KERNELS; each++) {
        struct error refusal;
        layer->cudnn[each] =
            cudnn_describe(cuda, call, each == PERSISTENT, &instruction->prepared_bytes, &refusal);
        if (layer->cudnn[each])
            continue;
        bool is_the_last = each == STANDARD && first_from(layer, PERSISTENT) == ALGORITHM_COUNT;
        if (!is_refusal(&refusal) || is_the_last) {
            *error = refusal;
            return false;
        }
        if (!layer->cudnn[PERSISTENT])
            note_refusal(&cuda->backend, layer, each + 1, &refusal);
    }
    layer->forward = layer->backward = first_from(layer, PERSISTENT);
    return true;
}

static struct layer *layer_of_forward_pass(const struct instruction *gradient)
{
    const struct instruction *at = gradient;
    while (at->kind != INSTRUCTION_RECURRENT ||
           at->operands[FORWARD_SAVED] != gradient->operands[BACKWARD_SAVED])
        at = at->previous;
    return at->prepared;
}

static void plan_largest(const struct layer *layer, struct recurrent_call *call)
{
    const struct recurrent_call start = *call;
    for (enum algorithm each = first_from(layer, PERSISTENT); each < ALGORITHM_COUNT;
         each = first_from(layer, each + 1)) {
        struct recurrent_call own = start;
        if (each == OWN_KERNELS)
            plan_cells(&own);
        else
            cudnn_plan(layer->cudnn[each], &own);
        call->saved.offset = GREATER(call->saved.offset, own.saved.offset);
        call->scratch.offset = GREATER(call->scratch.offset, own.scratch.offset);
    }
}

bool cuda_prepare_layer(struct backend *backend, struct instruction *instruction,
                        struct error *error)
{
    struct recurrent_call call = recurrent_call(instruction, NULL, (struct span){0});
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
    plan_largest(instruction->prepared, &call);
    finish_planning(&call, instruction);
    return true;
}

void cuda_unprepare_layer(struct backend *backend, struct instruction *instruction)
{
    struct layer *layer = instruction->prepared;
    if (--layer->users > 0)
        return;
    for (enum algorithm each = PERSISTENT; each < OWN_KERNELS; each++)
        if (layer->cudnn[each])
            cudnn_release((struct cuda *)backend, layer->cudnn[each]);
    free(layer);
}

/* Only the standard algorithm, and our kernels on a large layer, launch at every time step. */
size_t cuda_recurrent_launches(const struct instruction *instruction)
{
    const struct layer *layer = instruction->prepared;
    struct recurrent_params p = instruction->params.recurrent;
    enum algorithm algorithm = layer ? GREATER(layer->forward, layer->backward) : OWN_KERNELS;
    size_t steps = (size_t)p.steps;
    if (algorithm == OWN_KERNELS && is_looped(p))
        return LAUNCHES_OF_A_PASS + steps / MAX_STEPS_IN_A_LAUNCH;
    return LAUNCHES_OF_A_PASS + (algorithm == PERSISTENT ? 0 : steps * LAUNCHES_OF_A_TIME_STEP);
}

static bool queue_pass(struct gpu_queue *queue, const struct layer *layer, enum algorithm algorithm,
                       struct recurrent_call call)
{
    if (algorithm == OWN_KERNELS)
        return queue_cells(queue, &call);
    struct cuda *cuda = (struct cuda *)queue->backend;
    if (!(call.form.forward ? cudnn_forward : cudnn_backward)(cuda, layer->cudnn[algorithm], &call,
                                                              queue->error))
        return false;
    cuda->backend.counts.uses[feature_of_cell(call.p)]++;
    cuda->backend.counts.uses[FEATURE_PERSISTENT] += algorithm == PERSISTENT;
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

static bool queue_with_fallbacks(struct gpu_queue *queue, struct layer *layer,
                                 const struct recurrent_call *call)
{
    bool is_forward = call->form.forward;
    layer->backward = GREATER(layer->backward, layer->forward);
    for (enum algorithm *at = is_forward ? &layer->forward : &layer->backward;;) {
        bool recomputes = !is_forward && (layer->has_changed || *at != layer->forward);
        if ((!recomputes || queue_pass(queue, layer, *at, forward_call_of(call))) &&
            queue_pass(queue, layer, *at, *call))
            break;
        enum algorithm next = first_from(layer, *at + 1);
        if (!is_refusal(queue->error) || next == ALGORITHM_COUNT)
            return false;
        *at = next;
        layer->has_changed |= is_forward && layer->has_run;
        note_refusal(queue->backend, layer, next, queue->error);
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
    const struct recurrent_call whole = recurrent_call(instruction, operands, scratch);
    struct recurrent_call packed;
    bool ok = queue_packing(&queue, &whole, &packed) &&
              queue_with_fallbacks(&queue, instruction->prepared, &packed) &&
              queue_unpacking(&queue, &whole);
    if (!ok)
        *error = failure;
    return ok;
}
