/* Creating, setting and destroying descriptors. Only the dropout descriptor needs a device. */
#include <stdlib.h>
#include <string.h>

#include "cudnn/model.h"

#define MAX_STEPS 65535

/* The real library loads libcudnn_adv at the first call that needs it. */
#define ENTER_SUBLIBRARY()                                                                         \
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);                                                             \
    if (sim_number_setting("RECURD_FAKE_CUDA_NO_SUBLIBRARY", 0))                                   \
    return CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE

cudnnStatus_t dnn_destroy(enum sim_kind kind, const void *handle, int admission)
{
    if (!handle)
        return admission;
    void *descriptor = sim_find(kind, handle);
    if (!descriptor)
        return CUDNN_STATUS_BAD_PARAM;
    sim_destroy(descriptor);
    return admission;
}

bool dnn_is_on_host(const void *pointer)
{
    return pointer && !sim_is_device_address(pointer);
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensorDesc)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    DNN_REQUIRE(tensorDesc, "the result pointer is null");
    *tensorDesc =
        sim_handle(sim_create(SIM_TENSOR_DESCRIPTOR, sizeof(struct tensor_descriptor), 1));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_NOTHING);
    return dnn_destroy(SIM_TENSOR_DESCRIPTOR, tensorDesc, admission);
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t dataType, int nbDims, const int dimA[],
                                         const int strideA[])
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    struct tensor_descriptor *tensor = sim_find(SIM_TENSOR_DESCRIPTOR, tensorDesc);
    if (!tensor)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(dnn_is_on_host(dimA) && dnn_is_on_host(strideA),
                "dimA and strideA must be on the host");
    cudnnStatus_t verdict = dnn_real_check_tensor(dataType, nbDims, dimA, strideA);
    if (verdict)
        return verdict;
    DNN_REQUIRE(nbDims >= 1, "the rank is %d", nbDims);
    SIM_REQUIRE(nbDims <= CUDNN_DIM_MAX, CUDNN_STATUS_NOT_SUPPORTED, "the rank is %d", nbDims);
    for (int axis = 0; axis < nbDims; axis++)
        DNN_REQUIRE(dimA[axis] > 0 && strideA[axis] > 0, "axis %d has size %d and stride %d", axis,
                    dimA[axis], strideA[axis]);
    tensor->type = dataType;
    tensor->rank = nbDims;
    memcpy(tensor->dims, dimA, nbDims * sizeof *dimA);
    memcpy(tensor->strides, strideA, nbDims * sizeof *strideA);
    return CUDNN_STATUS_SUCCESS;
}

const struct tensor_descriptor *dnn_find_tensor(cudnnTensorDescriptor_t handle)
{
    const struct tensor_descriptor *tensor = sim_find(SIM_TENSOR_DESCRIPTOR, handle);
    SIM_REQUIRE(!tensor || tensor->rank, NULL, "a tensor descriptor has not been set");
    return tensor;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc, int nbDimsRequested,
                                         cudnnDataType_t *dataType, int *nbDims, int dimA[],
                                         int strideA[])
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    const struct tensor_descriptor *tensor = dnn_find_tensor(tensorDesc);
    if (!tensor)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(dataType && nbDims && dimA && strideA, "a result pointer is null");
    DNN_REQUIRE(nbDimsRequested >= 1, "%d dimensions were requested", nbDimsRequested);
    *dataType = tensor->type;
    *nbDims = tensor->rank;
    for (int axis = 0; axis < nbDimsRequested && axis < tensor->rank; axis++) {
        dimA[axis] = tensor->dims[axis];
        strideA[axis] = tensor->strides[axis];
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t *dropoutDesc)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    DNN_REQUIRE(dropoutDesc, "the result pointer is null");
    *dropoutDesc = sim_handle(sim_create(SIM_DROPOUT_DESCRIPTOR, sizeof(struct sim_object), 1));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_NOTHING);
    return dnn_destroy(SIM_DROPOUT_DESCRIPTOR, dropoutDesc, admission);
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc, cudnnHandle_t handle,
                                        float dropout, void *states, size_t stateSizeInBytes,
                                        unsigned long long seed)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    (void)stateSizeInBytes;
    (void)seed;
    if (!sim_find(SIM_DROPOUT_DESCRIPTOR, dropoutDesc) || !sim_find(SIM_CUDNN_HANDLE, handle))
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(dropout >= 0 && dropout <= 1, "the rate is %g", (double)dropout);
    DNN_MODELS(dropout == 0 && !states, "dropout");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t *rnnDesc)
{
    ENTER_SUBLIBRARY();
    DNN_REQUIRE(rnnDesc, "the result pointer is null");
    *rnnDesc = sim_handle(sim_create(SIM_RNN_DESCRIPTOR, sizeof(struct rnn_descriptor), 1));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t rnnDesc)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_NOTHING);
    return dnn_destroy(SIM_RNN_DESCRIPTOR, rnnDesc, admission);
}

