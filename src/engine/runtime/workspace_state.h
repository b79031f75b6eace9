/* What a workspace holds. The modules that work on it include this, and their users workspace.h. */
#ifndef RECURD_ENGINE_RUNTIME_WORKSPACE_STATE_H
#define RECURD_ENGINE_RUNTIME_WORKSPACE_STATE_H

#include "base/util.h"
#include "engine/runtime/step_buffers.h"
#include "engine/runtime/variables.h"

#define MAX_GRAPHS 64
#define MAX_PLANS 16
#define MAX_HOLDS 8
#define MAX_MICROBATCHES 1024
#define MAX_MICROBATCH_COUNTS 64
#define REPLAY_BUFFER_BYTES (128 * KIB)

struct position {
    uint64_t sequence, step;
};

struct stored_graph {
    uint32_t id;
    struct graph *graph; /* NULL in a free entry */
    uint8_t *source;     /* the caller's own encoding of it, kept for snapshots */
    size_t source_bytes;
};

struct plan {
    struct program *program; /* NULL in a free entry */
    uint32_t graph_id;       /* 0 once the graph is deleted */
    int users;               /* a plan in use is not evicted */
    uint64_t last_used;
    bool nothing_fits;          /* it is beyond the ceiling, even in micro-batches */
    struct capture captures[2]; /* of its steps without totals on the device, and with them */
};

/* Sums are rounded differently for each number of micro-batches, so a number that was used once is
 * used again, even by a daemon that later has more memory. */
struct microbatch_count {
    uint32_t graph_id, shapes_checksum, microbatches;
};

/* A step stopped after its forward pass, with memory of its own. */
struct hold {
    struct plan *plan; /* NULL in a free entry */
    uint64_t handle, version;
    struct arena inputs, arena;
};

/* The most that one workspace can have on the ledger. It does not depend on passing load. */
struct ceiling {
    uint64_t host_bytes, device_bytes;
};

/* The latest results, in the caller's own encoding. */
struct replay_buffer {
    size_t bytes, totals_bytes; /* the latter are at the end, and the next totals replace them */
    uint64_t last_sequence;
    bool is_open; /* they may lag behind the position, so a snapshot leaves them out */
    uint8_t data[REPLAY_BUFFER_BYTES];
};

struct workspace;

/* Steps of one graph on one set of shapes. */
struct step_request {
    uint32_t graph_id;
    const struct shape *shapes;
    size_t shape_count;
    bool sums; /* they keep totals */
    bool holds;
    /* Optional, and asked before compiling. Without it the workspace's ceiling stays as it is. */
    struct ceiling (*measure_ceiling)(const struct workspace *workspace);
};

struct workspace {
    struct backend *backend;
    struct budget *budget;
    struct device_stream stream;
    struct variables variables;
    struct arena arena;       /* shared by its plans, and as large as the largest has needed */
    struct arena inputs;      /* of a step that is replayed, or the next that is held */
    struct arena group_block; /* see step_groups.h */
    struct kept_memory kept;
    struct ceiling ceiling; /* as it was when a plan was last made to fit it */
    struct position applied;
    uint64_t version;        /* rises whenever a variable is written */
    uint64_t graphs_version; /* and this when `graphs` or `microbatch_counts` changes */

    uint64_t plans_taken;
    struct stored_graph graphs[MAX_GRAPHS];
    struct plan plans[MAX_PLANS];
    struct hold holds[MAX_HOLDS];
    size_t microbatch_counts_used;
    struct microbatch_count microbatch_counts[MAX_MICROBATCH_COUNTS]; /* oldest first */
    struct replay_buffer replay_buffer;
};

/* NULL if there is none. A free entry has the id 0. */
struct stored_graph *workspace_graph_entry(struct workspace *workspace, uint32_t id);
struct stored_graph *workspace_find_graph(struct workspace *workspace, uint32_t id,
                                          struct error *error);
/* The graph that the request names, if it has one shape for each input. */
const struct graph *workspace_graph_for(struct workspace *workspace, struct step_request request,
                                        struct error *error);

/* What steps of the program need of a workspace's `inputs`. */
static inline size_t retained_input_bytes(const struct program *program, bool holds)
{
    return holds || can_replay(program) ? program->input_block_bytes : 0;
}

#endif
