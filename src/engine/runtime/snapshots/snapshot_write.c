#include "engine/runtime/snapshots/snapshot.h"

#include "engine/graph/ops/operation.h"
#include "engine/runtime/json_memory.h"
#include "engine/runtime/snapshots/snapshot_format.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum stage {
    STAGE_HEADER,
    STAGE_VARIABLES,
    STAGE_GRAPHS,
    STAGE_RESULTS,
    STAGE_NOTE,
};

/* NULL unless it is a `variable` node. A loop's body has none. */
static const char *variable_name(const struct node *node)
{
    bool is_variable = node->operation && strcmp(node->operation->name, "variable") == 0;
    return is_variable ? node_attribute(node, "name")->text : NULL;
}

bool snapshot_check_only_graph(const struct workspace *workspace, const struct graph *graph,
                               struct error *error)
{
    for (const struct node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const char *name = variable_name(node);
        if (name && !variables_find(&workspace->variables, name, error))
            return false;
        if (node->operation && node->operation->results == 0)
            return FAIL(error, ERROR_INVALID,
                        "Leave that out, or make the variable an input and an output.",
                        "A published model cannot change, but node \"%s\" writes a variable",
                        node->name);
    }
    return true;
}

static bool holds_variable(const struct snapshot_source *source, const struct variable *variable)
{
    const struct graph *graph = source->only_graph ? source->only_graph->graph : NULL;
    for (uint32_t i = 0; graph && i < graph->node_count; i++) {
        const char *name = variable_name(&graph->nodes[i]);
        if (name && strcmp(name, variable->name) == 0)
            return true;
    }
    return !graph;
}

static bool holds_graph(const struct snapshot_source *source, const struct stored_graph *stored)
{
    return stored->graph && (!source->only_graph || stored == source->only_graph);
}

/* Takes `shape`. */
static bool describe(json_t *header, const char *name, const char *dtype, json_t *shape,
                     size_t bytes, size_t *offset)
{
    *offset += bytes;
    json_t *entry = json_pack("{s:s,s:o,s:[I,I]}", "dtype", dtype, "shape", shape, "data_offsets",
                              (json_int_t)(*offset - bytes), (json_int_t)*offset);
    return json_object_set_new(header, name, entry) == 0;
}

static bool describe_variable(json_t *header, const struct variable *variable, size_t *offset)
{
    json_t *shape = json_array();
    bool ok = true;
    for (int axis = 0; axis < variable->shape.rank; axis++)
        ok &= json_array_append_new(shape, json_integer(variable->shape.dims[axis])) == 0;
    const char *dtype = variable->shape.dtype == DTYPE_INT32 ? "I32" : "F32";
    return describe(header, variable->name, dtype, shape, shape_bytes(variable->shape), offset) &&
           ok;
}

static bool describe_bytes(json_t *header, const char *name, size_t bytes, size_t *offset)
{
    return describe(header, name, "U8", json_pack("[I]", (json_int_t)bytes), bytes, offset);
}

static json_t *describe_microbatch_counts(const struct workspace *workspace)
{
    char text[MAX_MICROBATCH_COUNTS * 32] = "";
    for (const struct microbatch_count *entry = workspace->microbatch_counts;
         entry < workspace->microbatch_counts + workspace->microbatch_counts_used; entry++)
        text_append(text, sizeof text, "%s%u:%u:%u", text[0] ? " " : "", entry->graph_id,
                    entry->shapes_checksum, entry->microbatches);
    return json_string(text);
}

/* Also counts the bytes that follow it. */
static char *encode_header(struct snapshot_source *source, struct position position)
{
    const struct workspace *workspace = source->workspace;
    size_t replay_bytes = source->replay_bytes, note_bytes = source->note.bytes;
    json_t *header =
        json_pack("{s:{s:s,s:s,s:o,s:o,s:o}}", "__metadata__", "crc32", "00000000", "format",
                  SNAPSHOT_FORMAT, "sequence", json_sprintf("%" PRIu64, position.sequence), "step",
                  json_sprintf("%" PRIu64, position.step), "splits",
                  source->only_graph ? json_string("") : describe_microbatch_counts(workspace));
    bool ok = header != NULL;
    size_t offset = 0;
    for (struct variable_group *group = workspace->variables.groups; group; group = group->next)
        for (size_t i = 0; ok && i < group->count; i++)
            ok = !holds_variable(source, &group->variables[i]) ||
                 describe_variable(header, &group->variables[i], &offset);
    for (int i = 0; ok && i < MAX_GRAPHS; i++) {
        const struct stored_graph *stored = &workspace->graphs[i];
        char name[32];
        snprintf(name, sizeof name, SNAPSHOT_GRAPH_PREFIX "%u",
                 source->only_graph ? SNAPSHOT_ONLY_GRAPH_ID : stored->id);
        ok = !holds_graph(source, stored) ||
             describe_bytes(header, name, stored->source_bytes, &offset);
    }
    ok = ok &&
         (replay_bytes == 0 || describe_bytes(header, SNAPSHOT_RESULTS, replay_bytes, &offset)) &&
         (note_bytes == 0 || describe_bytes(header, SNAPSHOT_NOTE, note_bytes, &offset));
    char *text = ok ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    source->bytes_left = offset;
    return text;
}

