#include "worker/calls.h"

#include "engine/runtime/halt_codes.h"
#include "engine/runtime/step_cost.h"
#include "worker/decode.h"
#include "worker/device.h"
#include "worker/estimate.h"
#include "worker/scheduling/admission.h"
#include "worker/scheduling/fair_shares.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/streams/cancellation.h"
#include "worker/streams/result_replay.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/streams/stream.h"
#include "worker/streams/training_stats.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/loading.h"
#include "worker/workspaces/parking.h"
#include "worker/workspaces/publishing.h"
#include "worker/workspaces/saves.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* Room in a response for each output's type and framing. */
#define OUTPUT_OVERHEAD_BYTES 64

struct call {
    struct worker *worker;
    const struct packet *packet;
    struct loaded_workspace *loaded;
    struct pool pool;
    size_t response_bytes;
    bool is_answered_later;
    struct error error;
};

static bool respond(struct call *call, const void *message)
{
    call->response_bytes = protobuf_c_message_pack(message, call->worker->response);
    return true;
}

static bool create_variables(struct call *call, const void *message)
{
    const Recurd__V1__CreateVariablesRequest *request = message;
    struct input_spec *specs = decode_declarations(request->variables, request->n_variables, false,
                                                   &call->pool, &call->error);
    call->loaded->workspace->version++;
    return specs && variables_declare(&call->loaded->workspace->variables, specs,
                                      request->n_variables, &call->error);
}

static bool check_fixed_shapes(struct workspace *workspace, const struct graph *graph,
                               struct error *error)
{
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (uint32_t i = 0; i < graph->input_count; i++) {
        shapes[i] = graph->nodes[i].input_shape;
        for (int axis = 0; axis < shapes[i].rank; axis++)
            if (shapes[i].dims[axis] == FREE_AXIS)
                return true;
    }
    struct program *program = program_compile(graph, shapes, &workspace->variables, error);
    /* With checkpoints, a loop's stacks may be small enough for a tensor. */
    struct error unreported;
    if (!program && graph->has_loops)
        program = program_compile_with(graph, shapes, &workspace->variables,
                                       (struct compile_options){.splits = 1}, &unreported);
    bool valid = program != NULL;
    program_destroy(program);
    return valid;
}

static bool create_graph(struct call *call, const void *message)
{
    const Recurd__V1__Graph *given = ((const Recurd__V1__CreateGraphRequest *)message)->graph;
    struct workspace *workspace = call->loaded->workspace;
    size_t bytes;
    /* The packed form is what snapshots keep, so it is also what is decoded. */
    uint8_t *source = call->worker->response;
    if (!pack_graph(given, source, &bytes, &call->error))
        return false;
    pool_clear(&call->pool);
    Recurd__V1__CreateGraphResponse response = RECURD__V1__CREATE_GRAPH_RESPONSE__INIT;
    /* A counter would give an old id out again after the workspace went back to a snapshot. */
    uint32_t id = 0;
    while (id == 0)
        if (getrandom(&id, sizeof id, 0) < 0)
            return FAIL(&call->error, ERROR_INTERNAL, NULL, "Cannot draw a random id: %s",
                        strerror(errno));
    response.graph_id = id;
    struct graph *graph = decode_graph(source, bytes, &call->error);
    if (!graph || !workspace_add_graph(workspace, id, graph, source, bytes, &call->error))
        return false;
    if (check_fixed_shapes(workspace, graph, &call->error))
        return respond(call, &response);
    workspace_delete_graph(workspace, id, &call->error);
    return false;
}

static bool delete_graph(struct call *call, const void *message)
{
    const Recurd__V1__DeleteGraphRequest *request = message;
    return workspace_delete_graph(call->loaded->workspace, request->graph_id, &call->error);
}

/* Counts the step as a command, whose result is all of its outputs. */
static void number_step(struct call *call, const Recurd__V1__PredictResponse *response,
                        uint64_t sequence)
{
    struct workspace *workspace = call->loaded->workspace;
    Recurd__V1__TensorType *types[MAX_GRAPH_OUTPUTS];
    Recurd__V1__Result result = RECURD__V1__RESULT__INIT;
    result.sequence = workspace->applied.sequence = sequence;
    result.n_outputs = response->n_outputs;
    result.outputs = types;
    result.data.data = call->loaded->predict_buffers.outputs;
    for (size_t i = 0; i < response->n_outputs; i++) {
        types[i] = response->outputs[i]->type;
        result.data.len += response->outputs[i]->data.len;
    }
    replay_buffer_open(&workspace->replay_buffer, sequence);
    replay_buffer_add(&workspace->replay_buffer, &result, 1);
    replay_buffer_close(&workspace->replay_buffer);
}

