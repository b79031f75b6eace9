/* A workspace as one safetensors file, the same on every back end: its variables, its graphs as
 * byte tensors, and its position and a checksum as metadata. docs/architecture.md has the format.
 */
#ifndef RECURD_ENGINE_SNAPSHOT_H
#define RECURD_ENGINE_SNAPSHOT_H

#include "engine/workspace.h"

typedef struct graph *graph_decoder(const uint8_t *source, size_t bytes, struct error *error);

/* Replaces the file atomically, and returns once it is on the disk. */
bool snapshot_write(struct workspace *workspace, const char *path, struct error *error);

/* Fills an empty workspace, which must be destroyed if this fails. ERROR_NOT_FOUND if there is no
 * such file; ERROR_DATA_LOSS if it is damaged. */
bool snapshot_read(struct workspace *workspace, const char *path, graph_decoder *decode,
                   struct error *error);

/* Bytes of the caller's own that go with a snapshot. */
struct snapshot_note {
    uint8_t *data; /* has room for SNAPSHOT_NOTE_BYTES when it is read into */
    size_t bytes;
};

#define SNAPSHOT_NOTE_BYTES (512 * KIB)

/* The functions above write no note, and pass over one. */
bool snapshot_write_noted(struct workspace *workspace, const char *path, struct snapshot_note note,
                          struct error *error);
bool snapshot_read_noted(struct workspace *workspace, const char *path, graph_decoder *decode,
                         struct snapshot_note *note, struct error *error);

#endif
