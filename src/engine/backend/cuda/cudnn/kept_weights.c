#include "engine/backend/cuda/cudnn/kept_weights.h"

static int find(const struct value *const values[MAX_STACK_WEIGHTS], struct value *value)
{
    int index = MAX_STACK_WEIGHTS - 1;
    while (index >= 0 && values[index] != value_owner(value))
        index--;
    return index;
}

int kept_weight_of(const struct kept_weights *kept, const struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_OPTIMIZE)
        return find(kept->weights, instruction->operands[OPTIMIZER_WEIGHT]);
    return instruction->kind == INSTRUCTION_CHECK_FINITE && kept->keeps_gradients
               ? find(kept->gradients, instruction->operands[1])
               : -1;
}

/* False unless each weight is a whole variable, and no other weight of the stack. */
static bool list_layer(const struct instruction *forward, int first, struct kept_weights *kept)
{
    const struct instruction *backward = find_gradient(forward);
    kept->keeps_gradients &= backward && !backward->loop;
    for (int i = 0; i < WEIGHTS_OF_A_LAYER; i++) {
        struct value *weight = forward->operands[FORWARD_KERNEL + i];
        if (weight && (!value_storage(weight)->variable || find(kept->weights, weight) >= 0))
            return false;
        kept->weights[first + i] = weight ? value_storage(weight) : NULL;
        kept->gradients[first + i] = backward ? backward->operands[BACKWARD_DKERNEL + i] : NULL;
    }
    return true;
}

/* Each gradient's optimizer copies it to Keras's layout. Until then, only checks may read it. */
static bool gradients_go_to_optimizers(const struct instruction *bottom,
                                       const struct kept_weights *kept)
{
    bool is_copied[MAX_STACK_WEIGHTS] = {0}, ok = true;
    for (const struct instruction *at = bottom; at; at = at->next) {
        for (int i = at->output_count; i < at->operand_count; i++) {
            int read = at->operands[i] ? find(kept->gradients, at->operands[i]) : -1;
            if (read < 0 || is_copied[read] || at->kind == INSTRUCTION_CHECK_FINITE)
                continue;
            is_copied[read] = at->kind == INSTRUCTION_OPTIMIZE && i == OPTIMIZER_GRADIENT &&
                              kept_weight_of(kept, at) == read;
            ok &= is_copied[read];
        }
    }
    for (int i = 0; i < MAX_STACK_WEIGHTS; i++)
        ok &= is_copied[i] || !kept->weights[i];
    return ok;
}

bool can_keep_weights(const struct instruction *bottom, struct kept_weights *kept)
{
    *kept = (struct kept_weights){.keeps_gradients = true};
    const struct instruction *at = bottom;
    bool can = list_layer(at, 0, kept);
    for (int first = WEIGHTS_OF_A_LAYER; can && at->runs_with_next; first += WEIGHTS_OF_A_LAYER)
        can = list_layer(at = at->next, first, kept);
    for (; can && at; at = at->next)
        for (int i = 0; i < at->output_count; i++)
            if (at->operands[i] && find(kept->weights, at->operands[i]) >= 0)
                can &= at->kind == INSTRUCTION_OPTIMIZE && i == OPTIMIZER_WEIGHT && !at->prepared;
    kept->keeps_gradients &= can && gradients_go_to_optimizers(bottom, kept);
    return can;
}
