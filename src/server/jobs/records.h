/* Jobs as the database and the directory of checkpoints hold them. */
#ifndef RECURD_SERVER_JOBS_RECORDS_H
#define RECURD_SERVER_JOBS_RECORDS_H

#include "server/auth/users.h"
#include "server/storage/tmpfs.h"
#include "server/system/counters.h"
#include "wire/jobs.h"

#define JOB(name) RECURD__V1__JOB_STATE__JOB_STATE_##name
#define MAX_JOB_NAME_BYTES 128
#define MAX_FINGERPRINT_BYTES 128
#define JOB_TEXT_BYTES (sizeof((struct error *)0)->statement + sizeof((struct error *)0)->hint + 2)

struct job_records {
    const struct settings *settings;
    struct database *database;
    struct users *users;
    struct tmpfs *tmpfs;
    struct counters *counters;
    /* The packed plan that was last read or stored. */
    uint8_t plan[MAX_MESSAGE_BYTES];
    size_t plan_bytes;
};

struct job_record {
    int64_t number;
    struct workspace_id id;
    struct user *owner;
    char name[MAX_JOB_NAME_BYTES + 1], fingerprint[MAX_FINGERPRINT_BYTES + 1];
    uint32_t epochs, epoch_steps;
    double submitted_at, changed_at;
    Recurd__V1__JobState state; /* never "running" */
    char reason[JOB_TEXT_BYTES], warning[JOB_TEXT_BYTES];
    enum error_code failure_code;
    char device[sizeof((struct device_report *)0)->name];
    uint64_t checkpoint;
    struct job_progress saved; /* in that checkpoint */
    int64_t earlier_step;      /* in the one before; -1 if that is not known */
    uint32_t earlier_best_epoch;
    double downtime; /* the daemon's seconds of it since the job ended */
    bool is_held;
};

static inline bool job_is_over(Recurd__V1__JobState state)
{
    return state == JOB(FINISHED) || state == JOB(FAILED) || state == JOB(CANCELLED);
}

void job_log(const struct job_record *record, const char *message);

/* A query for record_next: `RECORDS_WHERE "user = ?"`. */
#define RECORDS_WHERE                                                                              \
    "SELECT number, id, user, name, fingerprint, epochs, epoch_steps, submitted_at, changed_at,"   \
    " state, reason, warning, failure_code, device, checkpoint, epoch, epoch_step, best_epoch,"    \
    " step, loss, device_seconds, samples, computing_seconds, waiting_for_data_seconds,"           \
    " waiting_for_device_seconds, reading_step, reading_loss, learning_rate, gradient_norm,"       \
    " earlier_step, earlier_best_epoch, downtime, is_held"                                         \
    " FROM jobs WHERE "
bool record_next(struct job_records *records, struct query *query, struct job_record *record);

/* Both fail with ERROR_NOT_FOUND if there is none. */
bool record_find(struct job_records *records, const struct user *owner, const char *name,
                 struct job_record *record, struct error *error);
bool record_read(struct job_records *records, int64_t number, struct job_record *record,
                 struct error *error);

/* Sets its number. Its first checkpoint must be on the disk. */
bool record_insert(struct job_records *records, struct job_record *record,
                   const Recurd__V1__SubmitJobRequest *request, struct error *error);
/* Stores what can change. */
bool record_update(struct job_records *records, const struct job_record *record,
                   struct error *error);
/* Once the record is on the disk: deletes the checkpoint that it no longer needs. */
void record_drop_old_checkpoint(struct job_records *records, const struct job_record *record);
bool record_add_epoch(struct job_records *records, const struct job_record *record,
                      const struct job_event *event, struct error *error);
/* For a job that has left the queue: stores it, and drops the history that its checkpoint does not
 * reach and, unless it can be resumed, its claim on its data sets. */
bool record_finalize(struct job_records *records, const struct job_record *record,
                     struct error *error);
/* Nothing of the job is removed unless all of it is. */
bool record_delete(struct job_records *records, const struct job_record *record,
                   struct error *error);

/* Lists the request's traits that the job has with another digest: "data, seed". */
bool record_compare_traits(struct job_records *records, int64_t number,
                           const Recurd__V1__SubmitJobRequest *request, char *names,
                           size_t capacity, struct error *error);

/* Into `records->plan`. */
bool record_read_plan(struct job_records *records, int64_t number, struct error *error);
/* Likewise, and then checked and unpacked into `pool`. */
const Recurd__V1__JobPlan *record_unpack_plan(struct job_records *records, int64_t number,
                                              struct pool *pool, struct error *error);

/* Deletes the checkpoints that a crash has left without a record. No job may be running. */
void records_sweep(struct job_records *records);

#endif
