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

#endif
