/* A worker process, and the packets that go to it and come from it. */
#ifndef RECURD_SERVER_WORKERS_PROCESS_H
#define RECURD_SERVER_WORKERS_PROCESS_H

#include "wire/channel.h"

#include <uv.h>

/* The first two get only valid packets, and return false for one that makes no sense just then. */
struct process_events {
    bool (*on_control)(void *owner, const struct packet *packet, const uint8_t *payload);
    /* The worker then waits for process_answer. */
    bool (*on_ledger)(void *owner, const struct packet *packet, const uint8_t *payload);
    /* It is about to be killed for this cause. */
    void (*on_fault)(void *owner, const struct error *cause);
    /* After its last packet. The process is freed afterwards. */
    void (*on_end)(void *owner, int exit_status, int signal);
};

/* A packet with its payload, ready to be written. */
struct outgoing {
    uv_write_t request;
    struct outgoing *next;
    size_t length;
    char bytes[];
};

struct process;

struct process *process_start(uv_loop_t *loop, int slots_file, int lock_file,
                              const struct process_events *events, void *owner,
                              struct error *error);
int process_id(const struct process *process);
void process_kill(struct process *process);

/* NULL if there is no memory. */
struct outgoing *outgoing_packet(struct packet packet, const void *payload);
/* Takes `outgoing`. A packet cannot be skipped, so if that is NULL or cannot be written the process
 * is killed. What waits to be written is bounded by the calls that the ledger has admitted. */
void process_write(struct process *process, struct outgoing *outgoing);
/* Likewise, but it needs memory only if the worker is far behind. */
void process_send(struct process *process, struct packet packet, const void *payload);

/* ERROR_NONE grants what the last packet on the ledger's descriptor asked. */
void process_answer(struct process *process, const struct error *answer);
/* Grants it, and sends a duplicate of the descriptor too if the system allows. */
void process_answer_with(struct process *process, int descriptor);
bool process_awaits_answer(const struct process *process);

#endif
