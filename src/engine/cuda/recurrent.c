/* Gives a recurrent layer to cuDNN if that can run it, and otherwise to our own kernels. */
#include "engine/cuda/recurrent_cudnn.h"

struct cuda_queue {
    struct gpu_queue queue; /* first, so that its functions can find the rest */
    struct cuda *cuda;
    struct error *error;
};

#define KERNEL_OF(name) KERNEL_##name,

static bool launch(struct gpu_queue *queue, enum gpu_kernel kernel, struct kernel_args args,
                   int64_t groups, const struct span *tensors, int tensor_count)
{
    static const enum kernel kernels[] = {RECURRENT_KERNEL_LIST(KERNEL_OF)};
    struct cuda_queue *own = (struct cuda_queue *)queue;
    return cuda_launch(own->cuda, kernels[kernel], args, groups, tensors, tensor_count, own->error);
}

/* cuBLAS is column-major, so it is asked for the transposed product: right first. */
static bool multiply(struct gpu_queue *queue, struct gpu_product p)
{
    struct cuda_queue *own = (struct cuda_queue *)queue;
    struct cuda *cuda = own->cuda;
    const float one = 1, zero = 0;
    cublasOperation_t on_right = p.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasOperation_t on_left = p.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    float *right = device_pointer(p.right.span), *left = device_pointer(p.left.span);
    float *out = device_pointer(p.out.span);
    if (!cuda_choose_math(cuda, own->error))
        return false;
    if (p.repeats == 0)
        return CUBLAS(cuda, own->error, cublasSgemm, cuda->cublas, on_right, on_left, p.columns,
                      p.rows, p.depth, &one, right, p.right.stride, left, p.left.stride, &zero, out,
                      p.out.stride);
    return CUBLAS(cuda, own->error, cublasSgemmStridedBatched, cuda->cublas, on_right, on_left,
                  p.columns, p.rows, p.depth, &one, right, p.right.stride, p.right.shift, left,
                  p.left.stride, p.left.shift, &zero, out, p.out.stride, p.out.shift,
                  p.repeats + 1);
}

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

bool cuda_prepare_recurrent(struct cuda *cuda, struct instruction *instruction, struct error *error)
{
    struct recurrent_call call = recurrent_call(instruction, NULL, (struct span){0});
    bool on_cudnn = suits_cudnn(&cuda->backend, &call);
    const struct error *refusal = &cuda->backend.switched_off[PATH_RECURRENT];
    if (refusal->code != ERROR_NONE && (!on_cudnn || needs_packing(&call))) {
        *error = *refusal;
        return false;
    }
    plan_packing(&call);
    if (!on_cudnn)
        plan_cells(&call);
    else if (!cudnn_prepare(cuda, instruction, &call, error))
        return false;
    if (call.form.saved)
        call.form.saved->block.bytes = call.kept.offset;
    instruction->scratch.bytes = call.scratch.offset;
    return true;
}

void cuda_unprepare_recurrent(struct backend *backend, struct instruction *instruction)
{
    cudnn_release((struct cuda *)backend, instruction->prepared);
}

bool cuda_execute_recurrent(struct cuda *cuda, const struct instruction *instruction,
                            const struct span *operands, struct span scratch, struct error *error)
{
    struct cuda_queue own = {{launch, multiply}, cuda, error};
    const struct recurrent_call whole = recurrent_call(instruction, operands, scratch);
    struct recurrent_call packed;
    if (!queue_packing(&own.queue, &whole, &packed))
        return false;
    bool queued;
    if (!instruction->prepared)
        queued = queue_cells(&own.queue, &packed);
    else if (whole.form.forward)
        queued = cudnn_forward(cuda, instruction->prepared, &packed, error);
    else
        queued = cudnn_backward(cuda, instruction->prepared, &packed, error);
    return queued && queue_unpacking(&own.queue, &whole);
}
