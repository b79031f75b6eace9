#include "worker/estimate.h"

#include "engine/compiler/row_independence.h"
#include "worker/decode.h"
#include "worker/scheduling/admission.h"

#define GRAPH_ID 1

static Recurd__V1__Memory *encode_memory(struct memory_message *message,
                                         const uint64_t bytes[USE_COUNT], uint64_t limit)
{
    Recurd__V1__Memory *memory = &message->memory;
    recurd__v1__memory__init(memory);
    memory->limit_bytes = limit;
    memory->uses = message->pointers;
    for (enum memory_use use = 0; use < USE_COUNT; use++) {
        if (bytes[use] == 0)
            continue;
        Recurd__V1__MemoryUse *line = memory->uses[memory->n_uses++] = &message->uses[use];
        recurd__v1__memory_use__init(line);
        line->name = (char *)memory_use_name(use);
        line->bytes = bytes[use];
        memory->used_bytes += bytes[use];
    }
    return memory;
}

static size_t respond(struct worker *worker, const struct workspace *sketch,
                      const struct program *program, struct step_request request, bool independent)
{
    struct account need = workspace_footprint(sketch, program, request);
    struct ceiling most = sketch->ceiling;
    if (growth_takes_host_memory(&worker->backend->memory))
        most.device_bytes = LESSER(most.device_bytes, most.host_bytes);
    struct memory_message host, device;
    Recurd__V1__EstimateMemoryResponse response = RECURD__V1__ESTIMATE_MEMORY_RESPONSE__INIT;
    response.device = worker->report.name;
    response.host_memory = encode_memory(&host, need.host_bytes, most.host_bytes);
    response.device_memory = encode_memory(&device, need.device_bytes, most.device_bytes);
    response.parts = workspace_fits(sketch, program, request) ? program->microbatches : 0;
    response.recomputes = program->recomputes;
    response.rows_are_independent = independent;
    return recurd__v1__estimate_memory_response__pack(&response, worker->response);
}

/* The request's pool is freed before the graph's are taken, as in CreateGraph. */
static bool define_model(struct worker *worker, size_t request_bytes, struct workspace *sketch,
                         struct shape *shapes, size_t *shape_count, struct error *error)
{
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    const Recurd__V1__EstimateMemoryRequest *request =
        message_unpack(&recurd__v1__estimate_memory_request__descriptor, worker->request,
                       request_bytes, &pool, error);
    struct input_spec *specs =
        request ? decode_declarations(request->variables, request->n_variables, false, &pool, error)
                : NULL;
    size_t bytes = 0;
    bool ok = specs && variables_declare(&sketch->variables, specs, request->n_variables, error) &&
              pack_graph(request->graph, worker->response, &bytes, error);
    *shape_count = ok ? request->n_inputs : 0;
    for (size_t i = 0; ok && i < LESSER(*shape_count, MAX_GRAPH_INPUTS); i++)
        ok = decode_shape(request->inputs[i], false, &shapes[i], error);
    pool_clear(&pool);
    struct graph *graph = ok ? decode_graph(worker->response, bytes, error) : NULL;
    return graph && workspace_add_graph(sketch, GRAPH_ID, graph, worker->response, bytes, error);
}

/* What a sketch holds is one request's worth, which the worker's allowance covers. */
static bool reserve_nothing(struct budget *budget, struct charge charge, struct error *error)
{
    (void)budget, (void)charge, (void)error;
    return true;
}

static void release_nothing(struct budget *budget, struct charge charge)
{
    (void)budget, (void)charge;
}

bool estimate_memory(struct worker *worker, struct workspace_id id, size_t request_bytes,
                     size_t *response_bytes, struct error *error)
{
    struct remote_budget budget = {
        {reserve_nothing, release_nothing, NULL, NULL}, worker, .id = id};
    struct workspace *sketch = workspace_create_shapes_only(worker->backend, &budget.budget, error);
    struct shape shapes[MAX_GRAPH_INPUTS];
    struct step_request request = {GRAPH_ID, shapes, .measure_ceiling = measure_ceiling};
    bool defined =
        sketch && define_model(worker, request_bytes, sketch, shapes, &request.shape_count, error);
    const struct graph *graph = defined ? workspace_graph_for(sketch, request, error) : NULL;
    /* First, because the worker's allowance covers one lowering at a time. */
    bool independent = graph && rows_are_independent(graph, shapes, &sketch->variables);
    struct program *program = graph ? workspace_compile(sketch, request, error) : NULL;
    bool ok = program != NULL;
    if (ok)
        *response_bytes = respond(worker, sketch, program, request, independent);
    program_destroy(program);
    workspace_destroy(sketch);
    return ok;
}
