#include "server/jobs/expiry.h"

#include "base/log.h"

#include <math.h>

/* With `spared`, those in that state stay. */
static void delete_older(struct job_queue *queue, double changed_before,
                         Recurd__V1__JobState spared)
{
    struct job_record record = {0};
    struct error error;
    for (bool found = true; found;) {
        struct query query = database_query(
            queue->records->database,
            RECORDS_WHERE "number > ? AND changed_at + downtime < ? AND state != ? ORDER BY number",
            SQL_VALUES(SQL_INTEGER(record.number), SQL_REAL(changed_before), SQL_INTEGER(spared)));
        found = record_next(queue->records, &query, &record);
        bool ok = query_end(&query, &error);
        if (ok && (!found || queue_find(queue, record.number)))
            continue;
        if (!ok || !job_delete(queue, &record, &error)) {
            log_error(LOG_ERROR, &error);
            return;
        }
        job_log(&record, "A job has expired.");
    }
}

void jobs_expire(struct job_queue *queue)
{
    delete_older(queue,
                 wall_clock_seconds() -
                     (double)queue->records->settings->job_retention_milliseconds / 1000,
                 JOB(PAUSED));
}

void jobs_postpone_expiry(struct job_queue *queue, double seconds)
{
    struct error error;
    if (queue->records->settings->job_retention_milliseconds != UINT64_MAX &&
        !database_run_urgently(queue->records->database,
                               "UPDATE jobs SET downtime = min(downtime + ?, ? - changed_at)"
                               " WHERE state NOT IN (?, ?)",
                               SQL_VALUES(SQL_REAL(seconds), SQL_REAL(wall_clock_seconds()),
                                          SQL_INTEGER(JOB(QUEUED)), SQL_INTEGER(JOB(PAUSED))),
                               &error))
        log_error(LOG_ERROR, &error);
}

void jobs_clear(struct job_queue *queue)
{
    delete_older(queue, INFINITY, JOB(UNSPECIFIED));
}
