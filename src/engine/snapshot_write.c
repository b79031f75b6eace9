#include "engine/snapshot.h"

#include "base/io.h"
#include "engine/json_memory.h"
#include "engine/snapshot_format.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

struct output {
    int file;
    uLong checksum;
    const char *path;
    struct snapshot_note note;
    size_t unsynced_bytes;
};

static bool disk_failed(const char *path, struct error *error)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return FAIL(error, ERROR_EXHAUSTED,
                    "The model and its last snapshot are intact. Free space in the daemon's "
                    "--state-dir, or delete data sets.",
                    "The disk is full, so the snapshot %s cannot be written", path);
    return FAIL(error, ERROR_INTERNAL,
                "Check the disk and permissions of the daemon's --state-dir.",
                "Cannot write the snapshot %s: %s", path, strerror(errno));
}

/* Dirty pages count against the daemon's cgroup, and cannot be reclaimed until they are written. */
static bool flush(struct output *output)
{
    if (fdatasync(output->file) != 0)
        return false;
    posix_fadvise(output->file, 0, 0, POSIX_FADV_DONTNEED);
    output->unsynced_bytes = 0;
    return true;
}

static bool put(struct output *output, const void *data, size_t bytes, struct error *error)
{
    if (output->unsynced_bytes + bytes > SNAPSHOT_CACHED_BYTES && !flush(output))
        return disk_failed(output->path, error);
    output->unsynced_bytes += bytes;
    output->checksum = crc32_z(output->checksum, data, bytes);
    return write_all(output->file, data, bytes) || disk_failed(output->path, error);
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

static json_t *describe_splits(const struct workspace *workspace)
{
    char text[MAX_SPLITS * 32] = "";
    for (const struct split *split = workspace->splits;
         split < workspace->splits + workspace->split_count; split++)
        text_append(text, sizeof text, "%s%u:%u:%u", text[0] ? " " : "", split->graph_id,
                    split->shapes_checksum, split->parts);
    return json_string(text);
}

static size_t kept_bytes(const struct workspace *workspace)
{
    return workspace->kept.is_open ? 0 : workspace->kept.bytes;
}

static char *encode_header(const struct workspace *workspace, size_t note_bytes)
{
    json_t *header = json_pack(
        "{s:{s:s,s:s,s:o,s:o,s:o}}", "__metadata__", "crc32", "00000000", "format", SNAPSHOT_FORMAT,
        "sequence", json_sprintf("%" PRIu64, workspace->applied.sequence), "step",
        json_sprintf("%" PRIu64, workspace->applied.step), "splits", describe_splits(workspace));
    bool ok = header != NULL;
    size_t offset = 0;
    for (struct variable_group *group = workspace->variables.groups; group; group = group->next)
        for (size_t i = 0; ok && i < group->count; i++)
            ok = describe_variable(header, &group->variables[i], &offset);
    for (int i = 0; ok && i < MAX_GRAPHS; i++) {
        const struct stored_graph *stored = &workspace->graphs[i];
        char name[32];
        snprintf(name, sizeof name, SNAPSHOT_GRAPH_PREFIX "%u", stored->id);
        ok = !stored->graph || describe_bytes(header, name, stored->source_bytes, &offset);
    }
    size_t kept = kept_bytes(workspace);
    ok = ok && (kept == 0 || describe_bytes(header, SNAPSHOT_RESULTS, kept, &offset)) &&
         (note_bytes == 0 || describe_bytes(header, SNAPSHOT_NOTE, note_bytes, &offset));
    char *text = ok ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

static bool put_header(struct output *output, const struct workspace *workspace,
                       struct error *error)
{
    json_memory_watch();
    char *text = encode_header(workspace, output->note.bytes);
    if (!text)
        return FAIL_OUT_OF_MEMORY(error);
    size_t length = strlen(text);
    uint64_t padded = ROUND_UP(length, 8);
    bool ok = json_memory_sufficed(error) && put(output, &padded, sizeof padded, error) &&
              put(output, text, length, error) && put(output, "        ", padded - length, error);
    free(text);
    return ok;
}

static bool put_variable(struct output *output, struct workspace *workspace,
                         const struct variable *variable, uint8_t *chunk, struct error *error)
{
    size_t total = shape_bytes(variable->shape);
    for (size_t done = 0; done < total; done += SNAPSHOT_CHUNK_BYTES) {
        size_t bytes = LESSER(SNAPSHOT_CHUNK_BYTES, total - done);
        if (!workspace_read(workspace, variable, done, chunk, bytes, error) ||
            !put(output, chunk, bytes, error))
            return false;
    }
    return true;
}

static bool put_contents(struct output *output, struct workspace *workspace, struct error *error)
{
    uint8_t *chunk = malloc(SNAPSHOT_CHUNK_BYTES);
    bool ok = (chunk || FAIL_OUT_OF_MEMORY(error)) && put_header(output, workspace, error);
    for (struct variable_group *group = workspace->variables.groups; group; group = group->next)
        for (size_t i = 0; ok && i < group->count; i++)
            ok = put_variable(output, workspace, &group->variables[i], chunk, error);
    free(chunk);
    for (int i = 0; ok && i < MAX_GRAPHS; i++)
        if (workspace->graphs[i].graph)
            ok = put(output, workspace->graphs[i].source, workspace->graphs[i].source_bytes, error);
    return ok && put(output, workspace->kept.data, kept_bytes(workspace), error) &&
           (output->note.bytes == 0 || put(output, output->note.data, output->note.bytes, error));
}

static bool commit(struct output *output, const char *partial)
{
    char digits[SNAPSHOT_CHECKSUM_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08x", (unsigned)output->checksum);
    return lseek(output->file, SNAPSHOT_CHECKSUM_AT, SEEK_SET) != -1 &&
           write_all(output->file, digits, SNAPSHOT_CHECKSUM_DIGITS) && flush(output) &&
           rename(partial, output->path) == 0 && sync_directory_of(output->path);
}

bool snapshot_write_noted(struct workspace *workspace, const char *path, struct snapshot_note note,
                          struct error *error)
{
    char partial[PATH_MAX + 16];
    snprintf(partial, sizeof partial, "%s.partial", path);
    struct output output = {open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600),
                            .path = path, .note = note};
    if (output.file < 0)
        return disk_failed(path, error);
    bool ok = put_contents(&output, workspace, error) &&
              (commit(&output, partial) || disk_failed(path, error));
    close(output.file);
    if (!ok)
        unlink(partial);
    return ok;
}

bool snapshot_write(struct workspace *workspace, const char *path, struct error *error)
{
    return snapshot_write_noted(workspace, path, (struct snapshot_note){0}, error);
}
