/* A recurrent layer or a stack, used correctly, with every argument where a test can spoil it. */
#ifndef RECURD_FAKE_CUDA_TEST_RIG_H
#define RECURD_FAKE_CUDA_TEST_RIG_H

#include <cudnn.h>

#include "test/fixture.h"

#define RIG_MAX_FLOATS 1024

struct rig_shape {
    cudnnRNNMode_t cell;
    bool batch_major;
    int steps, batch, inputs, units;
    int lengths[4];
};

/* Inputs and their gradients start random, dweights zero, and the other results poisoned. */
struct rig {
    struct rig_shape shape;
    int layers;
    cudnnHandle_t handle;
    cudnnDropoutDescriptor_t dropout;
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x_descriptor, y_descriptor;
    cudnnTensorDescriptor_t state_descriptor;
    cudnnForwardMode_t mode;
    cudnnWgradMode_t gradient_mode;
    size_t x_count, y_count, state_count, weight_count;
    size_t weight_bytes, workspace_bytes, reserve_bytes;
    CUdeviceptr x, y, hx, hy, cx, cy, weights, workspace, reserve;
    CUdeviceptr dx, dy, dhx, dhy, dcx, dcy, dweights;
};

struct rig rig_open(struct rig_shape shape);
struct rig rig_open_stack(struct rig_shape shape, int layers);
void rig_close(const struct rig *rig);

cudnnStatus_t rig_set_network(const struct rig *rig, cudnnMathType_t math, int projection,
                              uint32_t flags);
cudnnStatus_t rig_set_sequence(cudnnRNNDataDescriptor_t descriptor, struct rig_shape shape,
                               int width, float *fill);
void rig_find_layer(const struct rig *rig, int layer, CUdeviceptr *matrix, CUdeviceptr *bias);

cudnnStatus_t rig_forward(const struct rig *rig);
cudnnStatus_t rig_backward_data(const struct rig *rig);
cudnnStatus_t rig_backward_weights(const struct rig *rig);

#endif
