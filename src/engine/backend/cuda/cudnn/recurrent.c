#include "engine/backend/cuda/cudnn/recurrent.h"

#include "engine/backend/cuda/cudnn/fallback_reasons.h"
#include "engine/backend/cuda/cudnn/kept_weights.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/gpu/execute.h"
#include "engine/backend/gpu/updates.h"
#include "engine/ir/node.h"

#include <stdlib.h>
#include <string.h>

/* Beside those of its time steps: packing, moving weights, and the products outside the loop. */
#define LAUNCHES_OF_A_PASS 32
#define LAUNCHES_OF_A_TIME_STEP 4

/* Shared by the instructions of a layer, or of a stack. */
struct layer {
    int users;
    struct cudnn_layer *cudnn; /* NULL if it refused the description */
    bool has_own_kernels;
    bool forward_refused, backward_refused;
    bool has_run, has_changed; /* the latter: the forward pass has run both ways */
    char name[MAX_NAME_BYTES + 1];
    struct block spaces; /* of the weights and then the gradients, as far as they are kept */
    bool has_filled_spaces;
    struct kept_weights kept;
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

bool cuda_can_stack(const struct backend *backend, const struct instruction *lower,
                    const struct instruction *upper)
{
    struct recurrent_call a = recurrent_call(backend, lower, NULL, (struct span){0});
    struct recurrent_call b = recurrent_call(backend, upper, NULL, (struct span){0});
    /* cuDNN's offsets are kept in 32 bits. */
    double weights =
        ((double)a.p.inputs + 2 * MAX_TOGETHER * (a.p.units + 1.0)) * a.p.gates * a.p.units;
    return uses_speedup(backend, FEATURE_STACKED_LAYERS) && suits_cudnn(backend, &a) &&
           suits_cudnn(backend, &b) && !needs_packing(&a) && !needs_packing(&b) &&
           a.p.cell == b.p.cell && a.p.batch == b.p.batch && a.p.steps == b.p.steps &&
           a.p.units == b.p.units && a.precision == b.precision && weights <= MAX_ELEMENTS;
}

/* The gradients of a stack come from the top down. */
static struct stack_call stack_of(const struct backend *backend,
                                  const struct located_instruction *located, int count)
{
    struct stack_call stack = {.count = count};
    bool is_forward = located->instruction->kind == INSTRUCTION_RECURRENT;
    for (int i = 0; i < count; i++)
        stack.calls[is_forward ? i : count - 1 - i] =
            recurrent_call(backend, located[i].instruction, located[i].operands, located->scratch);
    return stack;
}

/* Where nothing is located yet, only the presence of a kept space matters. */
static void add_spaces(struct layer *layer, struct span kept, struct stack_call *stack)
{
    if (layer->spaces.bytes == 0)
        return;
    stack->kept_weights = kept;
    kept.offset += cudnn_space_bytes(layer->cudnn);
    if (layer->kept.keeps_gradients)
        stack->kept_gradients = kept;
}

static void join_layer(struct layer *layer, struct instruction *instruction)
{
    instruction->prepared = layer;
    instruction->kept = layer->spaces.bytes > 0 ? &layer->spaces : NULL;
    layer->users++;
}

static void keep_weights(struct layer *layer, struct instruction *bottom)
{
    layer->spaces.bytes = (1 + layer->kept.keeps_gradients) * cudnn_space_bytes(layer->cudnn);
    bottom->kept = &layer->spaces;
    for (struct instruction *at = bottom; at; at = at->next)
        if (kept_weight_of(&layer->kept, at) >= 0)
            join_layer(layer, at);
}

static bool create_layer(struct cuda *cuda, struct instruction *instruction,
                         const struct stack_call *stack, struct error *error)
{
    struct layer *layer = instruction->prepared = calloc(1, sizeof *layer);
    if (!layer)
        return FAIL_OUT_OF_MEMORY(error);
    *layer = (struct layer){1, .has_own_kernels = is_on(&cuda->backend, FEATURE_RECURRENT)};
    instruction->prepared_bytes = sizeof *layer;
    text_copy(layer->name, sizeof layer->name, instruction->node_name);
    struct error refusal;
    layer->cudnn = cudnn_describe(cuda, stack, &instruction->prepared_bytes, &refusal);
    layer->forward_refused = !layer->cudnn;
    if (layer->cudnn && uses_speedup(&cuda->backend, FEATURE_KEPT_WEIGHTS) &&
        can_keep_weights(instruction, &layer->kept))
        keep_weights(layer, instruction);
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

/* For our kernels. Each layer saves after the one below, and all have the same scratch. Returns the
 * bottom call as it is once all have taken theirs. */
static struct recurrent_call share_out(struct stack_call *stack)
{
    struct recurrent_call all = stack->calls[0];
    for (int i = 0; i < stack->count; i++) {
        stack->calls[i].saved = all.saved;
        struct recurrent_call own = stack->calls[i];
        plan_cells(&own);
        all.saved = own.saved;
        all.scratch.offset = GREATER(all.scratch.offset, own.scratch.offset);
    }
    return all;
}

static void plan_larger(const struct layer *layer, struct stack_call *stack)
{
    struct recurrent_call *call = stack->calls;
    struct recurrent_call own = layer->has_own_kernels ? share_out(stack) : *call;
    if (layer->cudnn)
        cudnn_plan(layer->cudnn, stack);
    call->saved.offset = GREATER(call->saved.offset, own.saved.offset);
    call->scratch.offset = GREATER(call->scratch.offset, own.scratch.offset);
}

/* The first instruction of a stack's pass prepares the rest. It has the scratch of them all, and
 * the bottom layer has what they save. */
bool cuda_prepare_layer(struct backend *backend, struct instruction *instruction,
                        struct error *error)
{
    if (instruction->prepared)
        return true;
    struct recurrent_call call = recurrent_call(backend, instruction, NULL, (struct span){0});
    struct layer *shared = call.form.forward ? NULL : layer_of_forward_pass(instruction);
    if (call.form.forward ? !suits_cudnn(backend, &call) : !shared)
        return gpu_prepare(backend, instruction, error);
    struct located_instruction unplaced[MAX_TOGETHER] = {{.instruction = instruction}};
    int count = 1;
    for (const struct instruction *at = instruction; at->runs_with_next; at = at->next)
        unplaced[count++].instruction = at->next;
    struct stack_call stack = stack_of(backend, unplaced, count);
    if (shared)
        join_layer(shared, instruction);
    else if (!create_layer((struct cuda *)backend, instruction, &stack, error))
        return false;
    struct layer *layer = instruction->prepared;
    for (struct instruction *at = instruction; at->runs_with_next; at = at->next)
        join_layer(layer, at->next);
    add_spaces(layer, (struct span){.buffer = layer}, &stack);
    plan_packing(stack.calls);
    plan_larger(layer, &stack);
    finish_planning(stack.calls, instruction);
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
                       struct stack_call stack)
{
    bool is_forward = stack.calls->form.forward;
    if (is_refused) {
        bool ok = true;
        share_out(&stack);
        for (int i = 0; ok && i < stack.count; i++)
            ok = queue_cells(queue, &stack.calls[is_forward ? i : stack.count - 1 - i], 1);
        return ok;
    }
    struct cuda *cuda = (struct cuda *)queue->backend;
    if (!(is_forward ? cudnn_forward : cudnn_backward)(cuda, layer->cudnn, &stack, queue->error))
        return false;
    cuda->backend.counts.uses[feature_of_cell(stack.calls->p)]++;
    cuda->backend.counts.uses[FEATURE_STACKED_LAYERS] += stack.count > 1;
    return true;
}

/* The forward pass that saves what this backward pass reads. It writes the sequence again, since
 * cuDNN reads that too; the new one differs by rounding at most. */
static struct stack_call forward_pass_of(const struct stack_call *backward)
{
    struct stack_call stack = *backward;
    for (int i = 0; i < stack.count; i++) {
        struct recurrent_call *call = &stack.calls[i];
        const struct span *operands = backward->calls[i].operands;
        call->form.forward = true;
        memset(call->operands, 0, sizeof call->operands);
        memcpy(call->operands + FORWARD_X, operands + BACKWARD_X,
               (FORWARD_OPERANDS - FORWARD_X) * sizeof *operands);
        call->operands[FORWARD_SEQUENCE] = operands[BACKWARD_SEQUENCE];
    }
    return stack;
}

static bool queue_with_fallback(struct gpu_queue *queue, struct layer *layer,
                                const struct stack_call *stack)
{
    bool is_forward = stack->calls->form.forward;
    layer->backward_refused |= layer->forward_refused;
    for (bool *refused = is_forward ? &layer->forward_refused : &layer->backward_refused;;) {
        bool recomputes = !is_forward && (layer->has_changed || *refused != layer->forward_refused);
        if ((!recomputes || queue_pass(queue, layer, *refused, forward_pass_of(stack))) &&
            queue_pass(queue, layer, *refused, *stack))
            break;
        if (*refused || !fall_back(queue->backend, layer, queue->error))
            return false;
        *refused = true;
        layer->has_changed |= is_forward && layer->has_run;
    }
    layer->has_run = true;
    return true;
}

/* From the first of a weight's blocks to the end of the last. All that lies between is zero, or
 * another weight's gradient. */
static bool check_in_space(struct gpu_queue *queue, const struct located_instruction *check,
                           const struct kept_weight *kept)
{
    struct weight_place place = kept->place;
    int32_t first = INT32_MAX, end = 0;
    for (int i = 0; i < place.blocks; i++) {
        first = LESSER(first, place.starts[i]);
        end = GREATER(end, place.starts[i] + place.rows * place.units);
    }
    return queue_check(queue, check->instruction, check->operands[0],
                       shifted(kept->gradients, first), end - first);
}

/* The weights are kept up even after a refusal, since a graph from before it may be replayed. Our
 * kernels leave their gradients in Keras's layout. */
static bool queue_update(struct gpu_queue *queue, struct layer *layer,
                         const struct located_instruction *located)
{
    const struct instruction *instruction = located->instruction;
    struct stack_call stack = {0};
    add_spaces(layer, located->kept, &stack);
    bool is_check = instruction->kind == INSTRUCTION_CHECK_FINITE;
    if (!layer->has_filled_spaces || (is_check && layer->backward_refused))
        return gpu_execute(queue, instruction, located->operands, located->scratch);
    struct kept_weight kept = {
        stack.kept_weights, layer->backward_refused ? (struct span){0} : stack.kept_gradients,
        cudnn_place_of(layer->cudnn, kept_weight_of(&layer->kept, instruction))};
    return is_check ? check_in_space(queue, located, &kept)
                    : queue_optimizer(queue, instruction, located->operands, &kept);
}

static bool queue_stack(struct gpu_queue *queue, struct layer *layer,
                        const struct located_instruction *located, int count)
{
    struct stack_call stack = stack_of(queue->backend, located, count);
    add_spaces(layer, located->kept, &stack);
    const struct recurrent_call whole = stack.calls[0];
    return queue_packing(queue, &whole, stack.calls) && queue_with_fallback(queue, layer, &stack) &&
           queue_unpacking(queue, &whole);
}

bool cuda_execute_layers(struct cuda *cuda, const struct located_instruction *located, int count,
                         struct error *error)
{
    /* A refusal that is overcome must not be left in the caller's error. */
    struct error failure;
    struct gpu_queue queue = cuda_queue(cuda, &failure);
    struct layer *layer = located->instruction->prepared;
    queue.precision = located->instruction->precision;
    bool ok = is_recurrent(located->instruction) ? queue_stack(&queue, layer, located, count)
                                                 : queue_update(&queue, layer, located);
    if (!ok)
        *error = failure;
    return ok;
}

bool cuda_fill_kept(struct backend *backend, const struct located_instruction *located, int count,
                    struct error *error)
{
    struct layer *layer = located->instruction->prepared;
    if (located->instruction->kind != INSTRUCTION_RECURRENT ||
        (layer->forward_refused && !layer->has_filled_spaces))
        return true;
    struct stack_call stack = stack_of(backend, located, count);
    struct error failure;
    if (cudnn_fill_weights((struct cuda *)backend, layer->cudnn, &stack, located->kept, &failure))
        return layer->has_filled_spaces = true;
    if (!layer->has_filled_spaces && fall_back(backend, layer, &failure))
        return layer->forward_refused = true;
    *error = failure;
    return false;
}
