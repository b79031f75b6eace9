#include "engine/compiler/passes/pairing.h"

/* Bounds both the time to compile and how much longer tensors live. */
#define MAX_DISTANCE 24

/* A view moves no bytes, and what reads it is seen to read its owner. */
static bool writes_operand_of(const struct instruction *writer, const struct instruction *other)
{
    if (writer->kind == INSTRUCTION_VIEW || other->kind == INSTRUCTION_VIEW)
        return false;
    bool found = false;
    FOR_EACH_OUTPUT(output, writer) {
        FOR_OPERANDS(operand, other, 0, other->operand_count)
            found |= value_owner(operand) == value_owner(output);
    }
    return found;
}

/* Whether it must stay after a marked instruction from `first` on. */
static bool follows_marked(const struct instruction *first, const struct instruction *later)
{
    bool found = false;
    for (const struct instruction *at = first; at != later && !found; at = at->next)
        found = at->is_marked && (writes_operand_of(at, later) || writes_operand_of(later, at));
    return found;
}

static bool is_after_gradient(const struct instruction *instruction)
{
    FOR_EACH_OUTPUT(output, instruction)
        return output->after_gradient;
    return false;
}

/* Leaves `first` marked, and what depends on it up to the partner. */
static struct instruction *find_partner(const struct backend *backend, struct instruction *first)
{
    first->is_marked = true;
    struct instruction *at = first->next;
    for (int distance = 0; at && !at->loop && distance < MAX_DISTANCE; at = at->next, distance++) {
        /* An earlier pair stays as it is. */
        if (at->runs_with_next)
            return NULL;
        at->is_marked = follows_marked(first, at);
        if (!at->is_marked && is_after_gradient(at) == is_after_gradient(first) &&
            backend->can_pair(backend, first, at))
            return at;
    }
    return NULL;
}

/* What depends on the first goes after the second, and the rest of what lies between before both.
 */
static void make_neighbours(struct builder *builder, struct instruction *first,
                            struct instruction *second)
{
    struct instruction *after = second->next;
    for (struct instruction *at = first->next, *next; at != second; at = next) {
        next = at->next;
        builder->position = at->is_marked ? after : first;
        build_remove(builder, at);
        build_insert(builder, at);
    }
    builder->position = NULL;
    first->runs_with_next = true;
}

static bool is_paired(const struct instruction *instruction)
{
    return instruction->runs_with_next ||
           (instruction->previous && instruction->previous->runs_with_next);
}

void pair_instructions(struct builder *builder, const struct backend *backend)
{
    if (!backend->can_pair)
        return;
    for (struct instruction *at = builder->first; at;) {
        bool may = !at->loop && !is_paired(at) && backend->can_pair(backend, at, at);
        struct instruction *before = at->previous, *second = may ? find_partner(backend, at) : NULL;
        if (second)
            make_neighbours(builder, at, second);
        at = second ? following(builder, before) : at->next;
    }
}
