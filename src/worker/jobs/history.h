/* A job's history by step. Where a point ends follows from the step's number alone, and the point
 * that is open is in each checkpoint, so a job that is interrupted has the same history. */
#ifndef RECURD_WORKER_JOBS_HISTORY_H
#define RECURD_WORKER_JOBS_HISTORY_H

#include "worker/jobs/job.h"

bool history_ends_point(uint64_t step);
/* How many follow those, up to and with the next that ends a point. */
uint64_t history_steps_to_point(uint64_t steps_before);
void history_load(struct job *job, const Recurd__Store__V1__JobPosition *stored);
/* Since the job was submitted. */
struct training_counters history_counters(struct job *job);
/* After the position has counted a step of training. */
void history_take_step(struct job *job, const struct step_buffers *buffers, uint64_t rows);
/* Ends the point that is open, if it has any step. */
void history_end_point(struct job *job);
/* If so, the job must start no step until they have been sent. */
bool history_is_full(const struct job *job);
/* Points that the disk refuses are kept. */
bool history_send(struct job *job, struct error *error);

#endif
