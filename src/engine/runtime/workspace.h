/* Variables, the graphs that share them, and the plans and memory that running those takes.
 * Everything it holds has been admitted by its budget first. */
#ifndef RECURD_ENGINE_RUNTIME_WORKSPACE_H
#define RECURD_ENGINE_RUNTIME_WORKSPACE_H

#include "base/util.h"
#include "engine/runtime/step_buffers.h"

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
    struct variables variables;
    struct arena arena;     /* shared by its plans, and as large as the largest has needed */
    struct arena inputs;    /* of a step that is replayed, or the next that is held */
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

/* Of the replay buffer, what a snapshot would hold. */
static inline size_t workspace_replay_bytes(const struct workspace *workspace)
{
    return workspace->replay_buffer.is_open ? 0 : workspace->replay_buffer.bytes;
}

struct workspace *workspace_create(struct backend *backend, struct budget *budget,
                                   struct error *error);
/* One that can be given variables, graphs and plans, but has no device memory and runs nothing. */
struct workspace *workspace_create_shapes_only(struct backend *backend, struct budget *budget,
                                               struct error *error);
void workspace_destroy(struct workspace *workspace);

/* Owns the graph even if it fails. `id` is not 0, and not in use. */
bool workspace_add_graph(struct workspace *workspace, uint32_t id, struct graph *graph,
                         const uint8_t *source, size_t source_bytes, struct error *error);
bool workspace_delete_graph(struct workspace *workspace, uint32_t id, struct error *error);

struct stored_graph *workspace_find_graph(struct workspace *workspace, uint32_t id,
                                          struct error *error);

/* What steps of the program need of a workspace's `inputs`. */
static inline size_t retained_input_bytes(const struct program *program, bool holds)
{
    return holds || can_replay(program) ? program->input_block_bytes : 0;
}

/* microbatch_search.c. What the workspace takes while it runs steps of the program, and nothing
 * else. */
struct account workspace_footprint(const struct workspace *workspace, const struct program *program,
                                   struct step_request request);
bool workspace_fits(const struct workspace *workspace, const struct program *program,
                    struct step_request request);
/* A program that the caller owns and nothing has admitted. It has the fewest micro-batches, a power
 * of two, that are within the ceiling; if none are, it runs the whole batch at once. */
struct program *workspace_compile(struct workspace *workspace, struct step_request request,
                                  struct error *error);
/* Appends why micro-batching did not bring such a program within the ceiling, if there is more to
 * say.
 */
void workspace_explain_microbatching(struct workspace *workspace, struct step_request request,
                                     char *text, size_t capacity);
/* 1 unless these shapes have been micro-batched. */
uint32_t workspace_microbatches_used(const struct workspace *workspace,
                                     struct step_request request);
void workspace_note_microbatches(struct workspace *workspace, struct step_request request,
                                 uint32_t microbatches);
const struct graph *workspace_graph_for(struct workspace *workspace, struct step_request request,
                                        struct error *error);

/* plans.c. Each finds or compiles a plan, which stays until workspace_return_plan. */
struct plan *workspace_take_plan_for(struct workspace *workspace, struct step_request request,
                                     struct error *error);
struct plan *workspace_take_plan(struct workspace *workspace, uint32_t graph_id,
                                 const struct shape *shapes, size_t count, struct error *error);
void workspace_return_plan(struct workspace *workspace, struct plan *plan);
/* Frees the plans that are not in use: all of them for id 0, or else one graph's. */
void workspace_drop_plans(struct workspace *workspace, uint32_t graph_id);
/* Frees every plan's captured graphs, for a while. False if there were none. */
bool workspace_drop_captures(struct workspace *workspace);

/* Queues a step on buffers that are fitted and filled. Only a plan's first step, and the one that
 * is captured, can allocate. If the step comes back halted, call workspace_clear_halt. */
bool workspace_submit(struct workspace *workspace, struct plan *plan, struct step_buffers *buffers,
                      struct error *error);
bool workspace_clear_halt(struct workspace *workspace, struct error *error);

/* holds.c. A held step takes the shared arena with it, and gives it back when it is dropped. It can
 * be resumed until a variable that its forward pass read is written. */
bool workspace_hold(struct workspace *workspace, uint64_t handle, struct plan *plan,
                    struct step_buffers *buffers, struct error *error);
bool workspace_resume(struct workspace *workspace, const struct hold *hold,
                      struct step_buffers *buffers, struct error *error);
struct hold *workspace_find_hold(struct workspace *workspace, uint64_t handle, struct error *error);
void workspace_drop_hold(struct workspace *workspace, struct hold *hold);
bool workspace_has_holds(const struct workspace *workspace);
/* Before a step that runs the program's updates. */
void workspace_note_updates(struct workspace *workspace, const struct program *program);

/* Each follows all queued work, and is done with `data` on return. Writing NULL writes zeros. */
bool workspace_write(struct workspace *workspace, const struct variable *variable, size_t offset,
                     const void *data, size_t bytes, struct error *error);
bool workspace_read(struct workspace *workspace, const struct variable *variable, size_t offset,
                    void *data, size_t bytes, struct error *error);

#endif
