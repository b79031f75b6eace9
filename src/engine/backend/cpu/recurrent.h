/* Recurrent layers. Input projections and weight gradients are products outside the time loop, and
 * masked steps take part in neither. */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_H

#include "engine/backend/cpu/isa.h"

#define prepare_recurrent FOR_ISA(prepare_recurrent)
#define recurrent_forward FOR_ISA(recurrent_forward)
#define recurrent_backward FOR_ISA(recurrent_backward)

void prepare_recurrent(const struct team *team, struct instruction *instruction);
void recurrent_forward(struct team *team, struct recurrent_params params, float *const *operands,
                       float *scratch);
void recurrent_backward(struct team *team, struct recurrent_params params, float *const *operands,
                        float *scratch);

#endif