static bool respond_with_outputs(struct call *call, const struct program *program,
                                 const Recurd__V1__PredictRequest *request)
{
    struct output {
        Recurd__V1__Tensor tensor;
        struct type_message type;
    } *outputs = decode_array(&call->pool, program->output_count, sizeof *outputs, &call->error);
    if (!outputs)
        return false;
    Recurd__V1__Tensor *tensors[MAX_GRAPH_OUTPUTS];
    uint8_t *data = call->loaded->predict_buffers.outputs;
    for (uint32_t i = 0; i < program->output_count; i++) {
        tensors[i] = &outputs[i].tensor;
        recurd__v1__tensor__init(tensors[i]);
        tensors[i]->type = encode_shape(&outputs[i].type, program->outputs[i]->shape);
        tensors[i]->data = (ProtobufCBinaryData){shape_bytes(program->outputs[i]->shape), data};
        data += tensors[i]->data.len;
    }
    Recurd__V1__PredictResponse response = RECURD__V1__PREDICT_RESPONSE__INIT;
    response.n_outputs = program->output_count;
    response.outputs = tensors;
    if (request->sequence > 0)
        number_step(call, &response, request->sequence);
    /* It names a layer, which a published model does not show. */
    if (!call->loaded->is_instance && stats_begin_inference(&call->loaded->stats, program))
        response.notice = call->loaded->stats.unreported.notice;
    Recurd__V1__Position applied = encode_position(call->loaded->workspace->applied);
    response.applied = &applied;
    return respond(call, &response);
}

static bool run_prediction(struct call *call, const Recurd__V1__PredictRequest *request,
                           struct plan *plan)
{
    const struct program *program = plan->program;
    struct workspace *workspace = call->loaded->workspace;
    struct step_buffers *buffers = &call->loaded->predict_buffers;
    size_t bytes = program_output_bytes(program, EXTENT_WHOLE);
    if (program->trains)
        return FAIL(&call->error, ERROR_INVALID, "Run it with \"train\" on the stream.",
                    "Predict cannot run a graph that holds an optimizer");
    if (bytes + ((size_t)program->output_count + 1) * OUTPUT_OVERHEAD_BYTES > MAX_MESSAGE_BYTES)
        return FAIL(&call->error, ERROR_UNIMPLEMENTED, "Run it with \"evaluate\" on the stream.",
                    "The outputs take %s, and Predict returns at most %s", text_bytes(bytes).text,
                    text_bytes(MAX_MESSAGE_BYTES).text);
    if (request->only_if_brief && !is_brief(program))
        return FAIL(&call->error, ERROR_UNIMPLEMENTED, "Run it with \"evaluate\" on the stream.",
                    "The step would hold up others for too long");
    struct step_memory memory = {STEP_OF_CALL, 1, {buffers}, NULL};
    if (!admit_steps(call->loaded, plan, &memory, &call->error))
        return false;
    for (size_t i = 0, offset = 0; i < request->n_inputs; offset += request->inputs[i++]->data.len)
        step_buffers_fill(buffers, program, offset, request->inputs[i]->data.data,
                          request->inputs[i]->data.len);
    if (program->updates)
        save_make_way(call->worker, call->loaded);
    /* Steps in flight could set the halt flag under it. */
    if (call->loaded->runner)
        runner_wait_for_steps(call->loaded->runner);
    if (!workspace_submit(workspace, plan, buffers, &call->error) ||
        !step_buffers_wait(buffers, &call->error))
        return false;
    if (*buffers->halted)
        halts_explain(workspace, program, *buffers->halted, &call->error);
    return !*buffers->halted && respond_with_outputs(call, program, request);
}

