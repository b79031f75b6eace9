#include "engine/backend/cuda/cudnn/convolution.h"

#include "engine/backend/cuda/cudnn/fallback_reasons.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/cuda/status.h"
#include "engine/backend/gpu/convolution.h"
#include "engine/backend/kernels/convolution_geometry.h"
#include "engine/ir/node.h"

#include <stdlib.h>

#define OUR_KERNELS "recurd's own kernels"
#define OPERAND_ALIGNMENT 16
#define SCRATCH_ALIGNMENT ((size_t)256)
/* An algorithm may have this much workspace beyond twice the size of its tensors. */
#define SPARE_WORKSPACE_BYTES (32 * MIB)
/* An estimate of what cuDNN holds for the four descriptors. */
#define DESCRIPTORS_BYTES (4 * KIB)

struct described {
    enum precision precision;
    struct convolution_params p; /* as cuDNN sees it */
    bool stages_x;               /* then x is a copy with its padding, and `p` has none */
    bool is_refused, was_misaligned;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t kernel;
    cudnnConvolutionDescriptor_t convolution;
    cudnnConvolutionFwdAlgo_t forward;
    /* The scratch space holds the kernel, the copy of x, and the workspace. */
    size_t x_offset, workspace_offset, workspace_bytes;
    char name[MAX_NAME_BYTES + 1];
};

static int32_t span_of(struct spatial_axis a)
{
    return (a.size - 1) * a.dilation + 1;
}

static bool is_padded_evenly(const struct convolution_params *p)
{
    for (const struct spatial_axis *a = p->axes; a < p->axes + SPATIAL_AXES; a++) {
        int64_t room = a->input + 2 * (int64_t)a->before - span_of(*a);
        if (a->before >= span_of(*a) || room < 0 || room > INT32_MAX - span_of(*a) ||
            room / a->stride + 1 != a->output)
            return false;
    }
    return true;
}

static struct convolution_params on_padded_x(struct convolution_params p)
{
    for (struct spatial_axis *a = p.axes; a < p.axes + SPATIAL_AXES; a++) {
        a->input = (a->output - 1) * a->stride + span_of(*a);
        a->before = 0;
    }
    return p;
}

static double x_floats(const struct convolution_params *p)
{
    return (double)p->batch * p->axes[0].input * p->axes[1].input * p->axes[2].input * p->channels;
}

static int32_t kernel_rows(const struct convolution_params *p)
{
    return (int32_t)count_taps(p) * (p->channels / p->groups);
}

/* cuDNN lists the channels second, wherever they lie in memory. */
static bool describe_tensor(struct cuda *cuda, cudnnTensorDescriptor_t *tensor, int rank,
                            const int *dims, struct error *error)
{
    int strides[2 + SPATIAL_AXES] = {dims[1], 1};
    for (int axis = rank - 1; axis >= 2; strides[0] *= dims[axis--])
        strides[axis] = strides[0];
    return CUDNN(cuda, error, cudnnCreateTensorDescriptor, tensor) &&
           CUDNN(cuda, error, cudnnSetTensorNdDescriptor, *tensor, CUDNN_DATA_FLOAT, rank, dims,
                 strides);
}

/* cuDNN takes two axes or three. */
static bool describe(struct cuda *cuda, struct described *d, struct error *error)
{
    const struct convolution_params *p = &d->p;
    int axes = p->axes[0].input == 1 && p->axes[0].size == 1 ? 2 : 3;
    int x[2 + SPATIAL_AXES] = {p->batch, p->channels}, y[2 + SPATIAL_AXES] = {p->batch, p->filters};
    int kernel[2 + SPATIAL_AXES] = {p->filters, p->channels / p->groups};
    int pads[SPATIAL_AXES], strides[SPATIAL_AXES], dilations[SPATIAL_AXES];
    for (int i = 0; i < axes; i++) {
        struct spatial_axis a = p->axes[SPATIAL_AXES - axes + i];
        x[2 + i] = a.input;
        y[2 + i] = a.output;
        kernel[2 + i] = a.size;
        pads[i] = a.before;
        strides[i] = a.stride;
        dilations[i] = a.dilation;
    }
    return describe_tensor(cuda, &d->x, 2 + axes, x, error) &&
           describe_tensor(cuda, &d->y, 2 + axes, y, error) &&
           CUDNN(cuda, error, cudnnCreateFilterDescriptor, &d->kernel) &&
           CUDNN(cuda, error, cudnnSetFilterNdDescriptor, d->kernel, CUDNN_DATA_FLOAT,
                 CUDNN_TENSOR_NHWC, 2 + axes, kernel) &&
           CUDNN(cuda, error, cudnnCreateConvolutionDescriptor, &d->convolution) &&
           CUDNN(cuda, error, cudnnSetConvolutionNdDescriptor, d->convolution, axes, pads, strides,
                 dilations, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT) &&
           CUDNN(cuda, error, cudnnSetConvolutionGroupCount, d->convolution, p->groups) &&
           CUDNN(cuda, error, cudnnSetConvolutionMathType, d->convolution,
                 cudnn_math(d->precision));
}

