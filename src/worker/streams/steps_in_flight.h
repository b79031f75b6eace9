/* Steps between their start and their place in a reply. Each is launched, completes on the device,
 * and is retired, always in order. */
#ifndef RECURD_WORKER_STREAMS_STEPS_IN_FLIGHT_H
#define RECURD_WORKER_STREAMS_STEPS_IN_FLIGHT_H

#include "worker/streams/runner.h"

/* Counts the command's next step as started, on the next step buffers. */
struct step_in_flight *step_launch(struct runner *runner, size_t output_bytes);
/* Likewise for so many steps of its plan. */
struct step_in_flight *step_launch_graph(struct runner *runner, struct step_buffers *buffers,
                                         uint32_t steps, enum extent extent);
/* Waits for the oldest step, or moves its outputs into the replies. */
enum progress step_retire(struct runner *runner, struct replies *replies);
/* After a failure, with nothing in flight: adds a step that only carries the totals of the steps
 * that were applied. False if there are none to send. */
bool step_report_totals(struct runner *runner);

/* Does not wait. Without FEATURE_STREAMS it knows of nothing that is running. */
struct step_progress runner_poll(struct runner *runner);
/* Waits for the steps in flight. */
void runner_wait_for_steps(struct runner *runner);
/* Likewise in its task's turn, but false if the task is to sleep and then ask again. */
bool runner_drain(struct runner *runner);

#endif
