/* A workspace keeps its latest results, for a client whose connection lost them. They are stored
 * as packed TrainResponses, each with one of `kept_results`, so joined they are such a response. */
#ifndef RECURD_WORKER_STREAMS_RESULT_REPLAY_H
#define RECURD_WORKER_STREAMS_RESULT_REPLAY_H

#include "worker/decode.h"

/* Forgets them all, if all are from before `first_wanted`. */
void replay_buffer_open(struct replay_buffer *buffer, uint64_t first_wanted);
/* The oldest give way. So does a set of totals to the next, unless it is its command's first. */
void replay_buffer_add(struct replay_buffer *buffer, const Recurd__V1__Result *results,
                       size_t count);
/* Every step that was applied has been added. */
void replay_buffer_close(struct replay_buffer *buffer);

#endif
