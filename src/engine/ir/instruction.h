/* What back ends execute. Operations are lowered to these, with every shape known. */
#ifndef RECURD_ENGINE_IR_INSTRUCTION_H
#define RECURD_ENGINE_IR_INSTRUCTION_H

#include "engine/ir/shape.h"
#include "memory/arena.h"

#define MAX_OPERANDS 24

/* Operands are listed outputs first; `?` marks one that may be absent. No output overlaps an input.
 * An update writes variables, and does nothing while its `halt` flag is set. Any other
 * instruction that is given the flag sets it on meeting a number that is out of range: see
 * halt_codes.h.
 */
enum instruction_kind {
    INSTRUCTION_FILL,               /* out */
    INSTRUCTION_CAST,               /* out | x, halt? */
    INSTRUCTION_UNARY,              /* y | x */
    INSTRUCTION_UNARY_GRADIENT,     /* dx | x, y, dy */
    INSTRUCTION_BINARY,             /* out | left, right, halt? */
    INSTRUCTION_WHERE,              /* out | condition, if it holds, otherwise */
    INSTRUCTION_RANDOM,             /* y | x?, step */
    INSTRUCTION_REARRANGE,          /* out | x: a transposition or a broadcast */
    INSTRUCTION_WINDOWS,            /* windows | x: also a slice, or padding */
    INSTRUCTION_FOLD,               /* dx | dwindows */
    INSTRUCTION_CONCATENATE,        /* out | parts... */
    INSTRUCTION_GATHER,             /* out | x, ids */
    INSTRUCTION_SCATTER,            /* dx | dout, ids */
    INSTRUCTION_REDUCE,             /* out | x */
    INSTRUCTION_SCAN,               /* out | x */
    INSTRUCTION_EXTREME_POSITION,   /* positions | x */
    INSTRUCTION_TOP_K,              /* positions | x */
    INSTRUCTION_SUM_ABOVE,          /* sums | x, weights, thresholds */
    INSTRUCTION_SOFTMAX,            /* y | x */
    INSTRUCTION_CROSSENTROPY,       /* losses?, derivatives? | logits, targets */
    INSTRUCTION_MATMUL,             /* out | left, right, bias? */
    INSTRUCTION_INTEGER_REDUCE,     /* out | x, halt? */
    INSTRUCTION_INTEGER_SCAN,       /* out | x, halt */
    INSTRUCTION_INTEGER_MATMUL,     /* out | left, right, halt */
    INSTRUCTION_RECURRENT,          /* enum recurrent_operand, in recurrent.h */
    INSTRUCTION_RECURRENT_GRADIENT, /* enum recurrent_gradient_operand */
    INSTRUCTION_CHECK_FINITE,       /* halt | x */
    INSTRUCTION_OPTIMIZE,           /* enum optimizer_operand */
    INSTRUCTION_ASSIGN,             /* to | halt?, from */
    INSTRUCTION_INCREMENT,          /* counter | halt */
    INSTRUCTION_ACCUMULATE,         /* totals[2, count] | halt, x: see add_compensated */
    INSTRUCTION_VIEW,               /* never reaches a back end */
};

/* out[rows, columns] = left[rows, depth] right[depth, columns]; a transposed operand is stored
 * with its two axes exchanged. */
struct matmul_params {
    int32_t rows, columns, depth;
    bool transpose_left, transpose_right;
    int32_t batches; /* products, each with three matrices of its own; several have no bias */
};

enum placement {
    PLACEMENT_ARENA,
    PLACEMENT_INPUT, /* the step's block of inputs */
    PLACEMENT_FIXED, /* a variable, or the halt flag */
    PLACEMENT_VIEW,  /* another value's bytes */
};

struct value {
    struct shape shape;
    enum placement placement;
    struct block block;              /* the size; in the arena or the inputs, also the address */
    struct span span;                /* PLACEMENT_FIXED */
    const struct variable *variable; /* PLACEMENT_FIXED */
    struct value *viewed;            /* PLACEMENT_VIEW; never itself a view */

    /* Used while compiling. */
    const struct origin *origin; /* see id_checks.h */
    bool is_length;              /* an int32 scalar that is known already */
    int32_t length;              /* its value */
    float checked_below;         /* its magnitude is checked against this, if it is not 0 */
    bool after_gradient;         /* computed from a gradient */
    bool needed;                 /* something that runs reads it */
    bool written;                /* an update has been scheduled for it */
    bool varies;                 /* depends on a source of the gradient being taken */
    struct value *gradient;      /* of that loss, so far */
};

/* The value that owns a view's bytes. */
static inline struct value *value_storage(struct value *value)
{
    return value->placement == PLACEMENT_VIEW ? value->viewed : value;
}

struct builder;

/* An instruction's place in a micro-batched program; see microbatch.h. */
struct repetition {
    uint32_t loop, iterations; /* neighbours in the same loop, which is not 0, repeat together */
    int sliding_operand;       /* starts first_byte + iteration * step_bytes into its value */
    size_t first_byte, step_bytes;
};

struct instruction {
    enum instruction_kind kind;
    int output_count, operand_count;
    struct value *operands[MAX_OPERANDS];
    uint32_t weak_operands; /* bits: inputs that are passed only if something else needs them */
    int64_t count;          /* elements visited, for instructions that visit each */
    bool trains;            /* it is an optimizer's update */
    bool is_check;          /* it only tests its input, before any update runs */
    int rate_operand;       /* its learning rate; 0 if it has none */
    int32_t halt_code;      /* what it sets the halt flag to; 0 if it never does */
    union {
        union kernel_params kernel;
        struct matmul_params matmul;
        struct recurrent_params recurrent;
    } params;

    /* Emits the gradients of its inputs. NULL if it cannot be differentiated. */
    void (*differentiate)(struct builder *builder, struct instruction *instruction);
    /* Says why it has halted a step, from the bits of the element at fault. Required if it is given
     * the halt flag and is not an update. */
    void (*explain_halt)(const struct instruction *instruction, int32_t bits, struct error *error);
    /* Optional. In a loop: adapts a copy of it to one iteration. */
    void (*set_iteration)(struct instruction *copy, uint32_t iteration);
    const char *node_name; /* the graph's, unless it has a halt_code */
    struct repetition repetition;

    /* Set by the back end's `prepare`. */
    struct block scratch;
    void *prepared;
    size_t prepared_bytes; /* host memory behind `prepared` that grows with the shape */

    struct instruction *previous, *next;
};

/* How many elements of each of a concatenation's rows come from operand `part`. */
static inline int32_t part_width(const struct instruction *concatenate, int part)
{
    return shape_elements(concatenate->operands[part]->shape) /
           (int32_t)(concatenate->count / concatenate->params.kernel.place.row_width);
}

#endif
