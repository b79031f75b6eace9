/* Counts a workspace's training and where its time goes, from its first training step until it
 * leaves memory. Reports are not answered, so nothing that the server does holds up a step. */
#ifndef RECURD_WORKER_STREAMS_TRAINING_STATS_H
#define RECURD_WORKER_STREAMS_TRAINING_STATS_H

#include "engine/runtime/step_buffers.h"
#include "wire/training_stats.h"

struct runner;

struct stats_collector {
    bool has_begun;
    struct training_counters total;
    struct training_stats unreported;
    char
        fallback[NOTICE_BYTES]; /* a library's last refusal of a layer, or that the CPU is faster */
    bool has_unsent_fallback;
    bool was_compared; /* with the CPU */
    uint64_t program;  /* the serial of the one that the notice is of */
    uint64_t collected_at, reported_at, gradient_stats_at; /* monotonic microseconds */
};

/* Before a step that trains. Returns whether it is time to read its gradient statistics. */
bool stats_begin_step(struct runner *runner);
/* For a step that does not train. It is not counted, but its client is told of a slow layer too.
 * Returns whether there is a new notice. */
bool stats_begin_inference(struct stats_collector *stats, const struct program *program);
/* Once it has been applied, or a group with so many samples in each step. */
void stats_end_steps(struct runner *runner, const struct step_buffers *buffers, uint32_t steps,
                     uint64_t samples);
/* After any command of the runner's has made the back end fall back. */
void stats_note_fallback(struct runner *runner);

/* Brings the total up to now. */
void stats_collect(struct runner *runner);
void stats_report(struct runner *runner);
void stats_report_if_due(struct runner *runner);

struct reading reading_from_buffers(const struct step_buffers *buffers, uint64_t step);

#endif
