/* The optimizers' formulas, which are Keras's. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_OPTIMIZER_H
#define RECURD_ENGINE_BACKEND_KERNELS_OPTIMIZER_H

#include "engine/backend/kernels/abi.h"
#include "engine/backend/kernels/dialect.h"

/* `iterations` counts the updates already made. Only Adam has it. */
INLINE float corrected_rate(struct optimizer_params p, float rate,
                            const GLOBAL uint32_t *iterations)
{
    if (!iterations)
        return rate;
    float step = (float)*iterations + 1.0f;
    return rate * sqrtf(1.0f - powf(p.beta_2, step)) / (1.0f - powf(p.beta_1, step));
}

/* r m / (sqrt(v / c) + e) = r sqrt(c) m / (sqrt(v) + e sqrt(c)), where c = 1 - beta_2^step. */
INLINE float corrected_epsilon(struct optimizer_params p, const GLOBAL uint32_t *iterations)
{
    if (!p.late_epsilon)
        return p.epsilon;
    return p.epsilon * sqrtf(1.0f - powf(p.beta_2, (float)*iterations + 1.0f));
}

/* Each moves the slots on, and returns what the weight loses. Adam adds epsilon to the root
 * before its bias is corrected. */
INLINE float adam_step(struct optimizer_params p, float rate, float gradient, GLOBAL float *mean,
                       GLOBAL float *variance, GLOBAL float *largest)
{
    float m = *mean += (gradient - *mean) * p.one_minus_beta_1;
    float v = *variance += (gradient * gradient - *variance) * p.one_minus_beta_2;
    if (p.rule & RULE_VARIANT)
        v = *largest = *largest > v ? *largest : v;
    return m * rate / (sqrtf(v) + p.epsilon);
}

INLINE float rmsprop_step(struct optimizer_params p, float rate, float gradient,
                          GLOBAL float *velocity, GLOBAL float *square, GLOBAL float *mean)
{
    float v = *square = p.beta_2 * *square + p.one_minus_beta_2 * (gradient * gradient);
    if (p.rule & RULE_VARIANT) {
        float m = *mean = p.beta_2 * *mean + p.one_minus_beta_2 * gradient;
        /* Rounding can take the variance of a steady gradient below zero. */
        v = v > m * m ? v - m * m : 0.0f;
    }
    float step = rate * gradient / sqrtf(v + p.epsilon);
    if (p.rule & RULE_MOMENTUM)
        step = *velocity = p.beta_1 * *velocity + step;
    return step;
}

INLINE float sgd_step(struct optimizer_params p, float rate, float gradient, GLOBAL float *velocity)
{
    if (!(p.rule & RULE_MOMENTUM))
        return gradient * rate;
    float v = *velocity = *velocity * p.beta_1 - gradient * rate;
    return p.rule & RULE_VARIANT ? gradient * rate - v * p.beta_1 : -v;
}

/* A slot that the rule lacks is not touched. */
INLINE void optimize_element(struct optimizer_params p, float rate, float corrected, float gradient,
                             GLOBAL float *weight, GLOBAL float *first, GLOBAL float *second,
                             GLOBAL float *third)
{
    float decayed = *weight - *weight * p.weight_decay * rate;
    if (p.rule & RULE_ADAM)
        *weight = decayed - adam_step(p, corrected, gradient, first, second, third);
    else if (p.rule & RULE_RMSPROP)
        *weight = decayed - rmsprop_step(p, rate, gradient, first, second, third);
    else
        *weight = decayed - sgd_step(p, rate, gradient, first);
}

#endif