static cudnnStatus_t check_rnn_settings(const struct rnn_settings *s)
{
    cudnnStatus_t verdict = dnn_real_check_rnn(s);
    if (verdict)
        return verdict;
    DNN_REQUIRE(s->inputs >= 1 && s->units >= 1 && s->layers >= 1,
                "there are %d inputs, %d units and %d layers", s->inputs, s->units, s->layers);
    DNN_REQUIRE(s->projection >= 1 && s->projection <= s->units, "projSize is %d, for %d units",
                s->projection, s->units);
    DNN_REQUIRE(!(s->flags & ~CUDNN_RNN_PADDED_IO_ENABLED), "unknown flags %#x", s->flags);
    DNN_REQUIRE((unsigned)s->math <= CUDNN_FMA_MATH, "math type %d is unknown", (int)s->math);
    DNN_MODELS(s->algorithm == CUDNN_RNN_ALGO_STANDARD, "persistent algorithms");
    DNN_MODELS(s->cell == CUDNN_LSTM || s->cell == CUDNN_GRU, "cells other than LSTM and GRU");
    DNN_MODELS(s->bias == CUDNN_RNN_DOUBLE_BIAS, "anything but a double bias");
    DNN_MODELS(s->direction == CUDNN_UNIDIRECTIONAL, "bidirectional networks");
    DNN_MODELS(s->input == CUDNN_LINEAR_INPUT, "skipping the input matrix");
    DNN_MODELS(s->type == CUDNN_DATA_FLOAT && s->precision == CUDNN_DATA_FLOAT,
               "types other than float");
    DNN_MODELS(s->projection == s->units, "projection");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnnDesc, cudnnRNNAlgo_t algo,
                                       cudnnRNNMode_t cellMode, cudnnRNNBiasMode_t biasMode,
                                       cudnnDirectionMode_t dirMode, cudnnRNNInputMode_t inputMode,
                                       cudnnDataType_t dataType, cudnnDataType_t mathPrec,
                                       cudnnMathType_t mathType, int32_t inputSize,
                                       int32_t hiddenSize, int32_t projSize, int32_t numLayers,
                                       cudnnDropoutDescriptor_t dropoutDesc, uint32_t auxFlags)
{
    ENTER_SUBLIBRARY();
    struct rnn_descriptor *rnn = sim_find(SIM_RNN_DESCRIPTOR, rnnDesc);
    if (!rnn || (dropoutDesc && !sim_find(SIM_DROPOUT_DESCRIPTOR, dropoutDesc)))
        return CUDNN_STATUS_BAD_PARAM;
    cudnnStatus_t status = check_rnn_settings(
        &(struct rnn_settings){algo, cellMode, biasMode, dirMode, inputMode, dataType, mathPrec,
                               mathType, inputSize, hiddenSize, projSize, numLayers, auxFlags});
    if (status)
        return status;
    rnn->network = (struct network){
        .cell = cellMode,
        .tf32 = mathType != CUDNN_FMA_MATH,
        .inputs = inputSize,
        .units = hiddenSize,
        .gates = cellMode == CUDNN_LSTM ? 4 : 3,
        .layers = numLayers,
    };
    rnn->padded_io = auxFlags & CUDNN_RNN_PADDED_IO_ENABLED;
    rnn->dropout = dropoutDesc;
    return CUDNN_STATUS_SUCCESS;
}

