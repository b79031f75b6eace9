#include "engine/runtime/microbatch_search.h"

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
    size_t arena = program->arena_bytes + retained_input_bytes(program, request.holds);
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

static uint32_t checksum_of_shapes(struct step_request request)
{
    uLong checksum = 0;
    for (const struct shape *shape = request.shapes; shape < request.shapes + request.shape_count;
         shape++)
        checksum = crc32_z(checksum, (const Bytef *)shape->dims,
                           (size_t)shape->rank * sizeof *shape->dims);
    return (uint32_t)checksum;
}

/* The number of entries in use if there is none. */
static size_t find_microbatch_count(const struct workspace *workspace, struct step_request request)
{
    uint32_t checksum = workspace->microbatch_counts_used > 0 ? checksum_of_shapes(request) : 0;
    size_t i = 0;
    while (i < workspace->microbatch_counts_used &&
           (workspace->microbatch_counts[i].graph_id != request.graph_id ||
            workspace->microbatch_counts[i].shapes_checksum != checksum))
        i++;
    return i;
}

uint32_t workspace_microbatches_used(const struct workspace *workspace, struct step_request request)
{
    size_t i = find_microbatch_count(workspace, request);
    return i < workspace->microbatch_counts_used ? workspace->microbatch_counts[i].microbatches : 0;
}

void workspace_note_microbatches(struct workspace *workspace, struct step_request request,
                                 uint32_t microbatches)
{
    size_t i = find_microbatch_count(workspace, request);
    if (i == MAX_MICROBATCH_COUNTS)
        memmove(workspace->microbatch_counts, workspace->microbatch_counts + 1,
                --i * sizeof *workspace->microbatch_counts);
    workspace->microbatch_counts[i] =
        (struct microbatch_count){request.graph_id, checksum_of_shapes(request), microbatches};
    workspace->graphs_version++;
    workspace->microbatch_counts_used = GREATER(workspace->microbatch_counts_used, i + 1);
}

static uint32_t most_microbatches(struct step_request request)
{
    bool has_batch = request.shape_count > 0 && request.shapes[0].rank > 0;
    uint32_t microbatches = 1;
    while (has_batch && microbatches < MAX_MICROBATCHES &&
           microbatches < (uint32_t)request.shapes[0].dims[0])
        microbatches *= 2;
    return microbatches;
}

/* Micro-batching starts from the whole batch's lowering, though a tensor that is beyond the
 * device's largest buffer may fit in micro-batches. With checkpoints, so may a loop's stack that
 * has too many elements for any tensor. A passing fault must not choose the split, which changes
 * bits. */
static bool more_splits_may_help(const struct graph *graph, const struct error *failure,
                                 uint32_t splits)
{
    if (failure->is_out_of_memory || failure->code == ERROR_INTERNAL)
        return false;
    return splits > 1 || (splits == 0 && graph->has_loops) || failure->code == ERROR_EXHAUSTED;
}

/* One program is alive at a time, since the ledger covers none of them. */
struct program *workspace_compile(struct workspace *workspace, struct step_request request,
                                  struct error *error)
{
    const struct graph *graph = workspace_graph_for(workspace, request, error);
    if (!graph)
        return NULL;
    if (request.measure_ceiling)
        workspace->ceiling = request.measure_ceiling(workspace);
    uint32_t first_split = graph->has_loops ? 1 : 2;
    for (uint32_t microbatches = workspace_microbatches_used(workspace, request);
         microbatches <= most_microbatches(request);
         microbatches = GREATER(2 * microbatches, first_split)) {
        struct error failure;
        struct program *program =
            program_compile_with(graph, request.shapes, &workspace->variables,
                                 (struct compile_options){.splits = microbatches}, &failure);
        if (program && workspace_fits(workspace, program, request))
            return program;
        if (!program && !more_splits_may_help(graph, &failure, microbatches)) {
            /* A failure with checkpoints would give the sizes of their chunks. */
            if (microbatches == 1)
                break;
            *error = failure;
            return NULL;
        }
        program_destroy(program);
    }
    return program_compile(graph, request.shapes, &workspace->variables, error);
}

void workspace_explain_microbatching(struct workspace *workspace, struct step_request request,
                                     char *text, size_t capacity)
{
    struct error error;
    const struct graph *graph = workspace_graph_for(workspace, request, &error);
    if (!graph || (most_microbatches(request) == 1 && !graph->has_loops))
        return;
    struct program *finest = program_compile_with(
        graph, request.shapes, &workspace->variables,
        (struct compile_options){.splits = most_microbatches(request)}, &error);
    if (!finest) {
        text_append(text, capacity, "; the batch cannot be split: %.200s", error.statement);
        return;
    }
    struct account need = workspace_footprint(workspace, finest, request);
    if (finest->microbatches > 1)
        text_append(text, capacity, "; with the batch split into %u parts", finest->microbatches);
    if (finest->recomputes)
        text_append(text, capacity, "%s checkpoints in its loops",
                    finest->microbatches > 1 ? " and" : "; with");
    if (finest->microbatches > 1 || finest->recomputes)
        text_append(
            text, capacity, ", the model still needs %s",
            text_bytes(GREATER(account_host_bytes(&need), account_device_bytes(&need))).text);
    if (finest->mixes_rows[0])
        text_append(text, capacity, ", and node \"%s\" takes all its rows at once",
                    finest->mixes_rows);
    program_destroy(finest);
}
