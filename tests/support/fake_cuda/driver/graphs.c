/* Graphs, each a line of work captured from one stream. */
#include "driver/driver.h"

/* Executable or not. */
struct graph {
    struct sim_object object;
    struct sim_recording recording;
    struct sim_clock last_launch;
};

static void release_graph(void *object)
{
    sim_erase(&((struct graph *)object)->recording);
}

static struct graph *create_graph(enum sim_kind kind)
{
    struct graph *graph = sim_create(kind, sizeof *graph, 1);
    graph->object.release = release_graph;
    return graph;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_REQUIRE((unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE,
                "the mode is unknown");
    return sim_begin_capture(stream, mode);
}

/* The capture ends even if there is no graph to show for it. */
CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(phGraph, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    *phGraph = NULL;
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    struct sim_recording recording = {0};
    CUresult error = sim_end_capture(stream, &recording);
    if (admission || error) {
        sim_erase(&recording);
        return admission ? (CUresult)admission : error;
    }
    struct graph *graph = create_graph(SIM_GRAPH);
    graph->recording = recording;
    *phGraph = sim_handle(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(phGraphExec, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    const struct graph *graph = sim_find(SIM_GRAPH, hGraph);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    SIM_MODELS(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "instantiation flags");
    struct graph *executable = create_graph(SIM_EXECUTABLE_GRAPH);
    for (const struct sim_work *work = graph->recording.first; work; work = work->next)
        sim_record(&executable->recording, work, sim_copy_job(work));
    *phGraphExec = sim_handle(executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(numNodes, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    SIM_MODELS(!nodes, CUDA_ERROR_NOT_SUPPORTED, "the nodes themselves");
    const struct graph *graph = sim_find(SIM_GRAPH, hGraph);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    *numNodes = 0;
    for (const struct sim_work *work = graph->recording.first; work; work = work->next)
        ++*numNodes;
    return CUDA_SUCCESS;
}

static bool is_pinned(const struct sim_access *access)
{
    const struct sim_object *pinned = sim_find_spanning(SIM_PINNED_MEMORY, access->address);
    return pinned && access->bytes <= pinned->address + pinned->span - access->address;
}

/* Live memory never moves on the host, so the job's pointers are good if its addresses are. */
static bool can_replay(const struct sim_work *work)
{
    SIM_REQUIRE(!work->module || sim_find_spanning(SIM_MODULE, work->module), false,
                "the module of %s has been unloaded", work->call);
    struct sim_work trial = {0};
    for (const struct sim_access *a = work->accesses; a < work->accesses + work->access_count;
         a++) {
        if (sim_is_device_address((void *)(uintptr_t)a->address))
            sim_use(&trial, a->name, a->address, a->bytes, a->mode);
        else
            SIM_REQUIRE(is_pinned(a), false, "%s has been freed", a->name);
    }
    return !trial.has_bad_pointer;
}

static CUresult replay(struct graph *graph, int stream)
{
    const struct sim_work *dropped = NULL;
    for (const struct sim_work *work = graph->recording.first; work; work = work->next) {
        if (!can_replay(work)) {
            sim_ruin_context(CUDA_ERROR_ILLEGAL_ADDRESS);
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
        if (work->module && sim_is_wrong("graph"))
            dropped = work;
    }
    sim_stream_wait(stream, &graph->last_launch);
    sim_stall_if_asked(stream);
    uint64_t operations = sim_stream_operations(stream);
    for (const struct sim_work *work = graph->recording.first; work; work = work->next)
        if (work != dropped)
            sim_enqueue(stream, work, sim_copy_job(work));
    graph->last_launch = sim_stream_clock(stream);
    sim.graph_launches++;
    sim_trace("graph", sim_stream_operations(stream) - operations);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    struct graph *graph = sim_find(SIM_EXECUTABLE_GRAPH, hGraphExec);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult error = sim_forbid_in_capture(stream, "launching a graph");
    return error ? error : replay(graph, stream);
}

/* Launches already made have their own copies, and go on. */
static CUresult destroy_graph(enum sim_kind kind, const void *handle, int admission)
{
    struct graph *graph = sim_find(kind, handle);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    sim_destroy(graph);
    return admission;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    return destroy_graph(SIM_GRAPH, hGraph, admission);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    return destroy_graph(SIM_EXECUTABLE_GRAPH, hGraphExec, admission);
}
