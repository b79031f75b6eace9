#include "engine/compiler/precisions.h"

#define LACKS(type)                                                                                \
    "computes in float32, because recurd has no " type " arithmetic on this device. "

#define ON_CARDS "It has on NVIDIA's cards from Ampere on"

static const char *const fallback_reasons[] = {
    [PRECISION_TF32] = LACKS("TF32") ON_CARDS ".",
    [PRECISION_BFLOAT16] = LACKS("bfloat16") ON_CARDS ", and on processors with AVX-512 BF16.",
    [PRECISION_FLOAT16] = LACKS("float16") ON_CARDS ". On a CPU, try mixed_bfloat16.",
};

static bool has_precision(const struct backend *backend, enum precision precision)
{
    return backend->precisions >> precision & 1 &&
           (backend->is_cpu || uses_speedup(backend, FEATURE_TENSOR_CORES));
}

static bool is_gradient(const struct instruction *instruction)
{
    FOR_EACH_OUTPUT(output, instruction)
        if (output->after_gradient)
            return true;
    return false;
}

void settle_precisions(struct builder *builder, struct program *program)
{
    const struct backend *backend = program->backend;
    for (struct instruction *at = builder->first; at; at = at->next) {
        if (at->precision == PRECISION_UNSTATED) {
            at->precision =
                uses_speedup(backend, FEATURE_TF32) ? PRECISION_TF32 : PRECISION_FLOAT32;
        } else if (at->precision != PRECISION_FLOAT32 && !has_precision(backend, at->precision)) {
            /* The gradient of float16 asks for TF32, which its user has not heard of. */
            if (!program->fallback_reason && !is_gradient(at)) {
                program->fallback_reason = fallback_reasons[at->precision];
                text_copy(program->fallback_node, sizeof program->fallback_node, at->node_name);
            }
            at->precision = PRECISION_FLOAT32;
        }
    }
}
