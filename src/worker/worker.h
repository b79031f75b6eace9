/* What the worker's files share. One thread owns all of it. */
#ifndef RECURD_WORKER_WORKER_H
#define RECURD_WORKER_WORKER_H

#include "engine/workspace.h"
#include "worker/meter.h"
#include "worker/scheduler.h"

/* The server's ledger, as one workspace sees it. */
struct remote_budget {
    struct budget budget;
    struct worker *worker;
    struct workspace_id id;
    uint64_t device_bytes; /* that it holds */
};

/* A workspace that is in memory. */
struct resident {
    struct remote_budget budget;
    struct workspace *workspace;
    struct position durable;
    uint64_t saved_version, saved_microseconds; /* of its last snapshot, or its arrival */
    struct frame predict_frame;
    /* Its runner's. They outlast that, so that a loop of short calls allocates nothing. */
    struct frame frames[MAX_STEPS_IN_FLIGHT];
    struct totals totals;
    uint64_t ran_microseconds; /* when it last had a runner */
    struct meter meter;
    struct runner *runner; /* of the stream or job that is running on it */
    bool is_job;           /* it is saved only as its job's checkpoints */
    uint64_t used_at;      /* by the worker's count of uses */
    struct resident *next;
};

struct worker {
    struct worker_settings settings;
    struct remote_budget budget;
    struct choice choice;
    struct backend *backend; /* the choice's */
    struct device_report report;
    struct resident *residents;
    struct stream *streams; /* oldest first */
    struct scheduler scheduler;
    uint64_t uses;
    uint8_t *request, *response; /* MAX_MESSAGE_BYTES each */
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
struct resident *resident_create(struct worker *worker, struct workspace_id id,
                                 struct error *error);
struct resident *resident_find(struct worker *worker, struct workspace_id id);
/* Finds it, or reads it from its snapshot. */
struct resident *resident_fetch(struct worker *worker, struct workspace_id id, struct error *error);
bool resident_save(struct worker *worker, struct resident *resident, struct error *error);
/* Snapshots each workspace that has changed, once in --snapshot-interval. */
void residents_save_if_due(struct worker *worker);
/* Frees the frames and totals that its last runner has left. False if there were none. */
bool resident_release_step_memory(struct resident *resident);
/* Frees the frames of those that have had no runner for some seconds. */
void residents_trim_if_idle(struct worker *worker);
/* Nothing may be running on it for these. If parking fails, the workspace stays. */
bool resident_park(struct worker *worker, struct resident *resident, struct error *error);
void resident_drop(struct worker *worker, struct resident *resident);

/* calls.c: answers any packet of the first group but those that start a job or a stream. */
void answer_call(struct worker *worker, const struct packet *packet);

#endif
