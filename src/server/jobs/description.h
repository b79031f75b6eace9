/* A job as its user sees it, with its place in the queue and the reason. */
#ifndef RECURD_SERVER_JOBS_DESCRIPTION_H
#define RECURD_SERVER_JOBS_DESCRIPTION_H

#include "server/jobs/queue.h"

/* Points into itself, and into the job or its record. */
struct job_message {
    Recurd__V1__Job job;
    char reason[JOB_TEXT_BYTES];
};

/* For a live job only the record's number is read. */
Recurd__V1__Job *job_describe(struct job_message *message, struct job_queue *queue,
                              struct job_record *record);

#endif
