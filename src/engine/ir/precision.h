/* What the two factors of a matrix product may be rounded to. Tensors, sums and all other
 * arithmetic are float32 whatever this says, and a back end may always be more exact. */
#ifndef RECURD_ENGINE_IR_PRECISION_H
#define RECURD_ENGINE_IR_PRECISION_H

enum precision {
    PRECISION_FLOAT32,
    PRECISION_TF32,     /* 10 bits of fraction, and float32's range */
    PRECISION_BFLOAT16, /* 7 bits, and float32's range */
    PRECISION_FLOAT16,  /* 10 bits, from 6e-5 to 65,504 */
    PRECISION_UNSTATED, /* the device's default; no back end sees it */
};

#define PRECISION_WORDS "float32", "tf32", "bfloat16", "float16"

/* Gradients are often too small for float16. TF32 is as exact, so the loss needs no scaling. */
static inline enum precision gradient_precision(enum precision forward)
{
    return forward == PRECISION_FLOAT16 ? PRECISION_TF32 : forward;
}

#endif
