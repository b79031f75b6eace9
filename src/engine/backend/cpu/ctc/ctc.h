/* What execute.c calls for connectionist temporal classification. */
#ifndef RECURD_ENGINE_BACKEND_CPU_CTC_CTC_H
#define RECURD_ENGINE_BACKEND_CPU_CTC_CTC_H

#include "engine/backend/cpu/task.h"

#define prepare_ctc FOR_ISA(prepare_ctc)
#define run_ctc FOR_ISA(run_ctc)

void prepare_ctc(const struct team *team, struct instruction *instruction);
void run_ctc(const struct task *task);

#endif
