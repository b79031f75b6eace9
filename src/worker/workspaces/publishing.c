#include "worker/workspaces/publishing.h"

#include "worker/decode.h"
#include "worker/device.h"
#include "worker/server_channel.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/worker.h"

#include <string.h>

#define MAX_DESCRIPTION_BYTES (256 * KIB)
/* So that it fits in OpenModel's response. */
#define MAX_SIGNATURE_BYTES (448 * KIB)

static bool check_state(const Recurd__V1__ModelState *state, const struct node *input,
                        struct error *error)
{
    bool is_given = (unsigned)state->start <= RECURD__V1__STATE_START__STATE_START_GIVEN;
    bool is_fixed = true;
    for (int axis = 0; axis < input->input_shape.rank; axis++)
        is_fixed &= input->input_shape.dims[axis] != FREE_AXIS;
    if (is_given ? is_fixed && state->data.len == shape_bytes(input->input_shape)
                 : (unsigned)state->start <= RECURD__V1__STATE_START__STATE_START_SEED &&
                       state->data.len == 0)
        return true;
    return FAIL(error, ERROR_INVALID,
                "Give 4 bytes for each element of a fixed shape, or another start and no data.",
                "The state \"%s\" has no start that suits it", input->name);
}

static bool check_signature(const Recurd__V1__ModelSignature *given, const struct graph *graph,
                            struct error *error)
{
    if (given->description.len > MAX_DESCRIPTION_BYTES)
        return FAIL(error, ERROR_INVALID, "Keep a large vocabulary outside the model.",
                    "The model's description takes %s, and the limit is %s",
                    text_bytes(given->description.len).text,
                    text_bytes(MAX_DESCRIPTION_BYTES).text);
    if (given->n_inputs > 0 || given->n_states > LESSER(graph->input_count, graph->output_count) ||
        (given->n_output_names > 0 && given->n_output_names != graph->output_count))
        return FAIL(error, ERROR_INVALID,
                    "Leave its inputs out, name all outputs or none, and give each state an input "
                    "and an output.",
                    "The signature does not fit the graph, which has %u inputs and %u outputs",
                    graph->input_count, graph->output_count);
    for (size_t i = 0; i < given->n_output_names; i++)
        if (!name_check("output", given->output_names[i], error))
            return false;
    const struct node *states = graph->nodes + graph->input_count - given->n_states;
    for (size_t i = 0; i < given->n_states; i++)
        if (!check_state(given->states[i], &states[i], error))
            return false;
    return true;
}

/* Adds the graph's inputs. `note` has room for MAX_MESSAGE_BYTES. */
static bool pack_signature(Recurd__V1__ModelSignature signature, const struct graph *graph,
                           struct snapshot_note *note, struct error *error)
{
    Recurd__V1__Declaration inputs[MAX_GRAPH_INPUTS], *pointers[MAX_GRAPH_INPUTS];
    struct type_message types[MAX_GRAPH_INPUTS];
    for (uint32_t i = 0; i < graph->input_count; i++) {
        recurd__v1__declaration__init(pointers[i] = &inputs[i]);
        inputs[i].name = (char *)graph->nodes[i].name;
        inputs[i].type = encode_shape(&types[i], graph->nodes[i].input_shape);
    }
    signature.inputs = pointers;
    signature.n_inputs = graph->input_count;
    size_t bytes = recurd__v1__model_signature__get_packed_size(&signature);
    if (bytes > MAX_SIGNATURE_BYTES)
        return FAIL(error, ERROR_INVALID, "Have its large states start from zeros.",
                    "The model's signature takes %s, and the limit is %s", text_bytes(bytes).text,
                    text_bytes(MAX_SIGNATURE_BYTES).text);
    note->bytes = recurd__v1__model_signature__pack(&signature, note->data);
    return true;
}

static void written(const struct save_request *request, const struct error *error)
{
    if (error)
        fail_call(request->loaded->budget.worker, request->call, error);
    else
        send_packet(
            (struct packet){PACKET_REPLY, (uint32_t)request->note.bytes, .call = request->call},
            request->note.data);
}

bool publish_workspace(struct loaded_workspace *loaded, const struct packet *packet,
                       const Recurd__V1__PublishModelRequest *request, struct error *error)
{
    struct worker *worker = loaded->budget.worker;
    const struct stored_graph *stored =
        workspace_find_graph(loaded->workspace, request->graph_id, error);
    Recurd__V1__ModelSignature signature = RECURD__V1__MODEL_SIGNATURE__INIT;
    if (request->signature)
        signature = *request->signature;
    if (loaded->runner)
        runner_wait_for_steps(loaded->runner);
    struct snapshot_path path = model_path(&worker->settings, packet->step);
    struct save_request save = {loaded,
                                path.text,
                                {worker->response, 0},
                                .is_required = true,
                                .only_graph = stored,
                                .on_end = written,
                                .call = packet->call};
    return stored && snapshot_check_only_graph(loaded->workspace, stored->graph, error) &&
           check_signature(&signature, stored->graph, error) &&
           pack_signature(signature, stored->graph, &save.note, error) &&
           save_start(worker, save, error);
}

uint32_t graph_of_step(const struct loaded_workspace *loaded, uint32_t graph_id)
{
    return loaded->is_instance ? SNAPSHOT_ONLY_GRAPH_ID : graph_id;
}
