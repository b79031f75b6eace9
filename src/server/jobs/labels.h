/* The parameters and tags that a user gives a job, to compare it with others. */
#ifndef RECURD_SERVER_JOBS_LABELS_H
#define RECURD_SERVER_JOBS_LABELS_H

#include "server/storage/database.h"
#include "wire/messages.h"

/* Both take NULL, which changes nothing. */
bool job_labels_check(const Recurd__V1__JobLabels *labels, struct error *error);
bool job_labels_store(struct database *database, int64_t job, const Recurd__V1__JobLabels *labels,
                      struct error *error);
/* They live in `pool`, and are NULL if the job has none. */
bool job_labels_read(struct database *database, int64_t job, struct pool *pool,
                     Recurd__V1__JobLabels **labels, struct error *error);

#endif
