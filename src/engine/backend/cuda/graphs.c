#include "engine/backend/cuda/graphs.h"

#include "engine/backend/cuda/cudnn/recurrent.h"
#include "engine/backend/cuda/status.h"

/* What the driver keeps for each node of an executable graph. It has no call that says. NVIDIA's
 * CCCL reckons with 10 KB, and PyTorch's manual gives 64 KB on the GPU before CUDA 12.4. */
#define NODE_BYTES (12 * KIB)
#define NODE_DEVICE_BYTES_BEFORE_12_4 (64 * KIB)
/* Three of ours around it, and cuDNN may change each tensor's layout and sum in two stages. */
#define LAUNCHES_OF_A_CUDNN_CONVOLUTION 8

/* A product may be two kernels, or follow one that repeats its bias. */
static size_t estimate_nodes(const struct backend *backend, const struct instruction *instruction)
{
    if (is_recurrent(instruction))
        return cuda_recurrent_launches(backend, instruction);
    if (instruction->kind == INSTRUCTION_CONVOLUTION)
        return instruction->prepared ? LAUNCHES_OF_A_CUDNN_CONVOLUTION : 2;
    if (instruction->kind == INSTRUCTION_CONCATENATE)
        return (size_t)instruction->operand_count;
    return instruction->kind == INSTRUCTION_MATMUL ? 3 : 1;
}

static bool begin_capture(struct backend *backend, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuStreamBeginCapture, cuda->compute,
                  CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

static bool end_capture(struct backend *backend, size_t most_nodes, size_t *nodes, void **graph,
                        struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    CUgraph captured = NULL;
    CUgraphExec executable = NULL;
    bool ok = DRIVER(cuda, error, cuStreamEndCapture, cuda->compute, &captured) &&
              DRIVER(cuda, error, cuGraphGetNodes, captured, NULL, nodes) &&
              (*nodes > most_nodes ||
               DRIVER(cuda, error, cuGraphInstantiateWithFlags, &executable, captured, 0));
    if (captured)
        cuda->api.cuGraphDestroy(captured);
    *graph = ok ? executable : NULL;
    return ok;
}

static bool launch(struct backend *backend, void *graph, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuGraphLaunch, graph, cuda->compute);
}

static void destroy(struct backend *backend, void *graph)
{
    ((struct cuda *)backend)->api.cuGraphExecDestroy(graph);
}

static bool create_timed_fence(struct backend *backend, void **fence, struct error *error)
{
    CUevent event;
    if (!DRIVER((struct cuda *)backend, error, cuEventCreate, &event, CU_EVENT_BLOCKING_SYNC))
        return false;
    *fence = event;
    return true;
}

static double microseconds_between(struct backend *backend, void *first, void *second)
{
    float milliseconds;
    CUresult result =
        ((struct cuda *)backend)->api.cuEventElapsedTime(&milliseconds, first, second);
    return result == CUDA_SUCCESS ? 1000.0 * milliseconds : -1;
}

void cuda_offer_graphs(struct cuda *cuda)
{
    bool is_old = cuda->platform.driver_version < 12040;
    cuda->backend.graphs =
        (struct device_graphs){.node_charge = {USE_GRAPHS, NODE_BYTES,
                                               is_old ? NODE_DEVICE_BYTES_BEFORE_12_4 : NODE_BYTES},
                               .estimate_nodes = estimate_nodes,
                               .begin_capture = begin_capture,
                               .end_capture = end_capture,
                               .launch = launch,
                               .destroy = destroy,
                               .create_timed_fence = create_timed_fence,
                               .microseconds_between = microseconds_between};
}
