#include "engine/runtime/snapshots/snapshot.h"

#include "base/io.h"
#include "engine/runtime/json_memory.h"
#include "engine/runtime/snapshots/snapshot_format.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

struct input {
    int file;
    const char *path;
    uint8_t *chunk;
    struct snapshot_note *note; /* or NULL */
    uint64_t offset;            /* of the next tensor; they follow in the header's order */
    struct error *error;
};

static bool damaged(const struct input *input, const char *how)
{
    return FAIL(input->error, ERROR_DATA_LOSS,
                "Build the model again, and set its weights from your own copy.",
                "The snapshot %s is damaged: %s", input->path, how);
}

static bool take(struct input *input, void *data, size_t bytes)
{
    return read_all(input->file, data, bytes) ||
           damaged(input, errno ? strerror(errno) : "it ends early");
}

/* A pass of its own, so that nothing is allocated on the word of a damaged header. */
static bool verify_checksum(struct input *input)
{
    char stored[SNAPSHOT_CHECKSUM_DIGITS + 1] = "", computed[SNAPSHOT_CHECKSUM_DIGITS + 1];
    struct stat status;
    if (fstat(input->file, &status) != 0 || !take(input, input->chunk, SNAPSHOT_CHECKSUM_AT) ||
        !take(input, stored, SNAPSHOT_CHECKSUM_DIGITS))
        return damaged(input, "it has no header");
    size_t done = SNAPSHOT_CHECKSUM_AT + SNAPSHOT_CHECKSUM_DIGITS;
    memset(input->chunk + SNAPSHOT_CHECKSUM_AT, '0', SNAPSHOT_CHECKSUM_DIGITS);
    uLong checksum = crc32_z(0, input->chunk, done);
    while (done < (size_t)status.st_size) {
        size_t bytes = LESSER(SNAPSHOT_CHUNK_BYTES, (size_t)status.st_size - done);
        if (!take(input, input->chunk, bytes))
            return false;
        checksum = crc32_z(checksum, input->chunk, bytes);
        done += bytes;
    }
    snprintf(computed, sizeof computed, "%08x", (unsigned)checksum);
    return (strcmp(stored, computed) == 0 && lseek(input->file, 0, SEEK_SET) == 0) ||
           damaged(input, "its checksum does not match");
}

static json_t *read_header(struct input *input)
{
    uint64_t length;
    if (!take(input, &length, sizeof length))
        return NULL;
    bool may_be_read = length <= SNAPSHOT_MAX_HEADER_BYTES;
    char *text = may_be_read ? malloc(length + 1) : NULL;
    json_t *header = NULL;
    if (text && take(input, text, length))
        header = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    if (may_be_read && !text)
        (void)FAIL_OUT_OF_MEMORY(input->error);
    else if (!header)
        damaged(input, "its header cannot be read");
    free(text);
    return header;
}

/* A number, and the separator that follows it. */
static bool parse_field(const char **text, uint32_t *field)
{
    char *end;
    unsigned long long number = strtoull(*text, &end, 10);
    bool valid = end != *text && number <= UINT32_MAX;
    *field = (uint32_t)number;
    *text = end + (*end != '\0');
    return valid;
}

static bool parse_microbatch_counts(const char *text, struct workspace *workspace)
{
    while (*text && workspace->microbatch_counts_used < MAX_MICROBATCH_COUNTS) {
        struct microbatch_count *entry =
            &workspace->microbatch_counts[workspace->microbatch_counts_used++];
        if (!parse_field(&text, &entry->graph_id) || !parse_field(&text, &entry->shapes_checksum) ||
            !parse_field(&text, &entry->microbatches) || entry->microbatches == 0 ||
            entry->microbatches > MAX_MICROBATCHES)
            return false;
    }
    return *text == '\0';
}

static bool read_metadata(struct input *input, json_t *header, struct workspace *workspace)
{
    const char *format = "", *counts = "", *sequence, *step;
    json_unpack(header, "{s:{s:s}}", "__metadata__", "format", &format);
    if (strcmp(format, SNAPSHOT_FORMAT) != 0)
        return FAIL(input->error, ERROR_PRECONDITION, "Use the release of recurd that wrote it.",
                    "The snapshot %s has the unknown format \"%.40s\"", input->path, format);
    if (json_unpack(header, "{s:{s:s,s:s}}", "__metadata__", "sequence", &sequence, "step",
                    &step) != 0 ||
        !text_parse_count(sequence, &workspace->applied.sequence) ||
        !text_parse_count(step, &workspace->applied.step))
        return damaged(input, "it gives no position");
    json_unpack(header, "{s:{s:s}}", "__metadata__", "splits", &counts);
    return parse_microbatch_counts(counts, workspace) ||
           damaged(input, "its counts of micro-batches cannot be read");
}

static bool parse_shape(json_t *entry, struct shape *shape, struct error *error)
{
    const char *dtype;
    json_t *axes;
    int64_t dims[MAX_RANK];
    if (json_unpack(entry, "{s:s,s:o}", "dtype", &dtype, "shape", &axes) != 0 ||
        (strcmp(dtype, "F32") != 0 && strcmp(dtype, "I32") != 0))
        return false;
    for (size_t axis = 0; axis < MAX_RANK; axis++)
        dims[axis] = json_integer_value(json_array_get(axes, axis));
    return shape_from_dims(shape, dtype[0] == 'I' ? DTYPE_INT32 : DTYPE_FLOAT32, dims,
                           json_array_size(axes), false, error);
}

