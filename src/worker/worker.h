/* What the worker's files share. One thread owns all of it. */
#ifndef RECURD_WORKER_WORKER_H
#define RECURD_WORKER_WORKER_H

#include "engine/workspace.h"
#include "wire/messages.h"

/* The server's ledger, as one workspace sees it. */
struct remote_budget {
    struct budget budget;
    struct workspace_id id;
};

/* A workspace that is in memory. */
struct resident {
    struct remote_budget budget;
    struct workspace *workspace;
    struct position durable;
    struct frame predict_frame;
    struct stream *stream; /* at most one */
    struct resident *next;
};

struct worker {
    struct worker_settings settings;
    struct remote_budget budget;
    struct backend *backend;
    struct device_report report;
    struct resident *residents;
    struct stream *streams;
    uint8_t *request, *response; /* MAX_MESSAGE_BYTES each */
};

/* link.c. If the server has gone, sending does nothing and receiving fails. */
struct remote_budget remote_budget(struct workspace_id id);
void send_packet(struct packet packet, const void *payload);
void send_failure(uint64_t call, const struct error *error);
bool packet_is_waiting(void);
bool receive_packet(struct packet *packet, uint8_t *payload);

/* device.c: opens the back end that the settings ask for, and fills the report. */
bool open_device(struct worker *worker, struct error *error);

/* residents.c */
struct resident *resident_create(struct worker *worker, struct workspace_id id,
                                 struct error *error);
struct resident *resident_find(struct worker *worker, struct workspace_id id);
/* Finds it, or reads it from its snapshot. */
struct resident *resident_fetch(struct worker *worker, struct workspace_id id, struct error *error);
bool resident_save(struct worker *worker, struct resident *resident, struct error *error);
/* Each ends the workspace's stream with `reason`. If parking fails, the workspace stays. */
bool resident_park(struct worker *worker, struct resident *resident, const struct error *reason,
                   struct error *error);
void resident_drop(struct worker *worker, struct resident *resident, const struct error *reason);

/* calls.c: answers any packet of the first group but PACKET_OPEN_STREAM. */
void answer_call(struct worker *worker, const struct packet *packet);

#endif