static bool ask_for_workspace(struct cuda *cuda, struct described *d, struct error *error)
{
    const struct convolution_params *p = &d->p;
    size_t *bytes = &d->workspace_bytes;
    bool ok;
    if (p->pass == PASS_CONVOLVE)
        ok = CUDNN(cuda, error, cudnnGetConvolutionForwardWorkspaceSize, cuda->cudnn, d->x,
                   d->kernel, d->convolution, d->y, d->forward, bytes);
    else if (p->pass == PASS_TRANSPOSED)
        ok = CUDNN(cuda, error, cudnnGetConvolutionBackwardDataWorkspaceSize, cuda->cudnn,
                   d->kernel, d->y, d->convolution, d->x, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, bytes);
    else
        ok = CUDNN(cuda, error, cudnnGetConvolutionBackwardFilterWorkspaceSize, cuda->cudnn, d->x,
                   d->y, d->convolution, d->kernel, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, bytes);
    double floats =
        x_floats(p) + ((double)p->batch * count_windows(p) + kernel_rows(p)) * p->filters;
    return ok && ((double)*bytes <= 2 * floats * ELEMENT_BYTES + SPARE_WORKSPACE_BYTES ||
                  FAIL(error, ERROR_UNIMPLEMENTED, NULL, "cuDNN asks for %s of workspace",
                       text_bytes(*bytes).text));
}

static bool choose_algorithm(struct cuda *cuda, struct described *d, struct error *error)
{
    d->forward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
    if (ask_for_workspace(cuda, d, error))
        return true;
    d->forward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
    return d->p.pass == PASS_CONVOLVE && is_refusal(error) && ask_for_workspace(cuda, d, error);
}

void cuda_unprepare_convolution(struct cuda *cuda, struct instruction *instruction)
{
    struct described *d = instruction->prepared;
    if (d->convolution)
        cuda->api.cudnnDestroyConvolutionDescriptor(d->convolution);
    if (d->kernel)
        cuda->api.cudnnDestroyFilterDescriptor(d->kernel);
    if (d->y)
        cuda->api.cudnnDestroyTensorDescriptor(d->y);
    if (d->x)
        cuda->api.cudnnDestroyTensorDescriptor(d->x);
    free(d);
    instruction->prepared = NULL;
}

bool cuda_prepare_convolution(struct cuda *cuda, struct instruction *instruction,
                              struct error *error)
{
    plan_convolution(instruction);
    struct convolution_params p = instruction->params.kernel.convolution;
    bool stages_x = !is_padded_evenly(&p);
    p = stages_x ? on_padded_x(p) : p;
    if (!uses_speedup(&cuda->backend, FEATURE_CONVOLUTION) || is_depthwise(&p) ||
        x_floats(&p) > MAX_ELEMENTS)
        return true;
    struct described *d = instruction->prepared = calloc(1, sizeof *d);
    if (!d)
        return FAIL_OUT_OF_MEMORY(error);
    *d = (struct described){.p = p, .precision = instruction->precision, .stages_x = stages_x};
    text_copy(d->name, sizeof d->name, instruction->node_name);
    struct error failure;
    bool is_described = describe(cuda, d, &failure);
    if (is_described && choose_algorithm(cuda, d, &failure)) {
        size_t x_bytes = stages_x ? (size_t)x_floats(&p) * ELEMENT_BYTES : 0;
        d->x_offset = ROUND_UP((size_t)kernel_rows(&p) * (size_t)p.filters * ELEMENT_BYTES,
                               SCRATCH_ALIGNMENT);
        d->workspace_offset = d->x_offset + ROUND_UP(x_bytes, SCRATCH_ALIGNMENT);
        instruction->scratch.bytes =
            GREATER(instruction->scratch.bytes, d->workspace_offset + d->workspace_bytes);
        instruction->prepared_bytes = sizeof *d + DESCRIPTORS_BYTES;
        return true;
    }
    if (!is_refusal(&failure)) {
        *error = failure;
        return false;
    }
    /* It is no fault of a release to lack these algorithms for some shapes. */
    cuda->backend.counts.unsupported += is_described;
    note_fallback(&cuda->backend, d->name, OUR_KERNELS, &failure);
    cuda_unprepare_convolution(cuda, instruction);
    return true;
}

/* to[rows, columns] takes from[row row_stride + column column_stride]. */
static bool queue_copy(struct gpu_queue *queue, struct span to, struct span from, int32_t rows,
                       int32_t columns, const int32_t strides[2])
{
    struct kernel_args args = {.count = (int64_t)rows * columns,
                               .params.strided = {.rank = 2,
                                                  .dims = {rows, columns},
                                                  .strides = {{strides[0], strides[1]}}}};
    return LAUNCH(queue, rearrange, args, 0, to, from);
}

