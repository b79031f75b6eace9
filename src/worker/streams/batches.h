/* Launches the steps of a command that runs a graph, alone or in groups: see step_groups.h. Their
 * batches come with the command, or are cut from data sets on the host or on the device. */
#ifndef RECURD_WORKER_STREAMS_BATCHES_H
#define RECURD_WORKER_STREAMS_BATCHES_H

#include "worker/streams/runner.h"

/* Before any of a step's data is taken: sets how many steps the command's next launch is for. */
void batches_choose_group(struct runner *runner);
/* Those that the next launch's data goes into. */
struct step_buffers *batches_next_buffers(struct runner *runner);
/* Launches so many steps, which are at most the group, and returns how many it did. If that is
 * fewer, `error` says what is wrong with the next. */
uint32_t batches_launch(struct runner *runner, uint32_t steps, struct error *error);
/* Whether no more is to be launched until the oldest launch has been retired. */
bool batches_are_far_ahead(const struct runner *runner);

#endif
