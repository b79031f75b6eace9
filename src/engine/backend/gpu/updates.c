#include "engine/backend/gpu/updates.h"

#include <assert.h>
#include <string.h>

/* The tensors of optimize_kept that follow the optimizer's. */
enum {
    WEIGHT_SPACE = OPTIMIZER_OPERANDS,
    GRADIENT_SPACE,
    KEPT_OPERANDS,
};

static bool launch_updates(struct gpu_queue *queue)
{
    struct pending_updates *updates = queue->updates;
    struct kernel_args args = updates->args;
    queue->backend->counts.uses[FEATURE_FUSED_OPTIMIZER] += updates->count > 1;
    updates->count = 0;
    if (!updates->tensors[WEIGHT_SPACE].buffer)
        return gpu_launch(queue, KERNEL_optimize_group, args, 0, updates->tensors,
                          OPTIMIZER_OPERANDS);
    struct kept_group *kept = &args.table.kept;
    memcpy(kept->ends, updates->args.table.group.ends, sizeof kept->ends);
    memcpy(kept->shifts, updates->args.table.group.shifts, sizeof kept->shifts);
    memcpy(kept->places, updates->places, sizeof kept->places);
    queue->backend->counts.uses[FEATURE_KEPT_WEIGHTS]++;
    return gpu_launch(queue, KERNEL_optimize_kept, args, 0, updates->tensors, KEPT_OPERANDS);
}

static bool same_settings(struct optimizer_params a, struct optimizer_params b)
{
    return a.rule == b.rule && a.beta_1 == b.beta_1 && a.beta_2 == b.beta_2 &&
           a.one_minus_beta_1 == b.one_minus_beta_1 && a.one_minus_beta_2 == b.one_minus_beta_2 &&
           a.epsilon == b.epsilon && a.weight_decay == b.weight_decay &&
           a.late_epsilon == b.late_epsilon;
}

/* An update joins those before it if it has their settings, flag, rate, count and spaces, and its
 * other tensors lie in their buffers. */
static bool join_updates(struct pending_updates *updates, const struct instruction *update,
                         const struct span operands[KEPT_OPERANDS])
{
    if (updates->count == 0) {
        updates->args = (struct kernel_args){.params = update->params.kernel};
        memcpy(updates->tensors, operands, KEPT_OPERANDS * sizeof *operands);
    }
    int most = operands[WEIGHT_SPACE].buffer ? MAX_KEPT_TENSORS : MAX_GROUPED_TENSORS;
    if (updates->count == most || updates->args.count + update->count > INT32_MAX ||
        !same_settings(updates->args.params.optimizer, update->params.kernel.optimizer))
        return false;
    for (int i = 0; i < KEPT_OPERANDS; i++) {
        int64_t shift =
            (int64_t)(operands[i].offset - updates->tensors[i].offset) / (int64_t)ELEMENT_BYTES;
        if (operands[i].buffer != updates->tensors[i].buffer || shift != (int32_t)shift ||
            (i >= OPTIMIZER_HALT && shift != 0))
            return false;
        if (i < OPTIMIZER_HALT)
            updates->args.table.group.shifts[updates->count][i] = (int32_t)shift;
    }
    updates->args.count += update->count;
    updates->args.table.group.ends[updates->count++] = (int32_t)updates->args.count;
    return true;
}

bool queue_optimizer(struct gpu_queue *queue, const struct instruction *update,
                     const struct span *operands, const struct kept_weight *kept)
{
    bool joins = uses_speedup(queue->backend, FEATURE_FUSED_OPTIMIZER);
    if (!joins && !kept) {
        struct kernel_args args = {.count = update->count, .params = update->params.kernel};
        return gpu_launch(queue, KERNEL_optimize, args, 0, operands, update->operand_count);
    }
    struct span tensors[KEPT_OPERANDS] = {0};
    memcpy(tensors, operands, OPTIMIZER_OPERANDS * sizeof *operands);
    if (kept) {
        tensors[WEIGHT_SPACE] = kept->weights;
        tensors[GRADIENT_SPACE] = kept->gradients;
    }
    while (!join_updates(queue->updates, update, tensors))
        if (!launch_updates(queue))
            return false;
    if (kept)
        queue->updates->places[queue->updates->count - 1] = kept->place;
    return (joins && update->next && update->next->kind == INSTRUCTION_OPTIMIZE) ||
           launch_updates(queue);
}

