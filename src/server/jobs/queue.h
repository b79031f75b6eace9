/* The jobs that are queued or running: which starts next, and what becomes of one that leaves its
 * device. Any other job is only a record. */
#ifndef RECURD_SERVER_JOBS_QUEUE_H
#define RECURD_SERVER_JOBS_QUEUE_H

#include "server/jobs/records.h"
#include "server/workers/supervisor.h"

/* The server's allowance covers this many. */
#define MAX_LIVE_JOBS 1024

struct job {
    struct server *server;
    /* As stored. Its state is what the job comes to once it has left its device. */
    struct job_record record;
    struct job_progress progress;
    struct worker_request worker_request; /* has a lease while the job is with a worker */
    struct supervisor *supervisor;        /* of that errand */
    bool has_begun;                       /* it has been admitted, and has run a step */
    char wait_reason[JOB_TEXT_BYTES];     /* why it cannot start or cannot be saved, or "" */
    uint64_t retry_at;                    /* the loop's milliseconds */
    bool waits_for_memory;
    bool is_preempted; /* it has been told to leave its place to another user's */
    uint32_t rank;     /* how many of its owner's jobs run, or come before it */
    uint32_t faults;   /* since its last checkpoint */
    uint64_t saves;    /* that were tried */
    uint64_t version;
    struct job *next;
};

struct job_queue {
    struct job *first; /* the oldest */
    uint32_t count, running;
    uint64_t version,
        records_version; /* rise with any change; with one to a job that is not live */
    uv_timer_t timer;
};

/* Queues the jobs that were queued or running when the daemon last stopped. */
bool queue_open(struct server *server, struct error *error);
/* No job may be running. */
void queue_close(struct server *server);

bool queue_has_room(const struct server *server, struct error *error);
/* For a record that has been stored as queued. */
bool queue_add(struct server *server, const struct job_record *record, struct error *error);
struct job *queue_find(const struct server *server, int64_t number);
struct job *queue_find_running(const struct server *server, struct workspace_id id);
/* Looks soon for jobs that can start. */
void queue_wake(struct server *server);
/* The same, with those that were refused memory. */
void queue_note_room(struct server *server);
void queue_note_change(struct job *job);
/* Stores the record and frees the job, which is not with a worker. */
bool queue_retire(struct job *job, struct job_record *record, struct error *error);

/* Stores the new state of any job. One that is running is told to stop, and stays live until it
 * has. */
bool job_change_state(struct server *server, struct job_record *record, Recurd__V1__JobState state,
                      struct error *error);
/* For one that is not live. */
bool job_delete(struct server *server, const struct job_record *record, struct error *error);
/* Deletes those that ended over --job-retention ago, or all that are not live. */
void jobs_expire(struct server *server);
void jobs_clear(struct server *server);
void jobs_postpone_expiry(struct server *server, double seconds);
/* Has each job on the device saved, and queued again. */
void jobs_leave_device(struct supervisor *supervisor);

/* runs.c. Starting may free the job. */
void job_start(struct job *job);
void job_take_event(struct server *server, struct workspace_id id, const struct job_event *event,
                    struct error *answer);
void job_log(const struct job_record *record, const char *message);

/* Points into itself, and into the job or its record. */
struct job_message {
    Recurd__V1__Job job;
    char reason[JOB_TEXT_BYTES];
};

/* describe.c. For a live job only the record's number is read. */
Recurd__V1__Job *job_describe(struct job_message *message, struct server *server,
                              struct job_record *record);

#endif
