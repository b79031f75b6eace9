/* Answers what a worker asks of the ledger, within the budget and its user's quota. */
#ifndef RECURD_SERVER_WORKERS_RESERVATIONS_H
#define RECURD_SERVER_WORKERS_RESERVATIONS_H

#include "server/workers/supervisor.h"

/* `answer` is touched only by a refusal. False if the worker gives back more than it holds. */
bool reservations_answer(struct supervisor *supervisor, const struct packet *packet,
                         const uint8_t *payload, struct error *answer);

#endif