/* The first tensor is the halt flag, and `count` says how many follow it. */
static bool launch_list(struct gpu_queue *queue, enum kernel kernel)
{
    struct pending_updates *list = queue->updates;
    int tensors = 1 + list->count;
    list->count = 0;
    return list->args.count == 0 ||
           gpu_launch(queue, kernel, list->args, list->args.count, list->tensors, tensors);
}

/* With no elements, the tensor is only a partner of the one before it. */
static void add_to_list(struct pending_updates *list, struct span halt, struct span tensor,
                        int64_t elements)
{
    assert(list->count >= 0 && list->count + 1 < KERNEL_TENSORS);
    if (list->count == 0)
        list->args = (struct kernel_args){0};
    list->tensors[0] = halt;
    list->tensors[++list->count] = tensor;
    list->args.table.list.counts[list->count] = (int32_t)elements;
    list->args.count += DIVIDE_UP(elements, LISTED_PER_GROUP);
}

bool queue_check(struct gpu_queue *queue, const struct instruction *check, struct span halt,
                 struct span x, int64_t count)
{
    struct pending_updates *list = queue->updates;
    const struct instruction *next = check->next;
    add_to_list(list, halt, x, count);
    list->args.table.list.limits[list->count] = check->params.kernel.magnitude_limit;
    return (uses_speedup(queue->backend, FEATURE_FUSED_OPTIMIZER) && next &&
            next->kind == INSTRUCTION_CHECK_FINITE && list->count + 1 < KERNEL_TENSORS) ||
           launch_list(queue, KERNEL_check_finite);
}

static bool overlap(struct span a, int64_t a_elements, struct span b, int64_t b_elements)
{
    return a.buffer == b.buffer && a.offset < b.offset + (size_t)b_elements * ELEMENT_BYTES &&
           b.offset < a.offset + (size_t)a_elements * ELEMENT_BYTES;
}

/* A variable that an earlier assignment reads must keep its value until that has run. The compiler
 * sees to it that none is read or written after it has been written. */
static bool is_read(const struct pending_updates *list, struct span to, int64_t elements)
{
    bool found = false;
    for (int i = 1; i < list->count; i += 2)
        found |= overlap(list->tensors[i + 1], list->args.table.list.counts[i], to, elements);
    return found;
}

/* A plain copy has no halt flag, and runs at once. */
static bool is_assignment(const struct instruction *instruction)
{
    return instruction &&
           (instruction->kind == INSTRUCTION_ASSIGN ||
            instruction->kind == INSTRUCTION_INCREMENT) &&
           instruction->operands[1];
}

bool queue_assignment(struct gpu_queue *queue, const struct instruction *assignment,
                      const struct span *operands)
{
    struct pending_updates *list = queue->updates;
    if (is_read(list, operands[0], assignment->count) && !launch_list(queue, KERNEL_assign))
        return false;
    struct span from = assignment->kind == INSTRUCTION_ASSIGN ? operands[2] : (struct span){0};
    add_to_list(list, operands[1], operands[0], assignment->count);
    add_to_list(list, operands[1], from, 0);
    return (uses_speedup(queue->backend, FEATURE_FUSED_OPTIMIZER) && operands[1].buffer &&
            is_assignment(assignment->next) && list->count + 2 < KERNEL_TENSORS) ||
           launch_list(queue, KERNEL_assign);
}

bool queue_copies(struct gpu_queue *queue, const struct copy *copies, int count)
{
    struct pending_updates *list = queue->updates;
    const struct span no_flag = {0};
    for (int i = 0; i < count; i++) {
        add_to_list(list, no_flag, copies[i].to, (int64_t)(copies[i].bytes / ELEMENT_BYTES));
        add_to_list(list, no_flag, copies[i].from, 0);
        if ((i + 1 == count || list->count + 2 >= KERNEL_TENSORS) &&
            !launch_list(queue, KERNEL_assign))
            return false;
    }
    return true;
}
