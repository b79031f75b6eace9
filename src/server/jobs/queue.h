/* The live jobs, which are those that are queued or running, and every change of a job's state. Any
 * other job is only a record. scheduler.h decides which starts next. */
#ifndef RECURD_SERVER_JOBS_QUEUE_H
#define RECURD_SERVER_JOBS_QUEUE_H

#include "server/jobs/records.h"
#include "server/workers/devices.h"

/* The server's allowance covers this many. */
#define MAX_LIVE_JOBS 1024

struct job {
    struct job_queue *queue;
    /* As stored. Its state is what the job comes to once it has left its device. */
    struct job_record record;
    struct job_progress progress;
    struct worker_request request; /* has a lease while the job is with a worker */
    struct supervisor *supervisor; /* of that request */
    bool has_begun;                /* it has been admitted, and has run a step */
    char problem[JOB_TEXT_BYTES];  /* why it cannot start or cannot be saved, or "" */
    uint64_t retry_at;             /* the loop's milliseconds */
    bool waits_for_memory;
    bool is_preempted;              /* it has been told to leave its place to another user's */
    uint32_t rank;                  /* how many of its owner's jobs run, or come before it */
    uint32_t faults;                /* since its last checkpoint */
    uint64_t saves;                 /* that were tried */
    uint64_t durable_step;          /* of the last checkpoint whose row is on the disk */
    struct sync_waiter sync_waiter; /* for that row */
    uint64_t version;
    struct job *next;
};

struct job_queue {
    uv_loop_t *loop;
    struct host_budget *budget;
    struct devices *devices;
    struct job_records *records;
    /* A job has tried to write a checkpoint. Calls may be awaiting that. */
    void (*on_save)(void *owner);
    void *owner;

    uv_timer_cb start_jobs; /* the scheduler's; the timer's data is the queue */
    struct job *first;      /* the oldest */
    uint32_t count, running;
    uint64_t version;         /* rises with any change */
    uint64_t records_version; /* of the last change to a job that is not live */
    uv_timer_t timer;
};

/* Queues the jobs that were queued or running when the daemon last stopped. The fields down to
 * `owner` must be set. */
bool queue_open(struct job_queue *queue, uv_timer_cb start_jobs, struct error *error);
/* No job may be running. */
void queue_close(struct job_queue *queue);

bool queue_has_room(const struct job_queue *queue, struct error *error);
/* For a record that has been stored as queued. */
bool queue_add(struct job_queue *queue, const struct job_record *record, struct error *error);
struct job *queue_find(const struct job_queue *queue, int64_t number);
struct job *queue_find_running(const struct job_queue *queue, struct workspace_id id);
/* Changes whenever the job does. */
uint64_t job_version(const struct job_queue *queue, int64_t number);
/* Brings each job's `rank`, and each user's counts of jobs, up to date. */
void queue_rank(struct job_queue *queue);
/* Looks soon for jobs that can start. */
void queue_wake(struct job_queue *queue);
/* The same, with those that were refused memory. */
void queue_note_room(struct job_queue *queue);
void queue_note_change(struct job *job);
/* Stores the record and frees the job, which is not with a worker. */
bool queue_retire(struct job *job, struct job_record *record, struct error *error);

/* Stores the new state of any job. One that is running is told to stop, and stays live until it
 * has. */
bool job_change_state(struct job_queue *queue, struct job_record *record,
                      Recurd__V1__JobState state, const char *reason, struct error *error);
/* For one that is not live. */
bool job_delete(struct job_queue *queue, const struct job_record *record, struct error *error);
/* Has each job on a drained device saved, and queued again. */
void queue_leave_drained_devices(struct job_queue *queue);

#endif
