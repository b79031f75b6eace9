/* The part of abi.h for connectionist temporal classification.
 *
 * The loss is Graves's forward-backward algorithm, on logarithms. A sample's states are its labels
 * with a blank before, between and after them. At each step a path stays, moves on by one state, or
 * skips a blank between labels that differ. One sweep forward in time sums the paths that reach
 * each state, and one backward those that leave it. Their product, as a share of its step's total,
 * is how likely that state is then, and a logit's derivative is its probability less the shares of
 * its states. Each row has its largest element taken off, so long sequences keep their digits.
 * That shift comes off the scores first: the same score added at each step would round one way. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CTC_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_CTC_ABI_H

#include "engine/backend/kernels/numbers.h"

#define CTC_KERNEL_LIST(X)                                                                         \
    X(ctc_check)                                                                                   \
    X(ctc_loss)                                                                                    \
    X(ctc_derivatives)                                                                             \
    X(ctc_decode)

enum ctc_pass {
    CTC_CHECK, /* sizes | labels?, label_lengths?, lengths?, halt */
    CTC_LOSS,  /* this and the rest have the operands below */
    CTC_GREEDY,
    CTC_BEAM,
};

enum ctc_operand {
    CTC_LOSSES,      /* ?[batch] */
    CTC_DERIVATIVES, /* ?[batch, steps, classes] */
    CTC_PATHS = 0,   /* ?[batch, paths, steps], padded with -1 */
    CTC_PATH_SCORES, /* ?[batch, paths] */
    CTC_SCORES,      /* log-probabilities; for CTC_GREEDY, each step's largest logit */
    CTC_SIZES,       /* [batch] of struct ctc_sizes */
    CTC_LABELS,      /* [batch, labels]; for CTC_GREEDY, each step's class */
    CTC_LOGITS,      /* it is not read, but takes the gradient */
    CTC_OPERANDS,
};

/* One sample's. Both are 0 if it has a fault, so that later passes can trust them. */
struct ctc_sizes {
    int32_t steps, labels;
};

/* The halt flag's second word is a fault, plus CTC_FAULTS times the number at fault. */
enum ctc_fault {
    CTC_NO_FAULT,
    CTC_BAD_LENGTH,
    CTC_BAD_LABEL_LENGTH,
    CTC_BAD_LABEL,
    CTC_BLANK_LABEL,
    CTC_TOO_FEW_STEPS,
    CTC_FAULTS = 8,
};

#define CTC_LARGEST_REPORTED 250000000

struct ctc_params {
    int32_t pass;
    int32_t batch, steps, classes, labels, blank;
    int32_t zero_infinity; /* a sample that no path fits has the loss 0 */
    int32_t keeps_repeats, beam_width, paths;
};

#endif
