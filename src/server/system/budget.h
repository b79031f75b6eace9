/* The host-memory budget: where it comes from, how it is divided, and whether the machine can
 * still honour it. docs/memory.md gives the reasons. */
#ifndef RECURD_SERVER_SYSTEM_BUDGET_H
#define RECURD_SERVER_SYSTEM_BUDGET_H

#include "base/diagnosis.h"
#include "base/util.h"
#include "memory/ledger.h"
#include "memory/limits.h"

/* Each covers a process's code, stacks and libraries, and what one request takes while it is read,
 * compiled or written to the disk. */
#define SERVER_ALLOWANCE_BYTES (32 * MIB)
#define WORKER_ALLOWANCE_BYTES (32 * MIB)

/* What is set aside for talking to clients. Each part is fixed, so no kind of demand can starve
 * another, and what one model may take does not depend on who else is connected. */
enum share {
    SHARE_OVERFLOW, /* the overflow pool: connections that can make only the reserved calls */
    SHARE_CONNECTIONS,
    SHARE_CALLS,
    SHARE_STREAMS,
    SHARE_COUNT,
};

struct host_budget {
    struct limits limits;
    struct bound bound;
    uint64_t margin_bytes; /* of room, below which the machine is short */
    uint64_t share_limit[SHARE_COUNT], share_used[SHARE_COUNT];
    struct error shortage; /* ERROR_NONE while there is none */
    struct ledger ledger;
    struct account account;   /* the server's own */
    bool files_are_in_memory; /* the state directory is on tmpfs, so parking frees nothing */
    bool has_freed;           /* gRPC's buffers, since memory was last returned to the system */
};

/* Finds the budget, given --host-memory or 0, and notes where it comes from. Fails if it is too
 * small to run in. */
bool budget_find(struct host_budget *budget, uint64_t asked, struct diagnosis *diagnosis,
                 struct error *error);
/* Finds it, and opens the ledger. */
bool budget_open(struct host_budget *budget, uint64_t asked, struct diagnosis *diagnosis,
                 struct error *error);

uint64_t budget_transport_bytes(const struct host_budget *budget);
uint64_t share_free_bytes(const struct host_budget *budget, enum share share);
bool share_take(struct host_budget *budget, enum share share, uint64_t bytes);
void share_give_back(struct host_budget *budget, enum share share, uint64_t bytes);

/* Looks at what other programs have left, and sets or ends the shortage. */
void budget_watch(struct host_budget *budget);
/* Whether the machine has these bytes to give, whatever the ledger says. */
bool budget_check_room(const struct host_budget *budget, uint64_t bytes, struct error *error);

static inline bool budget_is_short(const struct host_budget *budget)
{
    return budget->shortage.code != ERROR_NONE;
}

#endif
