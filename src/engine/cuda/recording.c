/* A recorded step is a CUDA graph: one launch in place of dozens. */
#include "engine/cuda/device.h"

static bool start_recording(struct backend *backend, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuStreamBeginCapture, cuda->compute, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static bool end_recording(struct backend *backend, void **recording, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    bool ok = DRIVER(cuda, error, cuStreamEndCapture, cuda->compute, &graph) &&
              DRIVER(cuda, error, cuGraphInstantiateWithFlags, &executable, graph, 0);
    if (graph)
        cuda->api.cuGraphDestroy(graph);
    *recording = ok ? executable : NULL;
    return ok;
}

static bool replay(struct backend *backend, void *recording, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuGraphLaunch, recording, cuda->compute);
}

static void destroy_recording(struct backend *backend, void *recording)
{
    ((struct cuda *)backend)->api.cuGraphExecDestroy(recording);
}

void cuda_offer_recording(struct backend *backend)
{
    backend->start_recording = start_recording;
    backend->end_recording = end_recording;
    backend->replay = replay;
    backend->destroy_recording = destroy_recording;
}
