/* What back ends execute. Operations are lowered to these, with every shape known. */
#ifndef RECURD_ENGINE_IR_INSTRUCTION_H
#define RECURD_ENGINE_IR_INSTRUCTION_H

#include "engine/ir/instruction_kind.h"
#include "engine/ir/precision.h"
#include "engine/ir/shape.h"
#include "memory/arena.h"

#define MAX_OPERANDS 24
/* Instructions that run as one. */
#define MAX_TOGETHER 4

/* out[rows, columns] = left[rows, depth] right[depth, columns]; a transposed operand is stored
 * with its two axes exchanged. */
struct matmul_params {
    int32_t rows, columns, depth;
    bool transpose_left, transpose_right;
    int32_t batches; /* products, each with three matrices of its own; several have no bias */
    bool is_packed;  /* `right` is the result of INSTRUCTION_PACK */
};

enum placement {
    PLACEMENT_ARENA,
    PLACEMENT_INPUT, /* the step's block of inputs */
    PLACEMENT_FIXED, /* a variable, or the halt flag */
    PLACEMENT_VIEW,  /* another value's bytes */
    PLACEMENT_PART,  /* some of another value's bytes */
};

/* The value that a part lies in is cut into slots. In a loop's iteration i, the part starts at slot
 * (first + i) % slots. Without a loop it starts at `first`. */
struct slot {
    const struct loop *loop;
    int32_t first, slots;
    size_t slot_bytes;
};

struct value {
    struct shape shape;
    enum placement placement;
    struct block block;              /* the size; in the arena or the inputs, also the address */
    struct span span;                /* PLACEMENT_FIXED */
    const struct variable *variable; /* PLACEMENT_FIXED */
    struct value *viewed;            /* PLACEMENT_VIEW and PLACEMENT_PART */
    const struct slot *part;         /* PLACEMENT_PART */

    /* Used while compiling. */
    struct instruction *producer; /* NULL unless exactly one instruction writes it, not an update */
    struct loop *loop;            /* in each of whose iterations it is another tensor */
    const struct origin *origin;  /* see id_checks.h */
    struct value *gradient;       /* of the loss whose gradient is being taken, so far */
    struct value *counterpart;    /* for one pass, which leaves it NULL again */
    int32_t length;               /* see is_length */
    int32_t readers;              /* for one pass */
    float checked_below;          /* its magnitude is checked against this, if it is not 0 */
    bool is_length;               /* an int32 scalar whose value is known already */
    bool after_gradient;          /* computed from a gradient */
    bool is_kept;                 /* in memory, for the gradient statistics */
    bool needed;                  /* something that runs reads it */
    bool written;                 /* an instruction has been emitted for it */
    bool is_updated;              /* an update has been scheduled for it */
    bool varies;                  /* depends on a source of the gradient being taken */
    bool reaches_loss;            /* that loss depends on it */
    bool is_marked;               /* for one pass */
};

/* The value whose elements a view has. */
static inline struct value *value_storage(struct value *value)
{
    while (value->placement == PLACEMENT_VIEW)
        value = value->viewed;
    return value;
}

/* The value that owns the bytes of a view or a part. */
static inline struct value *value_owner(struct value *value)
{
    while (value->viewed)
        value = value->viewed;
    return value;
}

/* Whether a step's instructions see the same numbers in it throughout. Micro-batching writes some
 * values again. */
static inline bool is_unchanging(struct value *value)
{
    value = value_storage(value);
    return value->producer || value->placement != PLACEMENT_ARENA;
}

struct builder;

/* One operand starts first_byte + i step_bytes into its value, in micro-batch i. */
struct slide {
    int operand;
    size_t first_byte, step_bytes;
};

struct instruction {
    enum instruction_kind kind;
    int output_count, operand_count;
    struct value *operands[MAX_OPERANDS];
    uint32_t weak_operands;   /* bits: inputs that are passed only if something else needs them */
    int64_t count;            /* elements visited, for instructions that visit each */
    bool trains;              /* it is an optimizer's update */
    bool is_check;            /* it only tests its input, before any update runs */
    bool runs_with_next;      /* see passes/pairing.h and stacking.h */
    int rate_operand;         /* its learning rate; 0 if it has none */
    int32_t halt_code;        /* what it sets the halt flag to; 0 if it never does */
    enum precision precision; /* of its matrix products */
    union {
        union kernel_params kernel;
        struct matmul_params matmul;
        struct recurrent_params recurrent;
        const struct fusion *fusion;
    } params;

    /* Emits the gradients of its inputs. NULL if it cannot be differentiated. */
    void (*differentiate)(struct builder *builder, struct instruction *instruction);
    /* Says why it has halted a step, from the bits of the element at fault. Required if it is given
     * the halt flag and is not an update. */
    void (*explain_halt)(const struct instruction *instruction, int32_t bits, struct error *error);
    /* Optional. Adapts a copy of it to one of a loop's micro-batches. */
    void (*set_microbatch)(struct instruction *copy, uint32_t microbatch);
    const char *node_name; /* the graph's, unless it has a halt_code */
    struct loop *loop;     /* the innermost that repeats it: see loop.h */
    struct slide slide;
    struct instruction *group; /* while fusing: the first of those that it runs as one with */
    bool is_marked;            /* for one pass */

    /* Set by the back end's `prepare`. */
    struct block scratch;
    struct block *kept;    /* optional; lasts from step to step, and instructions may share it */
    struct block own_kept; /* what that points to, unless the back end has another place for it */
    void *prepared;
    size_t prepared_bytes; /* host memory behind `prepared` that grows with the shape */

    struct instruction *previous, *next;
};

// NOLINTBEGIN(bugprone-macro-parentheses): these declare the name
#define FOR_OPERANDS(name, instruction, first, end)                                                \
    for (struct value *const *at_##name = (instruction)->operands + (first), *name;                \
         at_##name < (instruction)->operands + (end); at_##name++)                                 \
        for (name = *at_##name; name; name = NULL)
// NOLINTEND(bugprone-macro-parentheses)
/* Both skip those that are absent. */
#define FOR_EACH_OUTPUT(name, instruction)                                                         \
    FOR_OPERANDS(name, instruction, 0, (instruction)->output_count)
#define FOR_EACH_INPUT(name, instruction)                                                          \
    FOR_OPERANDS(name, instruction, (instruction)->output_count, (instruction)->operand_count)

/* Then it runs after the forward pass, wherever it was emitted. */
static inline bool is_after_gradient(const struct instruction *instruction)
{
    FOR_EACH_OUTPUT(output, instruction)
        return output->after_gradient;
    return false;
}

static inline bool is_recurrent(const struct instruction *instruction)
{
    return instruction->kind == INSTRUCTION_RECURRENT ||
           instruction->kind == INSTRUCTION_RECURRENT_GRADIENT;
}

/* How many elements of each of a concatenation's rows come from operand `part`. */
static inline int32_t part_width(const struct instruction *concatenate, int part)
{
    return shape_elements(concatenate->operands[part]->shape) /
           (int32_t)(concatenate->count / concatenate->params.kernel.place.row_width);
}

#endif
