#include "worker/jobs/events.h"

#include "worker/jobs/history.h"
#include "worker/server_channel.h"

bool job_send_event(struct job *job, struct job_event *event, struct error *error)
{
    const Recurd__Store__V1__JobPosition *position = &job->position;
    event->progress = (struct job_progress){.epoch = position->epoch,
                                            .epoch_step = position->stage == STAGE_TRAINING
                                                              ? position->stage_step
                                                              : position->trained_steps,
                                            .best_epoch = job->keeping.best_epoch,
                                            .step = position->step,
                                            .loss = position->loss,
                                            .device_seconds = position->device_seconds,
                                            .counters = history_counters(job),
                                            .reading = job->history.reading};
    job->reported_at = monotonic_microseconds();
    /* Nothing is recorded ahead of its points, which a job that resumes would not make again. */
    bool is_recorded = event->kind == JOB_EVENT_EPOCH || event->kind == JOB_EVENT_CHECKPOINT;
    if (!history_send(job, error) && is_recorded)
        return false;
    struct packet packet = {PACKET_JOB_EVENT, sizeof *event, .workspace = job->budget.id};
    return ask_server(packet, event, error);
}
