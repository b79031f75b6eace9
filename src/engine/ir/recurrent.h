/* The operands of the two recurrent instructions, and how their gates divide into products. */
#ifndef RECURD_ENGINE_IR_RECURRENT_H
#define RECURD_ENGINE_IR_RECURRENT_H

#include "engine/ir/instruction.h"

#include <stdbool.h>

/* Sequences are [batch, steps, width], states [batch, units] and the mask [batch, steps].
 * Every output may be absent, and so may the inputs from the bias on: a bias or a state is then
 * zeros, and the others ones. */
enum recurrent_operand {
    FORWARD_SEQUENCE,
    FORWARD_HIDDEN,
    FORWARD_CELL,
    FORWARD_LAST,  /* only with a mask: what the sequence has for the step computed last */
    FORWARD_SAVED, /* present when a gradient follows, and the back end's own */
    FORWARD_X,
    FORWARD_KERNEL,
    FORWARD_RECURRENT_KERNEL,
    FORWARD_BIAS,
    FORWARD_FIRST_HIDDEN,
    FORWARD_FIRST_CELL,
    FORWARD_MASK,
    /* Dropout: each gate's factors, at every step. The first come only with the second. */
    FORWARD_INPUT_FACTORS,  /* [batch, gates, inputs] */
    FORWARD_HIDDEN_FACTORS, /* [batch, gates, units] */
    FORWARD_OPERANDS,
};

/* Every output may be absent, and an absent gradient is zeros. The inputs from X to HIDDEN_FACTORS
 * are the forward pass's. SEQUENCE and CELL are present only if that wrote them. SAVED is
 * overwritten. */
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
    BACKWARD_BIAS,
    BACKWARD_FIRST_HIDDEN,
    BACKWARD_FIRST_CELL,
    BACKWARD_MASK,
    BACKWARD_INPUT_FACTORS,
    BACKWARD_HIDDEN_FACTORS,
    BACKWARD_SEQUENCE,
    BACKWARD_CELL,
    BACKWARD_SAVED,
    BACKWARD_DSEQUENCE,
    BACKWARD_DHIDDEN,
    BACKWARD_DCELL,
    BACKWARD_DLAST,
    BACKWARD_OPERANDS,
};

/* What a back end must know of either instruction to plan it. */
struct recurrent_form {
    bool forward, masked, has_input_dropout, has_recurrent_dropout, has_sequence, has_cell;
    bool has_dx, has_dsequence; /* the gradient's alone */
    struct value *saved;        /* NULL if no gradient follows */
};

struct recurrent_form recurrent_form(const struct instruction *instruction);

/* The instruction that reads what a forward pass has saved; NULL if there is none. */
struct instruction *find_gradient(const struct instruction *forward);

/* Gates whose recurrent product is one, since they multiply the same thing. `block` and `source`
 * are blocks of a record: see kernels/recurrent_record.h. */
struct gate_run {
    int first, count;
    int block;  /* where the product goes, and later its gradient */
    int source; /* what is multiplied */
};

/* Returns how many runs there are. */
int find_gate_runs(struct recurrent_params params, bool has_recurrent_dropout,
                   struct gate_run runs[MAX_GATES]);

#endif
