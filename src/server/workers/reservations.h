/* Answers what a worker asks of the ledger, within the budget and its user's quota. */
#ifndef RECURD_SERVER_WORKERS_RESERVATIONS_H
#define RECURD_SERVER_WORKERS_RESERVATIONS_H

#include "server/workers/leases.h"

/* The worker that asks. */
struct reserving_worker {
    const struct supervisor *supervisor; /* only compared with those of leases */
    struct ledger *ledger;               /* its device's */
    struct account *account;             /* for memory that is no workspace's */
    struct host_budget *budget;
    struct leases *leases;
};

/* `answer` is touched only by a refusal. False if the worker gives back more than it holds. */
bool reservations_answer(const struct reserving_worker *worker, const struct packet *packet,
                         const uint8_t *payload, struct error *answer);

#endif
