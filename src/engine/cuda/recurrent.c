/* Gives a recurrent layer to cuDNN if that can run it, and otherwise to our own kernels. */
#include "engine/cuda/recurrent_cudnn.h"

/* cuDNN takes lengths from the host only, so it runs a masked row on to the end. Packing finds the
 * final hidden state among the outputs, but the final cell state is lost. */
static bool suits_cudnn(const struct backend *backend, const struct recurrent_call *call)
{
    struct recurrent_params p = call->p;
    return (p.cell == CELL_LSTM || p.cell == CELL_GRU) && p.activation == ACTIVATION_tanh &&
           p.gate_activation == ACTIVATION_sigmoid && !call->form.thins_hidden &&
           !(call->form.masked && call->form.has_cell) &&
           backend->switched_off[p.cell == CELL_LSTM ? PATH_LSTM : PATH_GRU].code == ERROR_NONE;
}

bool cuda_prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    if (!is_recurrent(instruction))
        return true;
    struct recurrent_call call = recurrent_call(instruction, NULL, (struct span){0});
    bool can_pack = backend->switched_off[PATH_RECURRENT].code == ERROR_NONE;
    if (!suits_cudnn(backend, &call) || (needs_packing(&call) && !can_pack))
        return gpu_prepare(backend, instruction, error);
    plan_packing(&call);
    if (!cudnn_prepare((struct cuda *)backend, instruction, &call, error))
        return false;
    finish_planning(&call, instruction);
    return true;
}

void cuda_unprepare(struct backend *backend, struct instruction *instruction)
{
    cudnn_release((struct cuda *)backend, instruction->prepared);
}

bool cuda_execute_on_cudnn(struct cuda *cuda, const struct instruction *instruction,
                           const struct span *operands, struct span scratch, struct error *error)
{
    struct gpu_queue queue = cuda_queue(cuda, error);
    const struct recurrent_call whole = recurrent_call(instruction, operands, scratch);
    struct recurrent_call packed;
    return queue_packing(&queue, &whole, &packed) &&
           (whole.form.forward ? cudnn_forward(cuda, instruction->prepared, &packed, error)
                               : cudnn_backward(cuda, instruction->prepared, &packed, error)) &&
           queue_unpacking(&queue, &whole);
}
