/* What execute.c calls for convolution and pooling. */
#ifndef RECURD_ENGINE_BACKEND_CPU_CONVOLUTION_CONVOLUTION_H
#define RECURD_ENGINE_BACKEND_CPU_CONVOLUTION_CONVOLUTION_H

#include "engine/backend/cpu/task.h"

#define prepare_convolution FOR_ISA(prepare_convolution)
#define run_convolution FOR_ISA(run_convolution)

void prepare_convolution(const struct team *team, struct instruction *instruction);
void run_convolution(const struct task *task);

#endif
