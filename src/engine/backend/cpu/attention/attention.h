/* What execute.c calls for attention. */
#ifndef RECURD_ENGINE_BACKEND_CPU_ATTENTION_ATTENTION_H
#define RECURD_ENGINE_BACKEND_CPU_ATTENTION_ATTENTION_H

#include "engine/backend/cpu/task.h"

#define prepare_attention FOR_ISA(prepare_attention)
#define run_attention FOR_ISA(run_attention)

void prepare_attention(const struct team *team, struct instruction *instruction);
void run_attention(const struct task *task);

#endif