static bool declare_variables(struct input *input, json_t *header, struct workspace *workspace)
{
    struct input_spec *specs = calloc(json_object_size(header), sizeof *specs);
    if (!specs)
        return FAIL_OUT_OF_MEMORY(input->error);
    size_t count = 0;
    bool ok = true;
    for (void *at = json_object_iter(header); ok && at; at = json_object_iter_next(header, at)) {
        specs[count].name = json_object_iter_key(at);
        if (strncmp(specs[count].name, "__", 2) != 0)
            ok = parse_shape(json_object_iter_value(at), &specs[count++].shape, input->error) ||
                 damaged(input, "a tensor has no valid type or shape");
    }
    ok = ok && variables_declare(&workspace->variables, specs, count, input->error);
    free(specs);
    return ok;
}

static bool read_variable(struct input *input, struct workspace *workspace, const char *name,
                          size_t total)
{
    const struct variable *variable = variables_find(&workspace->variables, name, input->error);
    if (!variable || shape_bytes(variable->shape) != total)
        return damaged(input, "a tensor's size does not match its shape");
    for (size_t done = 0; done < total; done += SNAPSHOT_CHUNK_BYTES) {
        size_t bytes = LESSER(SNAPSHOT_CHUNK_BYTES, total - done);
        if (!take(input, input->chunk, bytes) ||
            !workspace_write(workspace, variable, done, input->chunk, bytes, input->error))
            return false;
    }
    return true;
}

static bool read_graph(struct input *input, struct workspace *workspace, const char *id_text,
                       size_t bytes, graph_decoder *decode)
{
    uint64_t id;
    if (!text_parse_count(id_text, &id) || id > UINT32_MAX || bytes > SNAPSHOT_CHUNK_BYTES)
        return damaged(input, "a graph has no valid id or size");
    struct graph *graph =
        take(input, input->chunk, bytes) ? decode(input->chunk, bytes, input->error) : NULL;
    return graph &&
           workspace_add_graph(workspace, (uint32_t)id, graph, input->chunk, bytes, input->error);
}

static bool read_note(struct input *input, size_t bytes)
{
    _Static_assert(SNAPSHOT_NOTE_BYTES <= SNAPSHOT_CHUNK_BYTES,
                   "one that is not wanted goes there");
    if (bytes > SNAPSHOT_NOTE_BYTES)
        return damaged(input, "its note is too long");
    if (input->note)
        input->note->bytes = bytes;
    return take(input, input->note ? input->note->data : input->chunk, bytes);
}

static bool read_entry(struct input *input, struct workspace *workspace, const char *name,
                       size_t bytes, graph_decoder *decode)
{
    size_t prefix = strlen(SNAPSHOT_GRAPH_PREFIX);
    if (strncmp(name, SNAPSHOT_GRAPH_PREFIX, prefix) == 0)
        return read_graph(input, workspace, name + prefix, bytes, decode);
    if (strcmp(name, SNAPSHOT_NOTE) == 0)
        return read_note(input, bytes);
    if (strcmp(name, SNAPSHOT_RESULTS) != 0)
        return read_variable(input, workspace, name, bytes);
    if (bytes > REPLAY_BUFFER_BYTES)
        return damaged(input, "its results are too long");
    workspace->replay_buffer.bytes = bytes;
    return take(input, workspace->replay_buffer.data, bytes);
}

static bool read_tensors(struct input *input, json_t *header, struct workspace *workspace,
                         graph_decoder *decode)
{
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        json_int_t begin, end;
        if (json_unpack(json_object_iter_value(at), "{s:[I,I]}", "data_offsets", &begin, &end) !=
                0 ||
            (uint64_t)begin != input->offset || end < begin)
            return damaged(input, "its tensors are out of order");
        input->offset = (uint64_t)end;
        if (!read_entry(input, workspace, name, (size_t)(end - begin), decode))
            return false;
    }
    return true;
}

bool snapshot_read_noted(struct workspace *workspace, const char *path, graph_decoder *decode,
                         struct snapshot_note *note, struct error *error)
{
    struct input input = {
        .file = open(path, O_RDONLY | O_CLOEXEC), .path = path, .note = note, .error = error};
    if (input.file < 0)
        return FAIL(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_INTERNAL,
                    "Check the daemon's --state-dir.", "Cannot open the snapshot %s: %s", path,
                    strerror(errno));
    json_memory_watch();
    input.chunk = malloc(SNAPSHOT_CHUNK_BYTES);
    bool is_whole = (input.chunk || FAIL_OUT_OF_MEMORY(error)) && verify_checksum(&input);
    json_t *header = is_whole ? read_header(&input) : NULL;
    /* Checked now too, since making room may write another snapshot. */
    bool ok = header && json_memory_sufficed(error) && read_metadata(&input, header, workspace) &&
              declare_variables(&input, header, workspace) &&
              read_tensors(&input, header, workspace, decode);
    json_decref(header);
    free(input.chunk);
    posix_fadvise(input.file, 0, 0, POSIX_FADV_DONTNEED);
    close(input.file);
    return json_memory_sufficed(error) && ok;
}

bool snapshot_read(struct workspace *workspace, const char *path, graph_decoder *decode,
                   struct error *error)
{
    return snapshot_read_noted(workspace, path, decode, NULL, error);
}
