/* Loops. A loop's body is a run of neighbouring instructions in the one list, each of which names
 * its loop. What the body computes is another tensor in each iteration, and cannot be read from
 * outside. It reads what was computed before the loop freely. Four instructions, the ports, carry
 * everything else across:
 *
 *   ELEMENT  x = xs[i]
 *   STATE    now = first, and then the last iteration's next; final = the last next
 *   STACK    ys[i] = y
 *   TOTAL    total = the sum of every iteration's term
 *
 * The index i counts down in a loop that runs in reverse. The compiler replaces the ports by
 * addresses that move with i, so a back end is only given the same instructions again. */
#ifndef RECURD_ENGINE_IR_LOOP_H
#define RECURD_ENGINE_IR_LOOP_H

#include "engine/ir/instruction.h"

/* Depth 0 is kept for the loop over micro-batches, which has no ports. */
#define MAX_LOOP_DEPTH 8
/* Of a loop and those around it together. A step cannot be stopped before the last. */
#define MAX_LOOP_ITERATIONS (1 << 20)

enum state_operand {
    STATE_NOW,
    STATE_FINAL,
    STATE_FIRST,
    STATE_NEXT,
};

struct loop {
    struct loop *outer;
    int depth;
    int32_t iterations;
    bool reverse;
    /* Only its states are kept for the gradient, which computes the rest of each iteration again.
     * So nothing is batched across its iterations either. */
    bool is_checkpointed;

    /* Used while compiling. */
    struct instruction *before;     /* until it ends: the one that its body follows */
    struct instruction *member;     /* from then on: one in its body */
    struct loop *forward;           /* that it is the gradient of */
    struct outer_term *outer_terms; /* see ops/gradient.h */
    struct loop *counterpart;       /* for one pass, which leaves it NULL again */
    uint32_t first_position, last_position;
};

/* Whether `inner` is that loop or lies in it. Everything lies in NULL. */
static inline bool is_within(const struct loop *inner, const struct loop *loop)
{
    while (inner && inner != loop)
        inner = inner->outer;
    return inner == loop;
}

/* The loop directly within `outer` that holds `inner`, or is it. */
static inline struct loop *loop_within(const struct loop *outer, struct loop *inner)
{
    while (inner->outer != outer)
        inner = inner->outer;
    return inner;
}

static inline bool is_port(const struct instruction *instruction)
{
    return instruction->kind > INSTRUCTION_VIEW;
}

/* How often an instruction in it runs in one step. */
static inline int64_t loop_repeats(const struct loop *loop)
{
    int64_t repeats = 1;
    for (; loop; loop = loop->outer)
        repeats *= loop->iterations;
    return repeats;
}

/* A loop's place in the list. Either neighbour is NULL at an end of that. */
struct body {
    struct loop *loop;
    struct instruction *before, *after;
};

static inline struct body body_around(struct loop *loop, struct instruction *member)
{
    struct body body = {loop, member, member};
    while (body.before && is_within(body.before->loop, loop))
        body.before = body.before->previous;
    while (body.after && is_within(body.after->loop, loop))
        body.after = body.after->next;
    return body;
}

#endif
