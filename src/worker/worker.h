/* What the worker's files share. One thread owns all of it. */
#ifndef RECURD_WORKER_WORKER_H
#define RECURD_WORKER_WORKER_H

#include "engine/runtime/workspace.h"
#include "worker/scheduling/fair_shares.h"
#include "worker/streams/training_stats.h"
#include "worker/workspaces/saves.h"

/* The server's ledger, as one workspace sees it. */
struct remote_budget {
    struct budget budget;
    struct worker *worker;
    struct workspace_id id;
    uint64_t host_bytes, device_bytes; /* that it holds */
    bool is_on_disk;                   /* its variables are, and so take nothing from the ledger */
    uint64_t disk_bytes;
};

/* Two states of a workspace have the same snapshot if their stamps are equal. */
struct stamp {
    uint64_t version, graphs_version, replay_bytes;
    struct position applied;
};

/* A workspace that is in memory. */
struct loaded_workspace {
    struct remote_budget budget;
    struct workspace *workspace;
    uint32_t owner;
    struct backend *disk; /* if its variables are in a scratch file: see disk_backend.h */

    bool has_snapshot;
    struct stamp saved; /* what that holds */
    struct save *save;  /* that is under way */
    /* autosave.c's. Times are monotonic microseconds. */
    struct stamp seen;
    uint64_t changed_at, unsaved_since, retry_save_at;
    uint64_t reported_use;

    struct step_buffers predict_buffers;
    /* Its runner's. They outlast that, so that a loop of short calls allocates nothing. */
    struct step_buffers step_buffers[MAX_STEPS_IN_FLIGHT];
    struct totals totals;
    struct stats_collector stats;
    struct runner *runner; /* of the stream or job that is running on it */
    bool is_job;           /* it is saved only as its job's checkpoints */
    uint64_t used_at;      /* monotonic microseconds; no two uses have the same */
    uint64_t parking_use;  /* its `used_at` when it began to be saved for parking */
    struct loaded_workspace *next;
};

struct worker {
    struct worker_settings settings;
    struct remote_budget budget;
    struct selection selection;
    struct backend *backend; /* the choice's */
    struct device_report report;
    struct loaded_workspace *loaded_workspaces;
    struct stream *streams; /* oldest first */
    struct scheduler scheduler;
    struct claims claims;
    struct saves saves;
    uint64_t last_use, next_check_at; /* the latter is autosave.c's */
    uint8_t *request, *response;      /* MAX_MESSAGE_BYTES each */
};

/* link.c. If the server has gone, sending does nothing and receiving fails. */
/* The answer's code is ERROR_NONE if this returns true. */
bool ask_server(struct packet packet, const void *payload, struct error *answer);
bool ask_ledger(enum packet_kind kind, struct workspace_id id, struct charge charge,
                struct error *answer);
void report_durable(struct workspace_id id, uint64_t step);
void send_packet(struct packet packet, const void *payload);
void send_failure(uint64_t call, const struct error *error);
bool packet_is_waiting(void);
/* Waits for one, or for `descriptor` to be readable, for up to so long. Either may be -1. */
bool await_packet(int descriptor, int milliseconds);
bool receive_packet(struct packet *packet, uint8_t *payload);

/* device.c: opens the back end that the settings ask for, and fills the report. */
bool open_device(struct worker *worker, struct error *error);

/* Raises the device's cap if other programs have freed memory. False if it stays as it is. */
bool follow_free_memory(struct worker *worker);
void report_counts(struct worker *worker);

/* Fails the call. If the failure has ruined the device, the process ends instead. */
void fail_call(struct worker *worker, uint64_t call, const struct error *error);

/* Packs a DiagnoseResponse, with the card's memory as it is now. */
size_t diagnose(struct worker *worker, uint8_t *to);

/* admission.c. A reservation that does not fit first parks idle workspaces. */
struct remote_budget remote_budget(struct worker *worker, struct workspace_id id);

/* residents.c */
struct loaded_workspace *loaded_workspace_create(struct worker *worker, struct workspace_id id,
                                                 struct error *error);
struct loaded_workspace *loaded_workspace_find(struct worker *worker, struct workspace_id id);
void loaded_workspace_note_use(struct worker *worker, struct loaded_workspace *loaded);
/* Finds it, or reads it from its snapshot. Unless it is to compute, it may be on the disk. */
struct loaded_workspace *loaded_workspace_fetch(struct worker *worker, struct workspace_id id,
                                                bool computes, struct error *error);
/* For one that has been refused with `fits_later`. Nothing may be running on it. */
struct loaded_workspace *
loaded_workspace_fetch_to_disk(struct worker *worker, struct workspace_id id, struct error *error);
uint64_t loaded_workspace_variable_bytes(const struct loaded_workspace *loaded);

struct stamp loaded_workspace_stamp(const struct loaded_workspace *loaded);
bool stamps_are_equal(struct stamp a, struct stamp b);
bool loaded_workspace_is_saved(const struct loaded_workspace *loaded);
void loaded_workspace_note_save(struct loaded_workspace *loaded, struct stamp stamp);

/* Frees the frames and totals that its last runner has left. False if there were none. */
bool loaded_workspace_release_step_memory(struct loaded_workspace *loaded);
/* Frees the frames of those that have not been used for some seconds. */
void loaded_workspaces_trim_if_idle(struct worker *worker);
/* Nothing may be running on it for these. If parking fails, the workspace stays. */
bool loaded_workspace_park(struct worker *worker, struct loaded_workspace *loaded,
                           struct error *error);
/* Parks it once it has been saved, unless it is used meanwhile, and then answers `call` if that is
 * not 0. */
bool loaded_workspace_park_later(struct worker *worker, struct loaded_workspace *loaded,
                                 uint64_t call, struct error *error);
void loaded_workspace_drop(struct worker *worker, struct loaded_workspace *loaded);

/* autosave.c. Returns the milliseconds until it is to be called again, or -1 for after more work.
 */
int autosave_run(struct worker *worker, bool has_worked);

/* calls.c: answers any packet of the first group but those that start a job or a stream. */
void answer_call(struct worker *worker, const struct packet *packet);

#endif
