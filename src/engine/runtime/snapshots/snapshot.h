/* A workspace as one safetensors file, the same on every back end: its variables, its graphs as
 * byte tensors, and its position and a checksum as metadata. docs/architecture.md has the format.
 */
#ifndef RECURD_ENGINE_RUNTIME_SNAPSHOT_H
#define RECURD_ENGINE_RUNTIME_SNAPSHOT_H

#include "engine/runtime/workspace.h"

typedef struct graph *graph_decoder(const uint8_t *source, size_t bytes, struct error *error);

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

/* snapshot_read passes over a note. */
bool snapshot_read_noted(struct workspace *workspace, const char *path, graph_decoder *decode,
                         struct snapshot_note *note, struct error *error);

/* The bytes of a snapshot, in order, for a snapshot_file. The workspace's variables and graphs must
 * stay as they are until all have been read. */
struct snapshot_source {
    uint64_t bytes_left;
    struct workspace *workspace;
    const struct stored_graph *only_graph;
    struct snapshot_note note;
    uint8_t *opening; /* a copy of the header, and after it of the replay buffer */
    size_t header_bytes, replay_bytes;
    /* The part that is being read, and how much of it has been. */
    int stage, graph;
    const struct variable_group *group;
    size_t variable, done;
};

#define SNAPSHOT_ONLY_GRAPH_ID 1

/* Whether the graph writes no variable, and the workspace has all that it reads. */
bool snapshot_check_only_graph(const struct workspace *workspace, const struct graph *graph,
                               struct error *error);

/* Close it even if this fails. The note is not copied. With `only_graph`, the snapshot has just
 * that graph, as SNAPSHOT_ONLY_GRAPH_ID, and the variables that it reads, at position 0. */
bool snapshot_source_open(struct snapshot_source *source, struct workspace *workspace,
                          const struct stored_graph *only_graph, struct position position,
                          struct snapshot_note note, struct error *error);
/* Fills `to`, unless fewer bytes are left. */
bool snapshot_source_read(struct snapshot_source *source, uint8_t *to, size_t capacity,
                          size_t *bytes, struct error *error);
void snapshot_source_close(struct snapshot_source *source);

#endif
