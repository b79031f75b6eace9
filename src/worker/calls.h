/* The calls that take one request and give one response. Each runs to its end between two steps. */
#ifndef RECURD_WORKER_CALLS_H
#define RECURD_WORKER_CALLS_H

#include "worker/worker.h"

/* Answers any packet of the first group but those that start a job or a stream. */
void answer_call(struct worker *worker, const struct packet *packet);
/* A Predict that the server has not sent. `bytes` are those of `worker->request`, and afterwards of
 * `worker->response`. */
bool run_prediction_call(struct worker *worker, struct workspace_id id, size_t *bytes,
                         struct error *error);

#endif
