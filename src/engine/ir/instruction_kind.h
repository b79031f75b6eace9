/* The kinds of instruction, and the operands of each. */
#ifndef RECURD_ENGINE_IR_INSTRUCTION_KIND_H
#define RECURD_ENGINE_IR_INSTRUCTION_KIND_H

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
    INSTRUCTION_FUSED,              /* outputs... | inputs...: see fusion.h */
    INSTRUCTION_RANDOM,             /* y | x?, step */
    INSTRUCTION_SAMPLE,             /* y | step, a, b?: of a distribution with parameters */
    INSTRUCTION_REARRANGE,          /* out | x: a transposition or a broadcast */
    INSTRUCTION_WINDOWS,            /* windows | x: also a slice, or padding */
    INSTRUCTION_FOLD,               /* dx | dwindows */
    INSTRUCTION_CONCATENATE,        /* out | parts... */
    INSTRUCTION_GATHER,             /* out | x, ids */
    INSTRUCTION_SCATTER,            /* dx | dout, ids */
    INSTRUCTION_SPLICE,             /* out | x, block, start */
    INSTRUCTION_REDUCE,             /* out | x */
    INSTRUCTION_CUMULATE,           /* out | x */
    INSTRUCTION_EXTREME_POSITION,   /* positions | x */
    INSTRUCTION_TOP_K,              /* positions | x */
    INSTRUCTION_SORT,               /* positions | x */
    INSTRUCTION_SEARCH,             /* places | sorted, values */
    INSTRUCTION_SEGMENTS,           /* out | x, order, starts, halt? */
    INSTRUCTION_ROOTS,              /* roots */
    INSTRUCTION_FOURIER,            /* y | x, roots */
    INSTRUCTION_SUM_ABOVE,          /* sums | x, weights, thresholds */
    INSTRUCTION_SOFTMAX,            /* y | x */
    INSTRUCTION_CROSSENTROPY,       /* losses?, derivatives? | logits, targets */
    INSTRUCTION_MATMUL,             /* out | left, right, bias? */
    INSTRUCTION_PACK,               /* packed | right: only on the CPU */
    INSTRUCTION_INTEGER_REDUCE,     /* out | x, halt? */
    INSTRUCTION_INTEGER_CUMULATE,   /* out | x, halt */
    INSTRUCTION_INTEGER_MATMUL,     /* out | left, right, halt */
    INSTRUCTION_RECURRENT,          /* enum recurrent_operand, in recurrent.h */
    INSTRUCTION_RECURRENT_GRADIENT, /* enum recurrent_gradient_operand */
    INSTRUCTION_CONVOLUTION,        /* see kernels/convolution_abi.h */
    INSTRUCTION_ATTENTION,          /* see kernels/attention_abi.h */
    INSTRUCTION_CTC,                /* see kernels/ctc_abi.h */
    INSTRUCTION_CHECK_FINITE,       /* halt | x */
    INSTRUCTION_OPTIMIZE,           /* enum optimizer_operand */
    INSTRUCTION_ASSIGN,             /* to | halt?, from */
    INSTRUCTION_INCREMENT,          /* counter | halt */
    INSTRUCTION_ACCUMULATE,         /* totals[2, count] | halt, x: see add_compensated */
    /* The rest never reach a back end. All but the first join a loop to what is around it. */
    INSTRUCTION_VIEW,    /* out | x */
    INSTRUCTION_ELEMENT, /* x | xs: this iteration's part of a sequence */
    INSTRUCTION_STATE,   /* enum state_operand, in loop.h */
    INSTRUCTION_STACK,   /* ys | y: every iteration's, in the order of a sequence */
    INSTRUCTION_TOTAL,   /* total | term: the sum over the iterations */
};

#endif
