/* A cuDNN that refuses or errs, planted in the back end's table of functions. */
#ifndef RECURD_TESTS_PLANTED_CUDNN_H
#define RECURD_TESTS_PLANTED_CUDNN_H

#include "cuda_fixture.h"
#include "recurrent_forms.h"

#define ALL_SPEEDUPS (DEFAULT_SPEEDUPS | 1u << FEATURE_TF32)
/* So that layers of any size go to cuDNN. */
#define ON_CUDNN (DEFAULT_SPEEDUPS & ~(1u << FEATURE_PERSISTENT | 1u << FEATURE_TILED_STEPS))

enum pass {
    DESCRIBING = 1,
    FORWARD = 2,
    BACKWARD_DATA = 4,
    BACKWARD_WEIGHTS = 8,
};

/* What the planted cuDNN does. */
static struct plan_of_cudnn {
    uint32_t refused_passes;
    uint32_t seed; /* if not 0, it refuses one call in four */
    bool uses_tf32;
    bool errs_without_state;
} planted;

static bool refuses(enum pass pass)
{
    return planted.refused_passes & pass && (planted.seed == 0 || draw(&planted.seed, 4) == 0);
}

static cudnnStatus_t describe(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm,
                              cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
                              cudnnDirectionMode_t direction, cudnnRNNInputMode_t input,
                              cudnnDataType_t type, cudnnDataType_t precision, cudnnMathType_t math,
                              int32_t inputs, int32_t units, int32_t projection, int32_t layers,
                              cudnnDropoutDescriptor_t dropout, uint32_t flags)
{
    if (refuses(DESCRIBING))
        return CUDNN_STATUS_NOT_SUPPORTED;
    return honest.cudnnSetRNNDescriptor_v8(rnn, algorithm, cell, bias, direction, input, type,
                                           precision, planted.uses_tf32 ? CUDNN_DEFAULT_MATH : math,
                                           inputs, units, projection, layers, dropout, flags);
}

static cudnnStatus_t forward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                             cudnnForwardMode_t mode, const int32_t *lengths,
                             cudnnRNNDataDescriptor_t x_type, const void *x,
                             cudnnRNNDataDescriptor_t y_type, void *y, cudnnTensorDescriptor_t h,
                             const void *hx, void *hy, cudnnTensorDescriptor_t c, const void *cx,
                             void *cy, size_t weight_bytes, const void *weights, size_t work_bytes,
                             void *work, size_t reserve_bytes, void *reserve)
{
    if (refuses(FORWARD))
        return CUDNN_STATUS_NOT_SUPPORTED;
    if (planted.errs_without_state && !hx && mode == CUDNN_FWD_MODE_TRAINING)
        hy = NULL;
    return honest.cudnnRNNForward(handle, rnn, mode, lengths, x_type, x, y_type, y, h, hx, hy, c,
                                  cx, cy, weight_bytes, weights, work_bytes, work, reserve_bytes,
                                  reserve);
}

static cudnnStatus_t backward_data(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                   const int32_t *lengths, cudnnRNNDataDescriptor_t y_type,
                                   const void *y, const void *dy, cudnnRNNDataDescriptor_t x_type,
                                   void *dx, cudnnTensorDescriptor_t h, const void *hx,
                                   const void *dhy, void *dhx, cudnnTensorDescriptor_t c,
                                   const void *cx, const void *dcy, void *dcx, size_t weight_bytes,
                                   const void *weights, size_t work_bytes, void *work,
                                   size_t reserve_bytes, void *reserve)
{
    if (refuses(BACKWARD_DATA))
        return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
    return honest.cudnnRNNBackwardData_v8(handle, rnn, lengths, y_type, y, dy, x_type, dx, h, hx,
                                          dhy, dhx, c, cx, dcy, dcx, weight_bytes, weights,
                                          work_bytes, work, reserve_bytes, reserve);
}

static cudnnStatus_t backward_weights(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                      cudnnWgradMode_t mode, const int32_t *lengths,
                                      cudnnRNNDataDescriptor_t x_type, const void *x,
                                      cudnnTensorDescriptor_t h, const void *hx,
                                      cudnnRNNDataDescriptor_t y_type, const void *y,
                                      size_t weight_bytes, void *dweights, size_t work_bytes,
                                      void *work, size_t reserve_bytes, void *reserve)
{
    if (refuses(BACKWARD_WEIGHTS))
        return CUDNN_STATUS_NOT_SUPPORTED;
    return honest.cudnnRNNBackwardWeights_v8(handle, rnn, mode, lengths, x_type, x, h, hx, y_type,
                                             y, weight_bytes, dweights, work_bytes, work,
                                             reserve_bytes, reserve);
}

static struct backend *plant(struct cuda *cuda, uint32_t speedups, struct plan_of_cudnn plan)
{
    planted = plan;
    cuda->api.cudnnSetRNNDescriptor_v8 = describe;
    cuda->api.cudnnRNNForward = forward;
    cuda->api.cudnnRNNBackwardData_v8 = backward_data;
    cuda->api.cudnnRNNBackwardWeights_v8 = backward_weights;
    cuda->backend.speedups_wanted = cuda->backend.speedups =
        speedups & ~(1u << FEATURE_VIRTUAL_MEMORY);
    memset(cuda->backend.switched_off, 0, sizeof cuda->backend.switched_off);
    cuda->backend.counts = (struct device_counts){0};
    return &cuda->backend;
}

static void assert_switched_off(struct cuda *cuda, enum feature feature, const char *cause)
{
    assert_true(is_switched_off(cuda, feature));
    if (!strstr(cuda->backend.switched_off[feature].statement, cause))
        FAIL_TEST("expected \"%s\" in: %s", cause, cuda->backend.switched_off[feature].statement);
}

#endif
