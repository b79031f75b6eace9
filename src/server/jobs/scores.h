/* The last, least and greatest value of each of a job's scores.
 *
 * Every 256th row of a history also holds these for the epochs up to it. So finding them reads few
 * rows, and they stay true when a history is cut back to a checkpoint. */
#ifndef RECURD_SERVER_JOBS_SCORES_H
#define RECURD_SERVER_JOBS_SCORES_H

#include "server/storage/database.h"
#include "wire/jobs.h"

/* Points into itself, and once it has names into the plan. */
struct job_scores {
    Recurd__V1__JobScores message;
    Recurd__V1__JobScore all[2 * MAX_PASS_SCORES], *pointers[2 * MAX_PASS_SCORES];
    size_t rows_read;
};

bool job_scores_read(struct job_scores *scores, struct database *database, int64_t job,
                     const Recurd__V1__JobPlan *plan, struct error *error);
/* After an epoch's row has been stored. */
bool job_scores_note_epoch(struct database *database, int64_t job, uint32_t epoch,
                           struct error *error);

#endif