static bool predict(struct call *call, const void *message)
{
    const Recurd__V1__PredictRequest *request = message;
    uint64_t next = call->loaded->workspace->applied.sequence + 1;
    if (request->sequence > 0 && (request->sequence != next || call->loaded->runner))
        return FAIL(&call->error, ERROR_EXISTS, "Run it with \"evaluate\" on the stream.",
                    "Number %" PRIu64 " is not the workspace's next, or its stream is open",
                    request->sequence);
    /* With a stream open, the order is for that. */
    if (!call->loaded->runner &&
        cancellation_take(call->loaded, call->loaded->used_at, &call->error))
        return false;
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (size_t i = 0; i < LESSER(request->n_inputs, MAX_GRAPH_INPUTS); i++) {
        const Recurd__V1__Tensor *input = request->inputs[i];
        if (!decode_shape(input->type, false, &shapes[i], &call->error))
            return false;
        if (input->data.len != shape_bytes(shapes[i]))
            return FAIL(&call->error, ERROR_INVALID, "Send 4 bytes for each element.",
                        "Input %zu is %s: shape %s takes %zu bytes, but it has %zu", i,
                        input->data.len < shape_bytes(shapes[i]) ? "truncated" : "too long",
                        shape_text(shapes[i]).text, shape_bytes(shapes[i]), input->data.len);
    }
    struct workspace *workspace = call->loaded->workspace;
    struct step_request step = {graph_of_step(call->loaded, request->graph_id), shapes,
                                request->n_inputs, .measure_ceiling = measure_ceiling};
    struct plan *plan = workspace_take_plan_for(workspace, step, &call->error);
    bool ok = plan && run_prediction(call, request, plan);
    workspace_return_plan(workspace, plan);
    return ok;
}

static bool delete_workspace(struct call *call, struct workspace_id id)
{
    struct error reason;
    error_set(&reason, ERROR_ABORTED, NULL, "The workspace was deleted");
    streams_abort(call->worker, &id, &reason);
    struct loaded_workspace *loaded = loaded_workspace_find(call->worker, id);
    if (loaded)
        loaded_workspace_drop(call->worker, loaded);
    struct snapshot_path path = snapshot_path(&call->worker->settings, id);
    return unlink(path.text) == 0 || errno == ENOENT ||
           FAIL(&call->error, ERROR_INTERNAL, "Check the daemon's --state-dir.",
                "Cannot delete the snapshot %s: %s", path.text, strerror(errno));
}

static bool park_workspace(struct call *call, struct workspace_id id, uint64_t number)
{
    struct error reason;
    error_set(&reason, ERROR_ABORTED, "Open a new stream: everything applied so far is kept.",
              "The workspace's lease lapsed, and it was parked");
    reason.fits_later = true;
    streams_abort(call->worker, &id, &reason);
    struct loaded_workspace *loaded = loaded_workspace_find(call->worker, id);
    call->is_answered_later = loaded != NULL;
    return !loaded || loaded_workspace_park_later(call->worker, loaded, number, &call->error);
}

static bool cancel_work(struct call *call, struct workspace_id id)
{
    struct error reason;
    memcpy(&reason, call->worker->request, sizeof reason);
    if (stream_is_waiting(call->worker, id)) {
        streams_abort(call->worker, &id, &reason);
        return true;
    }
    return cancellation_set(call->worker, id, &reason, &call->error);
}

static void copied(const struct save_request *request, const struct error *error)
{
    if (error)
        fail_call(request->loaded->budget.worker, request->call, error);
    else
        send_packet((struct packet){PACKET_REPLY, .call = request->call}, NULL);
}

static bool copy_workspace(struct call *call, uint64_t number)
{
    struct workspace_id job;
    memcpy(&job, call->worker->request, sizeof job);
    if (call->loaded->runner)
        runner_wait_for_steps(call->loaded->runner);
    struct snapshot_path path = checkpoint_path(&call->worker->settings, job, 0);
    struct save_request request = {call->loaded, path.text, .is_required = true, .on_end = copied,
                                   .call = number};
    call->is_answered_later = true;
    return save_start(call->worker, request, &call->error);
}

static bool publish(struct call *call, const void *request)
{
    call->is_answered_later = true;
    return publish_workspace(call->loaded, call->packet, request, &call->error);
}

