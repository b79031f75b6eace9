/* What back ends execute. Operations are lowered to these, with every shape known. */
#ifndef RECURD_ENGINE_INSTRUCTION_H
#define RECURD_ENGINE_INSTRUCTION_H

#include "engine/shape.h"
#include "memory/arena.h"

#define MAX_OPERANDS 17

/* Operands are listed outputs first; `?` marks one that may be absent. No output overlaps an input.
 * An update writes variables, and does nothing while its `halt` flag is set. */
enum instruction_kind {
    INSTRUCTION_FILL,               /* out */
    INSTRUCTION_CAST,               /* out | x */
    INSTRUCTION_UNARY,              /* y | x */
    INSTRUCTION_UNARY_GRADIENT,     /* dx | x, y, dy */
    INSTRUCTION_BINARY,             /* out | left, right */
    INSTRUCTION_DROPOUT,            /* y | x, step */
    INSTRUCTION_REDUCE,             /* out | x */
    INSTRUCTION_ARGMAX,             /* positions | x */
    INSTRUCTION_SOFTMAX,            /* y | x */
    INSTRUCTION_CROSSENTROPY,       /* losses?, slopes? | logits, targets */
    INSTRUCTION_MATMUL,             /* out | left, right, bias? */
    INSTRUCTION_RECURRENT,          /* enum recurrent_operand */
    INSTRUCTION_RECURRENT_GRADIENT, /* enum recurrent_gradient_operand */
    INSTRUCTION_CHECK_FINITE,       /* halt | x */
    INSTRUCTION_ADAM,               /* weight, mean, variance | halt, gradient, rate, iterations */
    INSTRUCTION_ASSIGN,             /* to | halt?, from */
    INSTRUCTION_INCREMENT,          /* counter | halt */
    INSTRUCTION_VIEW,               /* never reaches a back end */
};

/* Sequences are [batch, steps, width] and states [batch, units]. Every output may be absent; an
 * absent state is zeros. SAVED is present when a gradient follows, and is the back end's own. */
enum recurrent_operand {
    FORWARD_SEQUENCE,
    FORWARD_HIDDEN,
    FORWARD_CELL,
    FORWARD_SAVED,
    FORWARD_X,
    FORWARD_KERNEL,
    FORWARD_RECURRENT_KERNEL,
    FORWARD_BIAS,
    FORWARD_FIRST_HIDDEN,
    FORWARD_FIRST_CELL,
};

/* Every output may be absent, and an absent gradient is zeros. SEQUENCE is present only if the
 * forward pass wrote it. SAVED is overwritten. */
enum recurrent_gradient_operand {
    BACKWARD_DX,
    BACKWARD_DKERNEL,
    BACKWARD_DRECURRENT_KERNEL,
    BACKWARD_DBIAS,
    BACKWARD_DFIRST_HIDDEN,
    BACKWARD_DFIRST_CELL,
    BACKWARD_X,
    BACKWARD_KERNEL,
    BACKWARD_RECURRENT_KERNEL,
    BACKWARD_FIRST_HIDDEN,
    BACKWARD_FIRST_CELL,
    BACKWARD_SEQUENCE,
    BACKWARD_SAVED,
    BACKWARD_DSEQUENCE,
    BACKWARD_DHIDDEN,
    BACKWARD_DCELL,
};

/* out[rows, columns] = left[rows, depth] right[depth, columns]; a transposed operand is stored
 * with its two axes exchanged. */
struct matmul_params {
    int32_t rows, columns, depth;
    bool transpose_left, transpose_right;
};

enum cell {
    CELL_LSTM,
    CELL_GRU,
};

struct recurrent_params {
    enum cell cell;
    int32_t batch, steps, inputs, units, gates;
};

enum value_home {
    HOME_ARENA,
    HOME_INPUT, /* the step's block of inputs */
    HOME_FIXED, /* a variable, or the halt flag */
    HOME_VIEW,  /* another value's bytes */
};

struct value {
    struct shape shape;
    enum value_home home;
    struct block block;              /* the size; in the arena or the inputs, also the address */
    struct span span;                /* HOME_FIXED */
    const struct variable *variable; /* HOME_FIXED */
    struct value *viewed;            /* HOME_VIEW; never itself a view */

    /* Used while compiling. */
    int32_t id_limit;       /* every element must be below this, if it is not 0 */
    float checked_below;    /* its magnitude is checked against this, if it is not 0 */
    bool after_gradient;    /* computed from a gradient */
    bool needed;            /* something that runs reads it */
    bool written;           /* an update has been scheduled for it */
    bool varies;            /* depends on a source of the gradient being taken */
    struct value *gradient; /* of that loss, so far */
};

struct builder;

struct instruction {
    enum instruction_kind kind;
    int output_count, operand_count;
    struct value *operands[MAX_OPERANDS];
    uint32_t weak_operands; /* bits: inputs that are passed only if something else needs them */
    int64_t count;          /* elements visited, for instructions that visit each */
    union {
        union kernel_params kernel;
        struct matmul_params matmul;
        struct recurrent_params recurrent;
    } params;

    /* Emits the gradients of its inputs. NULL if it cannot be differentiated. */
    void (*differentiate)(struct builder *builder, struct instruction *instruction);
    const char *node_name; /* for messages while compiling */

    /* Set by the back end's `prepare`. */
    struct block scratch;
    void *prepared;
    size_t prepared_bytes; /* host memory behind `prepared` that grows with the shape */

    struct instruction *previous, *next;
};

#endif
