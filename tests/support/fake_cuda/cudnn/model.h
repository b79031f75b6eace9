/* What the files of the fake cuDNN share. */
#ifndef RECURD_FAKE_CUDA_CUDNN_MODEL_H
#define RECURD_FAKE_CUDA_CUDNN_MODEL_H

#include <cudnn.h>

#include "core/sim.h"

#define DNN                                                                                        \
    (&(const struct sim_library){CUDNN_STATUS_NOT_INITIALIZED, CUDNN_STATUS_EXECUTION_FAILED})

#define DNN_REQUIRE(condition, ...) SIM_REQUIRE(condition, CUDNN_STATUS_BAD_PARAM, __VA_ARGS__)
#define DNN_MODELS(condition, ...) SIM_MODELS(condition, CUDNN_STATUS_NOT_SUPPORTED, __VA_ARGS__)

struct handle {
    struct sim_object object;
    CUstream stream;
};

struct tensor_descriptor {
    struct sim_object object;
    cudnnDataType_t type;
    int rank; /* 0 until set */
    int dims[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
};

struct network {
    cudnnRNNMode_t cell;
    bool tf32;
    size_t inputs, units, gates, layers;
};

struct rnn_descriptor {
    struct sim_object object;
    struct network network; /* no gates until set */
    bool padded_io;
    cudnnDropoutDescriptor_t dropout;
};

struct data_descriptor {
    struct sim_object object;
    bool batch_major, has_fill;
    int steps, batch, width;
    float fill;
    int *lengths; /* NULL until set */
};

struct filter_descriptor {
    struct sim_object object;
    cudnnTensorFormat_t format;
    int rank; /* 0 until set */
    int dims[CUDNN_DIM_MAX];
};

struct convolution_descriptor {
    struct sim_object object;
    int axes; /* 0 until set */
    int pads[3], strides[3], dilations[3], groups;
    cudnnMathType_t math;
};

/* library.c. What a call writes may overlap nothing else that it uses. */

cudnnStatus_t dnn_check_overlap(const struct sim_work *work);

/* descriptors.c. */

cudnnStatus_t dnn_destroy(enum sim_kind kind, const void *handle, int admission);
bool dnn_is_on_host(const void *pointer);

/* Each gives NULL, with a violation, unless the descriptor is live and set. */
const struct tensor_descriptor *dnn_find_tensor(cudnnTensorDescriptor_t handle);
const struct rnn_descriptor *dnn_find_rnn(cudnnRNNDescriptor_t handle);
const struct data_descriptor *dnn_find_data(cudnnRNNDataDescriptor_t handle);

/* real.c. The real cuDNN's verdict on a descriptor; success if none is configured. */

struct rnn_settings {
    cudnnRNNAlgo_t algorithm;
    cudnnRNNMode_t cell;
    cudnnRNNBiasMode_t bias;
    cudnnDirectionMode_t direction;
    cudnnRNNInputMode_t input;
    cudnnDataType_t type, precision;
    cudnnMathType_t math;
    int32_t inputs, units, projection, layers;
    uint32_t flags;
};

cudnnStatus_t dnn_real_check_tensor(cudnnDataType_t type, int rank, const int *dims,
                                    const int *strides);
cudnnStatus_t dnn_real_check_filter(cudnnDataType_t type, cudnnTensorFormat_t format, int rank,
                                    const int *dims);
cudnnStatus_t dnn_real_check_convolution(const struct convolution_descriptor *settings);
cudnnStatus_t dnn_real_check_rnn(const struct rnn_settings *settings);
cudnnStatus_t dnn_real_check_data(cudnnDataType_t type, cudnnRNNDataLayout_t layout, int steps,
                                  int batch, int width, const int *lengths, void *fill);

/* spaces.c. The layout of the three opaque buffers. */

#define MAX_LINEAR_LAYERS 8

/* Offsets in floats, by linLayerID: the input side's gates, then the recurrent side's. */
struct weight_map {
    size_t matrix[MAX_LINEAR_LAYERS], bias[MAX_LINEAR_LAYERS];
    size_t bytes; /* of all the layers */
};

/* Opens the reserve space, and tells a backward call what went before it. */
struct reserve_header {
    uint64_t stage;
    uint64_t shape, x, y, hx, cx, weights, records; /* fingerprints */
};

/* Each layer above the first takes the sequence of the one below. */
size_t dnn_layer_inputs(const struct network *network, size_t pseudo_layer);
struct weight_map dnn_map_weights(const struct network *network, size_t pseudo_layer);
/* What one row leaves in the reserve space at one step. */
size_t dnn_record_floats(const struct network *network);
size_t dnn_workspace_bytes(const struct network *network, const struct data_descriptor *x,
                           bool training);
size_t dnn_reserve_bytes(const struct network *network, const struct data_descriptor *x);

/* One queued RNN call, with its descriptors copied. A buffer it was not given is NULL. */
struct rnn_job {
    struct network network;
    struct weight_map map;
    size_t steps, batch;
    bool batch_major, has_fill;
    float fill, error_factor;
    float *x, *y, *hx, *hy, *cx, *cy, *weights;
    float *dx, *dy, *dhx, *dhy, *dcx, *dcy, *dweights;
    float *workspace, *reserve, *records, *device_lengths;
    size_t workspace_bytes, reserve_bytes;
    int lengths[];
};

/* cells.c. The arithmetic, which needs SCRATCH_VECTORS * units floats of workspace, and then a
 * sequence for each layer but the last. */

#define SCRATCH_VECTORS 16

void dnn_forward(const struct rnn_job *job);
void dnn_backward_data(const struct rnn_job *job);
void dnn_backward_weights(const struct rnn_job *job);

/* passes.c. What runs when an rnn_job's turn comes: the checks on contents, then the arithmetic. */

void dnn_run_forward(void *queued);
void dnn_run_backward_data(void *queued);
void dnn_run_backward_weights(void *queued);

#endif
