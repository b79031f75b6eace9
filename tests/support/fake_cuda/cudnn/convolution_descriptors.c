/* Filter and convolution descriptors, which need no device. */
#include <string.h>

#include "cudnn/model.h"

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *filterDesc)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    DNN_REQUIRE(filterDesc, "the result pointer is null");
    *filterDesc =
        sim_handle(sim_create(SIM_FILTER_DESCRIPTOR, sizeof(struct filter_descriptor), 1));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_NOTHING);
    return dnn_destroy(SIM_FILTER_DESCRIPTOR, filterDesc, admission);
}

/* Whatever the format, the sizes are given as filters, channels, and then the window's. */
cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filterDesc,
                                         cudnnDataType_t dataType, cudnnTensorFormat_t format,
                                         int nbDims, const int filterDimA[])
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    struct filter_descriptor *filter = sim_find(SIM_FILTER_DESCRIPTOR, filterDesc);
    if (!filter)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(dnn_is_on_host(filterDimA), "filterDimA must be on the host");
    cudnnStatus_t verdict = dnn_real_check_filter(dataType, format, nbDims, filterDimA);
    if (verdict)
        return verdict;
    DNN_REQUIRE(nbDims >= 3 && nbDims <= CUDNN_DIM_MAX, "the rank is %d", nbDims);
    for (int axis = 0; axis < nbDims; axis++)
        DNN_REQUIRE(filterDimA[axis] > 0, "axis %d has size %d", axis, filterDimA[axis]);
    DNN_MODELS(dataType == CUDNN_DATA_FLOAT, "filters that are not float");
    filter->format = format;
    filter->rank = nbDims;
    memcpy(filter->dims, filterDimA, nbDims * sizeof *filterDimA);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *convDesc)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    DNN_REQUIRE(convDesc, "the result pointer is null");
    struct convolution_descriptor *made = sim_create(SIM_CONVOLUTION_DESCRIPTOR, sizeof *made, 1);
    made->groups = 1;
    made->math = CUDNN_DEFAULT_MATH;
    *convDesc = sim_handle(made);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convDesc)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_NOTHING);
    return dnn_destroy(SIM_CONVOLUTION_DESCRIPTOR, convDesc, admission);
}

static cudnnStatus_t verdict_on(const struct convolution_descriptor *convolution)
{
    return convolution->axes ? dnn_real_check_convolution(convolution) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convDesc,
                                              int arrayLength, const int padA[],
                                              const int filterStrideA[], const int dilationA[],
                                              cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    struct convolution_descriptor *convolution = sim_find(SIM_CONVOLUTION_DESCRIPTOR, convDesc);
    if (!convolution)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(dnn_is_on_host(padA) && dnn_is_on_host(filterStrideA) && dnn_is_on_host(dilationA),
                "the three arrays must be on the host");
    DNN_MODELS(arrayLength == 2 || arrayLength == 3, "convolutions along %d axes", arrayLength);
    DNN_MODELS(mode == CUDNN_CROSS_CORRELATION && computeType == CUDNN_DATA_FLOAT,
               "anything but a cross-correlation in float");
    for (int axis = 0; axis < arrayLength; axis++) {
        DNN_REQUIRE(padA[axis] >= 0 && filterStrideA[axis] > 0 && dilationA[axis] > 0,
                    "axis %d has padding %d, stride %d and dilation %d", axis, padA[axis],
                    filterStrideA[axis], dilationA[axis]);
        convolution->pads[axis] = padA[axis];
        convolution->strides[axis] = filterStrideA[axis];
        convolution->dilations[axis] = dilationA[axis];
    }
    convolution->axes = arrayLength;
    return verdict_on(convolution);
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int groupCount)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    struct convolution_descriptor *convolution = sim_find(SIM_CONVOLUTION_DESCRIPTOR, convDesc);
    if (!convolution)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(groupCount > 0, "there are %d groups", groupCount);
    convolution->groups = groupCount;
    return verdict_on(convolution);
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc,
                                          cudnnMathType_t mathType)
{
    SIM_ENTER(DNN, SIM_NEEDS_NOTHING);
    struct convolution_descriptor *convolution = sim_find(SIM_CONVOLUTION_DESCRIPTOR, convDesc);
    if (!convolution)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_MODELS(mathType != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, "conversion to half precision");
    convolution->math = mathType;
    return verdict_on(convolution);
}
