/* What the server and a worker say to each other about a job, and how both read its plan. */
#ifndef RECURD_WIRE_JOBS_H
#define RECURD_WIRE_JOBS_H

#include "engine/graph/graph.h"
#include "wire/training_stats.h"

#define MAX_RUNNING_JOBS 64
#define MAX_EPOCHS 1000000
#define MAX_JOB_DATASETS (2 * MAX_GRAPH_INPUTS)

/* As in recurd.v1.Job, and RunMetrics. */
struct job_progress {
    uint32_t epoch, epoch_step, best_epoch;
    uint64_t step;
    double loss, device_seconds;
    struct training_counters counters;
    struct reading reading;
};

enum job_event_kind {
    JOB_EVENT_PROGRESS,
    JOB_EVENT_EPOCH,      /* the job goes on only once the server has stored it */
    JOB_EVENT_CHECKPOINT, /* it is on the disk; it counts once the server has stored its number */
    JOB_EVENT_UNSAVED,    /* one could not be written, or an epoch stored */
    JOB_EVENT_WARNING,
};

struct job_event {
    enum job_event_kind kind;
    struct job_progress progress;
    uint64_t checkpoint;
    uint32_t score_count;
    double scores[2 * MAX_PASS_SCORES], learning_rate, epoch_seconds;
    struct error problem;
};

/* The reply to PACKET_RUN_JOB. */
enum job_outcome {
    JOB_WAS_STOPPED,
    JOB_HAS_FINISHED,
};

struct snapshot_path checkpoint_path(const struct worker_settings *settings, struct workspace_id id,
                                     uint64_t number);
/* False unless it is a checkpoint's name. */
bool checkpoint_name_parse(const char *name, struct workspace_id *id, uint64_t *number);

/* All that can be checked without the workspace. The functions below rely on it. */
bool job_plan_check(const Recurd__V1__JobPlan *plan, struct error *error);
/* They may repeat. Returns how many there are. */
size_t job_plan_datasets(const Recurd__V1__JobPlan *plan, char *ids[MAX_JOB_DATASETS]);
/* In the order of an epoch's scores. Returns how many there are. */
size_t job_plan_score_names(const Recurd__V1__JobPlan *plan, char *names[2 * MAX_PASS_SCORES]);
/* The score's place in an epoch's, or SIZE_MAX. */
size_t job_plan_find_score(const Recurd__V1__JobPlan *plan, const char *name);

uint64_t pass_batch(const Recurd__V1__Pass *pass);
/* In an epoch that starts at this place in the samples. */
uint32_t pass_steps(const Recurd__V1__Pass *pass, uint64_t first_place);

#endif