/* A pool whose windows are single positions pads x, and its gradient crops that again. */
static bool queue_staging(struct gpu_queue *queue, const struct instruction *instruction,
                          struct span to, struct span from, struct span bias)
{
    const struct described *d = instruction->prepared;
    struct kernel_args args = {.params = instruction->params.kernel};
    struct convolution_params *p = &args.params.convolution;
    bool crops = p->pass == PASS_TRANSPOSED;
    args.count = (int64_t)x_floats(crops ? p : &d->p);
    p->pass = crops ? PASS_UNPOOL : PASS_POOL;
    for (int i = 0; i < SPATIAL_AXES; i++)
        p->axes[i] =
            (struct spatial_axis){p->axes[i].input, d->p.axes[i].input, 1, 1, 1, p->axes[i].before};
    return LAUNCH(queue, per_channel, args, 0, to, from, (struct span){0}, bias);
}

/* The result starts as the bias, if there is one, and cuDNN adds to it. */
static bool queue_on_cudnn(struct gpu_queue *queue, const struct instruction *instruction,
                           const struct span *operands, struct span scratch)
{
    struct cuda *cuda = (struct cuda *)queue->backend;
    const struct described *d = instruction->prepared;
    bool writes_x = d->p.pass == PASS_TRANSPOSED, crops = writes_x && d->stages_x;
    struct span copy = {scratch.buffer, scratch.offset + d->x_offset}, none = {0};
    struct span out = operands[0], bias = crops ? none : operands[3];
    void *x = device_pointer(d->stages_x ? copy : operands[writes_x ? 0 : 1]);
    void *kernel = device_pointer(scratch);
    void *workspace = d->workspace_bytes ? (char *)kernel + d->workspace_offset : NULL;
    int32_t rows = kernel_rows(&d->p), filters = d->p.filters;
    int32_t width = writes_x ? d->p.channels : filters;
    const float one = 1, keep = bias.buffer ? 1 : 0;
    if (d->stages_x && !writes_x && !queue_staging(queue, instruction, copy, operands[1], none))
        return false;
    if (d->p.pass == PASS_KERNEL_GRADIENT)
        return CUDNN(cuda, queue->error, cudnnConvolutionBackwardFilter, cuda->cudnn, &one, d->x, x,
                     d->y, device_pointer(operands[2]), d->convolution,
                     CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, workspace, d->workspace_bytes, &keep,
                     d->kernel, kernel) &&
               queue_copy(queue, out, scratch, rows, filters, (int32_t[]){1, rows});
    if (!queue_copy(queue, scratch, operands[2], filters, rows, (int32_t[]){1, filters}) ||
        (bias.buffer && !queue_copy(queue, out, bias, (int32_t)(instruction->count / width), width,
                                    (int32_t[]){0, 1})))
        return false;
    if (!writes_x)
        return CUDNN(cuda, queue->error, cudnnConvolutionForward, cuda->cudnn, &one, d->x, x,
                     d->kernel, kernel, d->convolution, d->forward, workspace, d->workspace_bytes,
                     &keep, d->y, device_pointer(out));
    return CUDNN(cuda, queue->error, cudnnConvolutionBackwardData, cuda->cudnn, &one, d->kernel,
                 kernel, d->y, device_pointer(operands[1]), d->convolution,
                 CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, workspace, d->workspace_bytes, &keep, d->x,
                 x) &&
           (!crops || queue_staging(queue, instruction, out, copy, operands[3]));
}

/* A loop's operands may be any part of a tensor. */
static bool are_aligned(const struct described *d, const struct span *operands)
{
    int x = d->p.pass == PASS_TRANSPOSED ? 0 : 1;
    int y = d->p.pass == PASS_KERNEL_GRADIENT ? 2 : 1 - x;
    return (d->stages_x || device_address(operands[x]) % OPERAND_ALIGNMENT == 0) &&
           device_address(operands[y]) % OPERAND_ALIGNMENT == 0;
}

static void note_misalignment(struct cuda *cuda, struct described *d)
{
    if (d->was_misaligned)
        return;
    d->was_misaligned = true;
    struct error cause;
    error_set(&cause, ERROR_UNIMPLEMENTED, NULL,
              "in some steps of its loop its tensors are not aligned as cuDNN needs. Use channels "
              "and filters in multiples of 4");
    cuda->backend.counts.unsupported++;
    note_fallback(&cuda->backend, d->name, OUR_KERNELS, &cause);
}

bool cuda_execute_convolution(struct cuda *cuda, const struct instruction *instruction,
                              const struct span *operands, struct span scratch, struct error *error)
{
    struct described *d = instruction->prepared;
    if (!are_aligned(d, operands)) {
        note_misalignment(cuda, d);
    } else if (!d->is_refused) {
        /* A refusal that is overcome must not be left in the caller's error. */
        struct error failure;
        struct gpu_queue attempt = cuda_queue(cuda, &failure);
        if (queue_on_cudnn(&attempt, instruction, operands, scratch)) {
            cuda->backend.counts.uses[FEATURE_CONVOLUTION]++;
            return true;
        }
        if (!is_refusal(&failure)) {
            *error = failure;
            return false;
        }
        d->is_refused = true;
        note_fallback(&cuda->backend, d->name, OUR_KERNELS, &failure);
    }
    struct gpu_queue queue = cuda_queue(cuda, error);
    return queue_convolution(&queue, instruction, operands, scratch);
}
