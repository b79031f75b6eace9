/* Saves snapshots in pieces, while other work goes on.
 *
 *
 * There is no memory for a copy of a model. So between steps the loop reads the next 1 MiB of a
 * snapshot from its workspace, and hands that to the writer's thread. One buffer serves all saves,
 * so they take 1 MiB whatever their number and size. Up to three saves take turns, a piece each,
 * and at most two of those may be large, so a small save does not wait for large ones to end. With
 * its last piece the file is synchronised and renamed, so a crash leaves either the old snapshot or
 * the new.
 *
 * All pieces must come from one state of the variables and graphs. A save that is required holds
 * its workspace's steps back until it has ended. Any other compares the workspace's versions before
 * each piece, and is dropped if they have changed. */
#ifndef RECURD_WORKER_WORKSPACES_SAVES_H
#define RECURD_WORKER_WORKSPACES_SAVES_H

#include "engine/runtime/snapshots/snapshot.h"
#include "worker/workspaces/snapshot_writer.h"

/* How long a workspace whose save has failed is not saved in the background. */
#define RETRY_SAVE_MICROSECONDS 10000000

struct loaded_workspace;
struct worker;

struct save_request {
    struct loaded_workspace *loaded; /* which has no step in flight */
    const char *path;          /* NULL for its own snapshot, which it then counts as durable */
    struct snapshot_note note; /* is copied */
    bool is_required;
    const struct stored_graph *only_graph; /* optional, if it is required: see snapshot.h */
    bool is_a_command; /* the position that is saved includes the command that asked for it */
    /* Optional; called from the worker's loop, or by what waits for the save. `error` is NULL for
     * success. */
    void (*on_end)(const struct save_request *request, const struct error *error);
    void *owner;
    uint64_t call;
};

struct saves {
    struct save *first; /* whose turn is next */
    struct save *writing, *unflushed;
    struct writer writer;
    uint8_t *piece;
};

/* An earlier save of the workspace is first finished if it is required, and otherwise dropped. */
bool save_start(struct worker *worker, struct save_request request, struct error *error);
/* Starts it, and waits for its end. */
bool save_now(struct worker *worker, struct save_request request, struct error *error);

/* Whether its steps must wait. The scheduler is woken when they may go on. */
bool save_holds_back(const struct loaded_workspace *loaded);
/* Before a change that cannot wait: finishes a save that is required, and drops any other. */
void save_make_way(struct worker *worker, struct loaded_workspace *loaded);
/* Drops its save. Unless `reason` is NULL, `on_end` is told it. No file is renamed after this. */
void save_cancel(struct worker *worker, struct loaded_workspace *loaded,
                 const struct error *reason);
/* Drops its save if that is this owner's. */
void save_disown(struct worker *worker, struct loaded_workspace *loaded, const void *owner);

/* Moves the saves on, waiting for the writer for up to so long. Returns the descriptor that becomes
 * readable when there is more to do, or -1 if there are none. */
int saves_run(struct worker *worker, uint64_t microseconds);
/* No workspace may have a save. */
void saves_close(struct worker *worker);

#endif
