#include "engine/backend/cuda/cudnn/fallback_reasons.h"

#include "base/log.h"
#include "engine/backend/cuda/cudnn/recurrent_cudnn.h"

#define BECAUSE                                                                                    \
    "runs on recurd's general kernels, which are slower than its others or cuDNN, because "

const char *cuda_explain_fallback(const struct backend *backend,
                                  const struct instruction *instruction)
{
    if (instruction->kind != INSTRUCTION_RECURRENT || instruction->prepared)
        return NULL;
    struct recurrent_params p = instruction->params.recurrent;
    struct recurrent_form form = recurrent_form(instruction);
    if (p.cell == CELL_SIMPLE || choose_kernels(backend, p) != CELLS_GENERAL)
        return NULL;
    if (p.cell == CELL_GRU_RESET_BEFORE)
        return BECAUSE "it has reset_after=False. Use reset_after=True.";
    if (p.activation != ACTIVATION_tanh || p.gate_activation != ACTIVATION_sigmoid)
        return BECAUSE "of its activations. Use activation=\"tanh\" and "
                       "recurrent_activation=\"sigmoid\".";
    if (form.has_recurrent_dropout)
        return BECAUSE "it has recurrent_dropout, and is large. Use dropout instead.";
    if (form.masked && form.has_cell)
        return BECAUSE "it has a mask, and its last cell state is read. Do without one of those, "
                       "or use a GRU.";
    if (p.steps > MAX_CUDNN_STEPS)
        return BECAUSE "it has more than 65,535 time steps. Use shorter sequences.";
    return BECAUSE "cuDNN failed the self-check. \"recurd doctor\" says how.";
}

void note_fallback(struct backend *backend, const char *node, const char *instead,
                   const struct error *refusal)
{
    backend->counts.fallbacks++;
    backend->last_fallback[0] = '\0';
    text_append(backend->last_fallback, sizeof backend->last_fallback,
                "\"%s\" runs on %s, which may be slower, because %.200s.", node, instead,
                refusal->statement);
    text_make_printable(backend->last_fallback);
    log_line(LOG_WARNING, "%s", backend->last_fallback);
}