static bool dispatch(struct call *call, const struct packet *packet)
{
    static const struct {
        const ProtobufCMessageDescriptor *type;
        bool (*handle)(struct call *call, const void *request);
    } handlers[] = {
        [PACKET_CREATE_VARIABLES] = {&recurd__v1__create_variables_request__descriptor,
                                     create_variables},
        [PACKET_CREATE_GRAPH] = {&recurd__v1__create_graph_request__descriptor, create_graph},
        [PACKET_DELETE_GRAPH] = {&recurd__v1__delete_graph_request__descriptor, delete_graph},
        [PACKET_PREDICT] = {&recurd__v1__predict_request__descriptor, predict},
        [PACKET_PUBLISH] = {&recurd__v1__publish_model_request__descriptor, publish},
    };
    if (packet->kind == PACKET_CREATE_WORKSPACE)
        return loaded_workspace_create(call->worker, packet->workspace, &call->error) != NULL;
    if (packet->kind == PACKET_DIAGNOSE) {
        call->response_bytes = diagnose(call->worker, call->worker->response);
        return true;
    }
    if (packet->kind == PACKET_ESTIMATE)
        return estimate_memory(call->worker, packet->workspace, packet->payload_bytes,
                               &call->response_bytes, &call->error);
    if (packet->kind == PACKET_DELETE_WORKSPACE)
        return delete_workspace(call, packet->workspace);
    if (packet->kind == PACKET_CANCEL_WORK)
        return cancel_work(call, packet->workspace);
    if (packet->kind == PACKET_PARK_WORKSPACE)
        return park_workspace(call, packet->workspace, packet->call);
    call->loaded = loaded_workspace_fetch(call->worker, packet->workspace,
                                          packet->kind == PACKET_PREDICT, &call->error);
    if (!call->loaded)
        return false;
    if (packet->kind == PACKET_COPY_WORKSPACE)
        return copy_workspace(call, packet->call);
    if (packet->kind != PACKET_PREDICT)
        save_make_way(call->worker, call->loaded);
    assert(handlers[packet->kind].handle);
    void *request = message_unpack(handlers[packet->kind].type, call->worker->request,
                                   packet->payload_bytes, &call->pool, &call->error);
    return request && handlers[packet->kind].handle(call, request);
}

/* The response is in `worker->response`, unless it is to come later. */
static bool run(struct worker *worker, const struct packet *packet, struct call *outcome)
{
    struct call call = {worker, packet, .pool = {.limit_bytes = UNPACKED_CALL_BYTES}};
    uint64_t started = monotonic_microseconds();
    bool ok = dispatch(&call, packet);
    pool_clear(&call.pool);
    if (!ok && call.loaded && is_refused_for_good(&call.error)) {
        give_memory_back(call.loaded, &(struct step_memory){.kind = STEP_OF_CALL});
        ok = dispatch(&call, packet);
        pool_clear(&call.pool);
    }
    bool needs_no_device = packet->kind == PACKET_CREATE_VARIABLES ||
                           packet->kind == PACKET_CREATE_GRAPH ||
                           packet->kind == PACKET_DELETE_GRAPH ||
                           packet->kind == PACKET_COPY_WORKSPACE || packet->kind == PACKET_PUBLISH;
    if (!ok && call.error.fits_later && needs_no_device &&
        loaded_workspace_fetch_to_disk(worker, packet->workspace, &call.error)) {
        ok = dispatch(&call, packet);
        pool_clear(&call.pool);
    }
    if (!ok && call.error.fits_later)
        claims_make(worker, owner_of(packet->workspace.text), false, &call.error);
    /* These free megabytes in small pieces, which the allocator would keep. */
    if (packet->kind == PACKET_ESTIMATE || packet->kind == PACKET_CREATE_GRAPH ||
        packet->kind == PACKET_DELETE_GRAPH)
        malloc_trim(0);
    scheduler_charge_call(&worker->scheduler, owner_of(packet->workspace.text),
                          monotonic_microseconds() - started);
    *outcome = call;
    return ok;
}

bool run_prediction_call(struct worker *worker, struct workspace_id id, size_t *bytes,
                         struct error *error)
{
    struct call call;
    struct packet packet = {PACKET_PREDICT, (uint32_t)*bytes, .workspace = id};
    bool ok = run(worker, &packet, &call);
    *bytes = call.response_bytes;
    if (!ok)
        *error = call.error;
    return ok;
}

void answer_call(struct worker *worker, const struct packet *packet)
{
    struct call call;
    bool ok = run(worker, packet, &call);
    if (ok && !call.is_answered_later)
        send_packet(
            (struct packet){PACKET_REPLY, (uint32_t)call.response_bytes, .call = packet->call},
            worker->response);
    else if (!ok)
        fail_call(worker, packet->call, &call.error);
}
