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

/* The next one for the run from `first` to `last`. It leaves the run marked, and what depends on
 * that up to the partner. */
static struct instruction *find_partner(const struct backend *backend, struct instruction *first,
                                        struct instruction *last)
{
    for (struct instruction *member = first; member != last->next; member = member->next)
        member->is_marked = true;
    struct instruction *at = last->next;
    for (int distance = 0; at && !at->loop && distance < MAX_DISTANCE; at = at->next, distance++) {
        /* An earlier run stays as it is. */
        if (at->runs_with_next)
            return NULL;
        at->is_marked = follows_marked(first, at);
        if (!at->is_marked && is_after_gradient(at) == is_after_gradient(first) &&
            (backend->can_pair(backend, last, at) || backend->can_pair(backend, at, first)))
            return at;
    }
    return NULL;
}

static void move_before(struct builder *builder, struct instruction *moved,
                        struct instruction *position)
{
    builder->position = position;
    build_remove(builder, moved);
    build_insert(builder, moved);
    builder->position = NULL;
}

/* What depends on the run goes after its new member, and the rest of what lies between before it.
 * Returns whether there was one. */
static bool extend_run(struct builder *builder, const struct backend *backend,
                       struct instruction **first, struct instruction **last)
{
    struct instruction *partner = find_partner(backend, *first, *last);
    if (!partner)
        return false;
    struct instruction *after = partner->next;
    for (struct instruction *at = (*last)->next, *next; at != partner; at = next) {
        next = at->next;
        move_before(builder, at, at->is_marked ? after : *first);
    }
    if (backend->can_pair(backend, *last, partner)) {
        (*last)->runs_with_next = true;
        *last = partner;
    } else {
        move_before(builder, partner, *first);
        partner->runs_with_next = true;
        *first = partner;
    }
    return true;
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
        struct instruction *before = at->previous, *first = at, *last = at;
        int count = 1, most = is_recurrent(at) ? 2 : MAX_TOGETHER;
        while (may && count < most && extend_run(builder, backend, &first, &last))
            count++;
        at = count > 1 ? following(builder, before) : at->next;
    }
}
