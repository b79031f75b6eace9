/* The CTC loss of one sample. kernels/ctc_abi.h has the method. */
#ifndef RECURD_ENGINE_BACKEND_CPU_CTC_LOSS_H
#define RECURD_ENGINE_BACKEND_CPU_CTC_LOSS_H

#include "engine/backend/cpu/task.h"

#define ctc_loss_scratch_floats FOR_ISA(ctc_loss_scratch_floats)
#define compute_ctc_loss FOR_ISA(compute_ctc_loss)

size_t ctc_loss_scratch_floats(const struct ctc_params *p, bool with_derivatives);
void compute_ctc_loss(const struct task *task, int64_t sample, float *scratch);

#endif