/* An RNN descriptor points to its dropout descriptor, which must therefore outlive its use. */
const struct rnn_descriptor *dnn_find_rnn(cudnnRNNDescriptor_t handle)
{
    const struct rnn_descriptor *rnn = sim_find(SIM_RNN_DESCRIPTOR, handle);
    if (!rnn || (rnn->dropout && !sim_find(SIM_DROPOUT_DESCRIPTOR, rnn->dropout)))
        return NULL;
    SIM_REQUIRE(rnn->network.gates, NULL, "the RNN descriptor has not been set");
    return rnn;
}

static void release_data(void *object)
{
    free(((struct data_descriptor *)object)->lengths);
}

cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t *rnnDataDesc)
{
    ENTER_SUBLIBRARY();
    DNN_REQUIRE(rnnDataDesc, "the result pointer is null");
    struct data_descriptor *data = sim_create(SIM_DATA_DESCRIPTOR, sizeof *data, 1);
    data->object.release = release_data;
    *rnnDataDesc = sim_handle(data);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyRNNDataDescriptor(cudnnRNNDataDescriptor_t rnnDataDesc)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_NOTHING);
    return dnn_destroy(SIM_DATA_DESCRIPTOR, rnnDataDesc, admission);
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t rnnDataDesc,
                                        cudnnDataType_t dataType, cudnnRNNDataLayout_t layout,
                                        int maxSeqLength, int batchSize, int vectorSize,
                                        const int seqLengthArray[], void *paddingFill)
{
    ENTER_SUBLIBRARY();
    struct data_descriptor *data = sim_find(SIM_DATA_DESCRIPTOR, rnnDataDesc);
    if (!data)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(dnn_is_on_host(seqLengthArray), "seqLengthArray must be on the host");
    DNN_REQUIRE(!sim_is_device_address(paddingFill), "paddingFill must be on the host");
    cudnnStatus_t verdict = dnn_real_check_data(dataType, layout, maxSeqLength, batchSize,
                                                vectorSize, seqLengthArray, paddingFill);
    if (verdict)
        return verdict;
    DNN_REQUIRE(maxSeqLength >= 1 && batchSize >= 1 && vectorSize >= 1,
                "there are %d steps of %d rows of %d", maxSeqLength, batchSize, vectorSize);
    SIM_REQUIRE(maxSeqLength <= MAX_STEPS, CUDNN_STATUS_NOT_SUPPORTED, "%d steps are more than %d",
                maxSeqLength, MAX_STEPS);
    for (int row = 0; row < batchSize; row++)
        DNN_REQUIRE(seqLengthArray[row] >= 0 && seqLengthArray[row] <= maxSeqLength,
                    "row %d has length %d, of %d steps", row, seqLengthArray[row], maxSeqLength);
    DNN_MODELS(dataType == CUDNN_DATA_FLOAT, "types other than float");
    DNN_MODELS(layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED ||
                   layout == CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED,
               "the packed layout");

    data->batch_major = layout == CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED;
    data->steps = maxSeqLength;
    data->batch = batchSize;
    data->width = vectorSize;
    data->has_fill = paddingFill != NULL;
    if (paddingFill)
        memcpy(&data->fill, paddingFill, sizeof data->fill);
    free(data->lengths);
    size_t bytes = batchSize * sizeof *seqLengthArray;
    data->lengths = memcpy(sim_calloc(bytes), seqLengthArray, bytes);
    return CUDNN_STATUS_SUCCESS;
}

const struct data_descriptor *dnn_find_data(cudnnRNNDataDescriptor_t handle)
{
    const struct data_descriptor *data = sim_find(SIM_DATA_DESCRIPTOR, handle);
    SIM_REQUIRE(!data || data->lengths, NULL, "an RNN data descriptor has not been set");
    return data;
}
