/* Applies a stream's commands to its workspace. Every command is a number of steps, each of which
 * takes so many bytes and gives so many; several steps may be in flight on the device. */
#ifndef RECURD_WORKER_STREAMS_COMMANDS_H
#define RECURD_WORKER_STREAMS_COMMANDS_H

#include "worker/streams/runner.h"

/* If a command fails with `fits_later`, none of it has been taken, and a new runner can start on
 * it. */
void runner_open(struct runner *runner, struct worker *worker, struct task *task,
                 struct loaded_workspace *loaded, const struct held_datasets *datasets);
void runner_close(struct runner *runner);

/* Does one piece of work on `message`, of which it clears the action and advances the data as it
 * takes them. With no message, it finishes what it can. */
enum progress runner_advance(struct runner *runner, Recurd__V1__Command *message,
                             struct replies *replies);
/* Whether the command needs its workspace on the device. */
bool command_computes(const Recurd__V1__Command *message);
/* Fails unless the last command was given all its data. */
bool runner_expect_complete(struct runner *runner);

#endif
