/* What the parts of a runner share: commands.c, flights.c and transfers.c. */
#ifndef RECURD_WORKER_STREAMS_RUNNER_H
#define RECURD_WORKER_STREAMS_RUNNER_H

#include "worker/streams/commands.h"

#define ACTION(name) RECURD__V1__COMMAND__ACTION_##name

static inline uint64_t runner_depth(const struct runner *runner)
{
    return (uint64_t)runner->worker->backend->steps_in_flight;
}

static inline struct step_in_flight *step_in_flight_at(struct runner *runner, uint64_t number)
{
    return &runner->steps_in_flight[number % runner_depth(runner)];
}

/* flights.c. Counts the command's next step as started, on the next flight's frame. */
struct step_in_flight *step_launch(struct runner *runner, size_t output_bytes);
/* Settles the oldest step, or moves its outputs into the replies. */
enum progress step_retire(struct runner *runner, struct replies *replies);
/* After a failure, with nothing in flight: starts a flight that carries the totals of the steps
 * that were applied. False if there are none to send. */
bool step_report_totals(struct runner *runner);

/* transfers.c: the commands that name variables. */
bool transfer_begin(struct runner *runner, const Recurd__V1__VariableNames *names);
/* Stores the next bytes of a write. */
bool transfer_fill(struct runner *runner, const uint8_t *data, size_t bytes);
/* Puts what is read from `*offset` on into the replies, as far as they have room. */
bool transfer_emit(struct runner *runner, struct replies *replies, uint64_t sequence,
                   size_t *offset);
bool transfer_apply(struct runner *runner, struct error *error);
void transfer_release(struct runner *runner);

#endif
