/* Variables, the graphs that share them, and the plans and memory that running those takes.
 * Everything it holds has been admitted by its budget first. */
#ifndef RECURD_ENGINE_WORKSPACE_H
#define RECURD_ENGINE_WORKSPACE_H

#include "engine/frame.h"

#define MAX_GRAPHS 64
#define MAX_PLANS 16
#define MAX_HOLDS 8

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
};

/* A step stopped after its forward pass, with memory of its own. */
struct hold {
    struct plan *plan; /* NULL in a free entry */
    uint64_t handle, version;
    struct arena inputs, arena;
};

struct workspace {
    struct backend *backend;
    struct budget *budget;
    struct variables variables;
    struct arena arena; /* shared by its plans, and as large as the largest has needed */
    struct position applied;
    uint64_t version; /* rises whenever a variable is written */

    uint64_t plans_taken;
    struct stored_graph graphs[MAX_GRAPHS];
    struct plan plans[MAX_PLANS];
    struct hold holds[MAX_HOLDS];
};

struct workspace *workspace_create(struct backend *backend, struct budget *budget,
                                   struct error *error);
void workspace_destroy(struct workspace *workspace);

/* Owns the graph even if it fails. `id` is not 0, and not in use. */
bool workspace_add_graph(struct workspace *workspace, uint32_t id, struct graph *graph,
                         const uint8_t *source, size_t source_bytes, struct error *error);
bool workspace_delete_graph(struct workspace *workspace, uint32_t id, struct error *error);

/* A program that the caller owns and nothing has admitted: to learn what some shapes would take. */
struct program *workspace_compile(struct workspace *workspace, uint32_t graph_id,
                                  const struct shape *shapes, struct error *error);

/* Finds or compiles the plan for these shapes. It stays until workspace_return_plan. */
struct plan *workspace_take_plan(struct workspace *workspace, uint32_t graph_id,
                                 const struct shape *shapes, size_t count, struct error *error);
void workspace_return_plan(struct workspace *workspace, struct plan *plan);

/* Each queues a step on a frame that is fitted and, but for resume, filled. Only a plan's first
 * step can allocate. If the frame comes back halted, call workspace_clear_halt. */
bool workspace_submit(struct workspace *workspace, const struct plan *plan, struct frame *frame,
                      struct error *error);
bool workspace_hold(struct workspace *workspace, uint64_t handle, struct plan *plan,
                    struct frame *frame, struct error *error);
bool workspace_resume(struct workspace *workspace, const struct hold *hold, struct frame *frame,
                      struct error *error);
bool workspace_clear_halt(struct workspace *workspace, struct error *error);

struct hold *workspace_find_hold(struct workspace *workspace, uint64_t handle, struct error *error);
void workspace_drop_hold(struct workspace *workspace, struct hold *hold);

/* Each follows all queued work, and is done with `data` on return. Writing NULL writes zeros. */
bool workspace_write(struct workspace *workspace, const struct variable *variable, size_t offset,
                     const void *data, size_t bytes, struct error *error);
bool workspace_read(struct workspace *workspace, const struct variable *variable, size_t offset,
                    void *data, size_t bytes, struct error *error);

#endif
