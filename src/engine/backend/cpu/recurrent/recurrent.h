/* Recurrent layers on the CPU. kernels/recurrent_record.h has the cells' equations.
 *
 * Only h U depends on the step before, so the rest is taken out of the time loop, as large
 * products. Let n be the number of steps, over all samples, that are not masked, and let width be
 * gates * units. Each such step has a record, in the order of recurrent_order.h.
 *
 *   Forward   records[n, width] = x[n, inputs] W + b. At each time step the loop then adds
 *             h[samples, units] U for the samples that are still running, and applies the gates.
 *   Backward  The loop runs from the last step to the first. It turns each record into d, the
 *             gradient of its gates' sums, and adds d U^T to the gradient of h. Afterwards
 *             dW = x^T d, dU = h^T d, dx = d W^T, and db is the sum of d's rows.
 *
 * Samples are independent, so each thread takes some of them through the whole
 * loop. If W fits in the cache beside U, the loop computes x W as well, a step at a time.
 *
 * A layer that only predicts keeps W and U packed from one call to the next. */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_H

#include "engine/backend/cpu/task.h"

#define prepare_recurrent FOR_ISA(prepare_recurrent)
#define can_pair_recurrent FOR_ISA(can_pair_recurrent)
#define pack_recurrent FOR_ISA(pack_recurrent)
#define recurrent_forward FOR_ISA(recurrent_forward)
#define recurrent_backward FOR_ISA(recurrent_backward)

void prepare_recurrent(const struct team *team, struct instruction *instruction);
bool can_pair_recurrent(const struct team *team, const struct instruction *first,
                        const struct instruction *second);
/* Fills the memory that a layer keeps. */
void pack_recurrent(const struct task *task);
void recurrent_forward(const struct task *task);
void recurrent_backward(const struct task *task);

#endif
