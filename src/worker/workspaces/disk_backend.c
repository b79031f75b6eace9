#include "worker/workspaces/disk_backend.h"

#include "base/scratch_file.h"

#include <stdlib.h>

struct disk {
    struct backend backend;
    struct scratch_file file;
    uint64_t end; /* variables are only ever added, so room is not used again */
};

struct buffer {
    uint64_t offset;
    uint64_t written_bytes; /* beyond these it still holds zeros */
};

static void *allocate(struct device_memory *memory, size_t bytes, struct error *error)
{
    struct disk *disk = (struct disk *)memory;
    if (!scratch_file_extend(&disk->file, disk->end, bytes, error))
        return NULL;
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *buffer = (struct buffer){disk->end, 0};
    disk->end += bytes;
    return buffer;
}

static void release(struct device_memory *memory, void *buffer, size_t bytes)
{
    (void)memory, (void)bytes;
    free(buffer);
}

static bool upload(struct backend *backend, struct span to, const void *from, size_t bytes,
                   struct error *error)
{
    struct buffer *buffer = to.buffer;
    buffer->written_bytes = GREATER(buffer->written_bytes, to.offset + bytes);
    return scratch_file_write(&((struct disk *)backend)->file, buffer->offset + to.offset, from,
                              bytes, error);
}

static bool download(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    const struct buffer *buffer = from.buffer;
    return scratch_file_read(&((struct disk *)backend)->file, buffer->offset + from.offset, to,
                             bytes, error);
}

static bool clear(struct backend *backend, struct span span, size_t bytes, struct error *error)
{
    static const uint8_t zeros[16 * KIB];
    size_t end = LESSER(span.offset + bytes, ((struct buffer *)span.buffer)->written_bytes);
    for (; span.offset < end; span.offset += sizeof zeros)
        if (!upload(backend, span, zeros, LESSER(end - span.offset, sizeof zeros), error))
            return false;
    return true;
}

static bool wait_for(struct backend *backend, void *fence, struct error *error)
{
    (void)backend, (void)fence, (void)error;
    return true;
}

/* A graph of fixed shapes is compiled when it is defined, only to check it. */
static bool prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    (void)backend, (void)instruction, (void)error;
    return true;
}

static void close_disk(struct backend *backend)
{
    scratch_file_close(&((struct disk *)backend)->file);
    free(backend);
}

struct backend *disk_backend_open(const char *directory, const struct backend *device,
                                  struct error *error)
{
    struct disk *disk = calloc(1, sizeof *disk);
    if (!disk) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    disk->backend = (struct backend){.memory = {.max_buffer_bytes = device->memory.max_buffer_bytes,
                                                .allocate = allocate,
                                                .release = release},
                                     .name = "disk",
                                     .close = close_disk,
                                     .upload = upload,
                                     .download = download,
                                     .clear = clear,
                                     .wait = wait_for,
                                     .prepare = prepare};
    if (scratch_file_open(&disk->file, directory, error))
        return &disk->backend;
    free(disk);
    return NULL;
}