bool snapshot_source_open(struct snapshot_source *source, struct workspace *workspace,
                          const struct stored_graph *only_graph, struct position position,
                          struct snapshot_note note, struct error *error)
{
    *source =
        (struct snapshot_source){.workspace = workspace,
                                 .note = note,
                                 .only_graph = only_graph,
                                 .replay_bytes = only_graph ? 0 : workspace_replay_bytes(workspace),
                                 .group = workspace->variables.groups};
    json_memory_watch();
    char *text = encode_header(source, only_graph ? (struct position){0} : position);
    size_t length = text ? strlen(text) : 0;
    uint64_t padded = ROUND_UP(length, 8);
    source->header_bytes = sizeof padded + padded;
    source->bytes_left += source->header_bytes;
    uint8_t *opening = source->opening =
        text ? malloc(source->header_bytes + source->replay_bytes) : NULL;
    if (opening) {
        memcpy(opening, &padded, sizeof padded);
        memset(opening + sizeof padded, ' ', padded);
        // NOLINTNEXTLINE(bugprone-not-null-terminated-result)
        memcpy(opening + sizeof padded, text, length);
        memcpy(opening + source->header_bytes, workspace->replay_buffer.data, source->replay_bytes);
    }
    free(text);
    return (opening || FAIL_OUT_OF_MEMORY(error)) && json_memory_sufficed(error);
}

void snapshot_source_close(struct snapshot_source *source)
{
    free(source->opening);
    source->opening = NULL;
}

/* Either a variable, or host memory. */
struct part {
    const struct variable *variable;
    const uint8_t *data;
    size_t bytes;
};

static struct part current_part(const struct snapshot_source *source)
{
    if (source->stage == STAGE_HEADER)
        return (struct part){NULL, source->opening, source->header_bytes};
    if (source->stage == STAGE_VARIABLES) {
        const struct variable *variable =
            source->group ? &source->group->variables[source->variable] : NULL;
        bool is_held = variable && holds_variable(source, variable);
        return (struct part){variable, NULL, is_held ? shape_bytes(variable->shape) : 0};
    }
    if (source->stage == STAGE_GRAPHS) {
        const struct stored_graph *stored = &source->workspace->graphs[source->graph];
        return (struct part){NULL, stored->source,
                             holds_graph(source, stored) ? stored->source_bytes : 0};
    }
    if (source->stage == STAGE_RESULTS)
        return (struct part){NULL, source->opening + source->header_bytes, source->replay_bytes};
    return (struct part){NULL, source->note.data, source->note.bytes};
}

static void go_to_next_part(struct snapshot_source *source)
{
    source->done = 0;
    if (source->stage == STAGE_VARIABLES && source->group) {
        if (++source->variable == source->group->count) {
            source->group = source->group->next;
            source->variable = 0;
        }
    } else if (source->stage != STAGE_GRAPHS || ++source->graph == MAX_GRAPHS) {
        source->stage++;
    }
}

bool snapshot_source_read(struct snapshot_source *source, uint8_t *to, size_t capacity,
                          size_t *bytes, struct error *error)
{
    for (*bytes = 0; source->bytes_left > 0 && *bytes < capacity;) {
        struct part part = current_part(source);
        size_t count = LESSER(part.bytes - source->done, capacity - *bytes);
        if (count == 0) {
            go_to_next_part(source);
            continue;
        }
        if (part.data)
            memcpy(to + *bytes, part.data + source->done, count);
        else if (!workspace_read(source->workspace, part.variable, source->done, to + *bytes, count,
                                 error))
            return false;
        source->done += count;
        source->bytes_left -= count;
        *bytes += count;
    }
    return true;
}
