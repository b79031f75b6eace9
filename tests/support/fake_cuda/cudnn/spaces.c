/* The weight, work and reserve spaces, laid out so that only a caller who asks gets them right. */
#include "cudnn/model.h"

size_t dnn_layer_inputs(const struct network *network, size_t pseudo_layer)
{
    return pseudo_layer == 0 ? network->inputs : network->units;
}

static size_t columns_of(const struct network *network, size_t pseudo_layer, size_t layer)
{
    return layer < network->gates ? dnn_layer_inputs(network, pseudo_layer) : network->units;
}

/* The top layer comes first. */
struct weight_map dnn_map_weights(const struct network *network, size_t pseudo_layer)
{
    struct weight_map map = {0}, other;
    size_t layers = 2 * network->gates, at = 0;
    for (size_t level = network->layers; level-- > 0;) {
        struct weight_map *own = level == pseudo_layer ? &map : &other;
        /* 5 and 7 share no factor with 6 or 8, so each walk visits every layer once. */
        for (size_t i = 0; i < layers; i++) {
            size_t matrix = (5 * i + 1 + network->units + level) % layers;
            size_t bias = (7 * i + network->inputs) % layers;
            own->matrix[matrix] = at;
            at += network->units * columns_of(network, level, matrix) + 1 + i;
            own->bias[bias] = at;
            at += network->units + 3;
        }
    }
    map.bytes = at * sizeof(float);
    return map;
}

size_t dnn_record_floats(const struct network *network)
{
    return (network->gates + 1) * network->units;
}

/* Odd sizes cost more, so room for the largest shape is not room for every smaller one. The
 * sequences between layers follow the records. */
static size_t uneven_bytes(const struct network *network, const struct data_descriptor *x)
{
    size_t factor = 1 + 2 * (x->batch % 2) + x->steps % 2;
    size_t floats =
        network->layers * dnn_record_floats(network) + (network->layers - 1) * network->units;
    return factor * x->steps * x->batch * floats * sizeof(float);
}

/* Inference, having no reserve space, wants more workspace than training does. */
size_t dnn_workspace_bytes(const struct network *network, const struct data_descriptor *x,
                           bool training)
{
    size_t scratch = SCRATCH_VECTORS * network->units * sizeof(float);
    return uneven_bytes(network, x) + (training ? scratch : 2 * scratch);
}

size_t dnn_reserve_bytes(const struct network *network, const struct data_descriptor *x)
{
    return sizeof(struct reserve_header) + uneven_bytes(network, x);
}

static const struct network *find_network(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor)
{
    const struct rnn_descriptor *rnn =
        sim_find(SIM_CUDNN_HANDLE, handle) ? dnn_find_rnn(descriptor) : NULL;
    return rnn ? &rnn->network : NULL;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                         size_t *weightSpaceSize)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    const struct network *network = find_network(handle, rnnDesc);
    if (!network)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(weightSpaceSize, "the result pointer is null");
    *weightSpaceSize = dnn_map_weights(network, 0).bytes;
    return CUDNN_STATUS_SUCCESS;
}

static bool describe_matrix(cudnnTensorDescriptor_t handle, size_t rows, size_t columns)
{
    if (!handle)
        return true;
    struct tensor_descriptor *tensor = sim_find(SIM_TENSOR_DESCRIPTOR, handle);
    if (!tensor)
        return false;
    *tensor = (struct tensor_descriptor){
        .object = tensor->object,
        .type = CUDNN_DATA_FLOAT,
        .rank = 3,
        .dims = {1, (int)rows, (int)columns},
        .strides = {(int)(rows * columns), (int)columns, 1},
    };
    return true;
}

/* Only adds offsets to `weightSpace`, so that need not be allocated yet. */
cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      int32_t pseudoLayer, size_t weightSpaceSize,
                                      const void *weightSpace, int32_t linLayerID,
                                      cudnnTensorDescriptor_t mDesc, void **mAddr,
                                      cudnnTensorDescriptor_t bDesc, void **bAddr)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    const struct network *network = find_network(handle, rnnDesc);
    if (!network)
        return CUDNN_STATUS_BAD_PARAM;
    DNN_REQUIRE(pseudoLayer >= 0 && (size_t)pseudoLayer < network->layers,
                "there is no pseudo-layer %d", pseudoLayer);
    struct weight_map map = dnn_map_weights(network, pseudoLayer);
    uintptr_t base = (uintptr_t)weightSpace;
    int layers = 2 * (int)network->gates;
    DNN_REQUIRE(linLayerID >= 0 && linLayerID <= layers, "there is no linear layer %d", linLayerID);
    DNN_MODELS(linLayerID < layers, "the projection matrix");
    DNN_REQUIRE(weightSpaceSize >= map.bytes, "the weight space has %zu bytes and needs %zu",
                weightSpaceSize, map.bytes);
    DNN_REQUIRE(base % sizeof(float) == 0, "the weight space is not aligned to 4 bytes");
    if (!describe_matrix(mDesc, network->units, columns_of(network, pseudoLayer, linLayerID)) ||
        !describe_matrix(bDesc, network->units, 1))
        return CUDNN_STATUS_BAD_PARAM;
    if (mAddr)
        *mAddr = (void *)(base + map.matrix[linLayerID] * sizeof(float));
    if (bAddr)
        *bAddr = (void *)(base + map.bias[linLayerID] * sizeof(float));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                        cudnnForwardMode_t fwdMode, cudnnRNNDataDescriptor_t xDesc,
                                        size_t *workSpaceSize, size_t *reserveSpaceSize)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    const struct network *network = find_network(handle, rnnDesc);
    const struct data_descriptor *x = network ? dnn_find_data(xDesc) : NULL;
    if (!x)
        return CUDNN_STATUS_BAD_PARAM;
    bool training = fwdMode == CUDNN_FWD_MODE_TRAINING;
    DNN_REQUIRE(training || fwdMode == CUDNN_FWD_MODE_INFERENCE, "the mode is unknown");
    DNN_REQUIRE((size_t)x->width == network->inputs, "x is %d wide, for %zu inputs", x->width,
                network->inputs);
    if (workSpaceSize)
        *workSpaceSize = dnn_workspace_bytes(network, x, training);
    if (reserveSpaceSize)
        *reserveSpaceSize = training ? dnn_reserve_bytes(network, x) : 0;
    return CUDNN_STATUS_SUCCESS;
}
