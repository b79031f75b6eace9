/* The one account of the daemon's memory. Bytes are reserved here before they are allocated, and
 * released after they are freed.
 *
 * Each holder, such as a workspace or a worker, has an account with a line for each use. The ledger
 * keeps the sums of all accounts, and grants a charge of h host bytes and d device bytes only if
 *
 *     host total + h <= host_limit   and   device total + d <= device_limit
 *
 * Otherwise it changes nothing, and the error says how much is needed and how much is free. It
 * neither measures nor evicts: whoever is refused decides whether to make room or to wait. Since
 * every byte is in an account, all that a dead worker held can be released at once. Only ledger_set
 * can take the host total past its limit, and then no host bytes are granted until it has fallen.
 */
#ifndef RECURD_MEMORY_LEDGER_H
#define RECURD_MEMORY_LEDGER_H

#include "base/error.h"

enum memory_use {
    USE_PROCESSES,   /* code, stacks and libraries of the server and workers */
    USE_CONNECTIONS, /* sockets, and what gRPC reads from them before it is asked to */
    USE_CALLS,       /* a request and its response */
    USE_STREAMS,     /* slots, buffers, and the dirty pages of uploads */
    USE_SPARE,       /* set aside for those three */
    USE_FILES,       /* the state directory, if it is in memory */
    USE_STAGING,     /* batches and results on their way to and from a device */
    USE_GRAPHS,      /* graphs, plans and other bookkeeping */
    USE_VARIABLES,   /* weights, optimizer slots and recurrent state */
    USE_ACTIVATIONS, /* arenas */
    USE_COUNT,
};

/* A CPU device's bytes are host bytes too, and count as both. */
struct charge {
    enum memory_use use;
    uint64_t host_bytes, device_bytes;
};

struct account {
    uint64_t host_bytes[USE_COUNT], device_bytes[USE_COUNT];
};

struct ledger {
    /* With several devices each has a ledger, and all keep their host side in this one. */
    struct ledger *host;
    uint64_t host_limit, device_limit;
    struct account total;
};

/* `account` is the holder's share of the total. */
bool ledger_reserve(struct ledger *ledger, struct account *account, struct charge charge,
                    struct error *error);
void ledger_release(struct ledger *ledger, struct account *account, struct charge charge);
void ledger_release_all(struct ledger *ledger, struct account *account);
/* Enters host bytes that the account already holds under another use. */
void ledger_move(struct ledger *ledger, struct account *account, enum memory_use from,
                 enum memory_use to, uint64_t host_bytes);
/* For host bytes that exist whether they fit or not: sets the account's line for `use`. */
void ledger_set(struct ledger *ledger, struct account *account, enum memory_use use,
                uint64_t host_bytes);
/* What is left of the host's limit. */
uint64_t ledger_free_bytes(const struct ledger *ledger);

uint64_t account_host_bytes(const struct account *account);
uint64_t account_device_bytes(const struct account *account);
const char *memory_use_name(enum memory_use use);

/* A holder's way to a ledger, which may be in another process. */
struct budget {
    bool (*reserve)(struct budget *budget, struct charge charge, struct error *error);
    void (*release)(struct budget *budget, struct charge charge);
    /* Optional. The device is out of memory although the ledger was not: frees something and
     * returns true, or amends the error. */
    bool (*make_room)(struct budget *budget, struct error *error);
    /* Like `reserve`, for what a step can do without: nothing gives way to it. */
    bool (*reserve_if_free)(struct budget *budget, struct charge charge);
};

/* A budget on a ledger in this process. */
struct local_budget {
    struct budget budget;
    struct ledger *ledger;
    struct account account;
};

struct local_budget local_budget(struct ledger *ledger);

#endif
