/* What steps take, and the split of their batch that brings that within a workspace's ceiling. */
#include "engine/runtime/workspace.h"

#include "base/util.h"

#include <string.h>
#include <zlib.h>

static void add_charge(struct account *account, struct charge charge, uint64_t times)
{
    account->host_bytes[charge.use] += times * charge.host_bytes;
    account->device_bytes[charge.use] += times * charge.device_bytes;
}

struct account workspace_footprint(const struct workspace *workspace, const struct program *program,
                                   struct step_request request)
{
    const struct backend *backend = workspace->backend;
    struct account account = {.host_bytes[USE_GRAPHS] = sizeof *workspace + program->host_bytes};
    variables_count_bytes(&workspace->variables, &account);
    for (int i = 0; i < MAX_GRAPHS; i++)
        if (workspace->graphs[i].graph)
            account.host_bytes[USE_GRAPHS] +=
                workspace->graphs[i].graph->pool.held_bytes + workspace->graphs[i].source_bytes;
    add_charge(&account, step_buffers_charge(program), (uint64_t)backend->steps_in_flight);
    add_charge(&account, totals_charge(program), request.sums);
    size_t arena = program->arena_bytes + kept_input_bytes(program, request.holds);
    add_charge(&account, arena_charge(&backend->memory, USE_ACTIVATIONS, arena), 1);
    return account;
}

bool workspace_fits(const struct workspace *workspace, const struct program *program,
                    struct step_request request)
{
    struct account need = workspace_footprint(workspace, program, request);
    return account_host_bytes(&need) <= workspace->ceiling.host_bytes &&
           account_device_bytes(&need) <= workspace->ceiling.device_bytes;
}

const struct graph *workspace_graph_for(struct workspace *workspace, struct step_request request,
                                        struct error *error)
{
    struct stored_graph *stored = workspace_find_graph(workspace, request.graph_id, error);
    if (stored && request.shape_count != stored->graph->input_count) {
        error_set(error, ERROR_INVALID, "Give one tensor for each, in the order declared.",
                  "The graph has %u inputs, but was given %zu", stored->graph->input_count,
                  request.shape_count);
        return NULL;
    }
    return stored ? stored->graph : NULL;
}

static uint32_t checksum_of_shapes(struct step_request request)
{
    uLong checksum = 0;
    for (const struct shape *shape = request.shapes; shape < request.shapes + request.shape_count;
         shape++)
        checksum = crc32_z(checksum, (const Bytef *)shape->dims,
                           (size_t)shape->rank * sizeof *shape->dims);
    return (uint32_t)checksum;
}

/* The count of splits if there is none. */
static size_t find_split(const struct workspace *workspace, struct step_request request)
{
    uint32_t checksum = workspace->split_count > 0 ? checksum_of_shapes(request) : 0;
    size_t i = 0;
    while (i < workspace->split_count && (workspace->splits[i].graph_id != request.graph_id ||
                                          workspace->splits[i].shapes_checksum != checksum))
        i++;
    return i;
}

uint32_t workspace_parts_used(const struct workspace *workspace, struct step_request request)
{
    size_t i = find_split(workspace, request);
    return i < workspace->split_count ? workspace->splits[i].parts : 1;
}

void workspace_note_split(struct workspace *workspace, struct step_request request, uint32_t parts)
{
    size_t i = find_split(workspace, request);
    if (i == MAX_SPLITS)
        memmove(workspace->splits, workspace->splits + 1, --i * sizeof *workspace->splits);
    workspace->splits[i] = (struct split){request.graph_id, checksum_of_shapes(request), parts};
    workspace->graphs_version++;
    workspace->split_count = GREATER(workspace->split_count, i + 1);
}

static uint32_t most_parts(struct step_request request)
{
    bool has_batch = request.shape_count > 0 && request.shapes[0].rank > 0;
    uint32_t parts = 1;
    while (has_batch && parts < MAX_PARTS && parts < (uint32_t)request.shapes[0].dims[0])
        parts *= 2;
    return parts;
}

/* One program is alive at a time, since the ledger covers none of them. */
/* Every split starts from the whole batch's lowering, though a tensor that is beyond the device's
 * largest buffer may fit in parts. A passing fault must not choose the split, which changes bits.
 */
static bool more_parts_may_help(const struct error *failure, uint32_t parts)
{
    if (failure->is_out_of_memory || failure->code == ERROR_INTERNAL)
        return false;
    return parts > 1 || failure->code == ERROR_EXHAUSTED;
}

struct program *workspace_compile(struct workspace *workspace, struct step_request request,
                                  struct error *error)
{
    const struct graph *graph = workspace_graph_for(workspace, request, error);
    if (!graph)
        return NULL;
    if (request.measure_ceiling)
        workspace->ceiling = request.measure_ceiling(workspace);
    for (uint32_t parts = workspace_parts_used(workspace, request); parts <= most_parts(request);
         parts *= 2) {
        struct error failure;
        struct program *program =
            program_compile_in_parts(graph, request.shapes, &workspace->variables, parts, &failure);
        if (program && workspace_fits(workspace, program, request))
            return program;
        if (!program && !more_parts_may_help(&failure, parts)) {
            *error = failure;
            return NULL;
        }
        program_destroy(program);
    }
    return program_compile(graph, request.shapes, &workspace->variables, error);
}

void workspace_explain_split(struct workspace *workspace, struct step_request request, char *text,
                             size_t capacity)
{
    struct error error;
    const struct graph *graph = workspace_graph_for(workspace, request, &error);
    if (!graph || most_parts(request) == 1)
        return;
    struct program *finest = program_compile_in_parts(graph, request.shapes, &workspace->variables,
                                                      most_parts(request), &error);
    if (!finest) {
        text_append(text, capacity, "; the batch cannot be split: %.200s", error.statement);
        return;
    }
    struct account need = workspace_footprint(workspace, finest, request);
    text_append(text, capacity, "; with the batch split into %u parts, the model still needs %s",
                finest->parts,
                text_bytes(GREATER(account_host_bytes(&need), account_device_bytes(&need))).text);
    if (finest->mixes_rows[0])
        text_append(text, capacity, ", and node \"%s\" takes all its rows at once",
                    finest->mixes_rows);
    program_destroy(finest);
}
