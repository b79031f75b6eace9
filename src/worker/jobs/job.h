/* The state of a job that is running, and the totals of its current pass. */
#ifndef RECURD_WORKER_JOBS_JOB_H
#define RECURD_WORKER_JOBS_JOB_H

#include "worker/streams/runner.h"

#include "recurd/store/v1/checkpoint.pb-c.h"

#define STAGE(name) RECURD__STORE__V1__STAGE__STAGE_##name
#define STAGE_TRAINING STAGE(UNSPECIFIED)
/* Elements in one step's outputs; their totals must fit in a checkpoint's note. */
#define MAX_JOB_OUTPUTS 16384
#define MAX_UNSENT_POINTS 64
#define SCORING_INPUTS 3

/* The command that the runner is being given. Points into itself and into the plan. */
struct job_command {
    Recurd__V1__Command command;
    Recurd__V1__VariableNames names;
    Recurd__V1__Batches batches;
    Recurd__V1__Samples samples;
    struct type_message types[MAX_GRAPH_INPUTS];
    Recurd__V1__TensorType *type_pointers[MAX_GRAPH_INPUTS];
};

struct job_history {
    struct training_counters earlier; /* the time that it has spent in earlier workers */
    struct reading reading;
    bool is_point_due;
    bool has_trained_scores; /* the job's first scores are those of the last training pass */
    bool awaits_scores;      /* the last point's are being computed, in the predict buffers */
    size_t point_count;
    struct step_point points[MAX_UNSENT_POINTS];
};

struct job {
    struct task task; /* first, so that its functions can find the job */
    struct worker *worker;
    struct remote_budget budget; /* for the job itself, its plan and its totals */
    uint64_t charged_bytes;
    uint64_t call;
    struct pool pool; /* holds `plan` */
    const Recurd__V1__JobPlan *plan;
    struct held_datasets datasets;
    struct loaded_workspace *loaded; /* NULL until its first turn */
    struct runner runner;

    /* It counts only steps whose outputs have come back, and points at the members below. */
    Recurd__Store__V1__JobPosition position;
    Recurd__Store__V1__Sighting stopping, reducing, keeping;
    double scores[2 * MAX_PASS_SCORES];
    double *totals; /* and after them, the input of the scores' graph */
    size_t output_capacity;

    struct job_history history;
    struct job_command issued;
    uint32_t issued_steps; /* of this pass */
    bool has_reset, is_scoring, is_command_new;

    uint64_t checkpoint; /* the number of the last that the server has stored */
    bool is_saved, wants_save, wants_stop;
    bool is_saving;          /* it does nothing else meanwhile */
    bool is_between_steps;   /* the save is not the one with which it leaves */
    bool is_saving_again;    /* its result */
    bool has_tried_to_save;  /* and has yet to act on the outcome */
    struct error save_error; /* of that attempt */
    double loaded_seconds;
    uint64_t saved_at, reported_at, retry_at; /* monotonic microseconds */
};

/* Enters host memory that lasts as long as the job. */
bool job_charge(struct job *job, uint64_t bytes, struct error *error);
bool job_reserve_totals(struct job *job, size_t outputs, struct error *error);
/* The inputs of the scores' graph, from the totals so far. */
ProtobufCBinaryData job_scoring_inputs(struct job *job, struct shape shapes[SCORING_INPUTS]);
#endif
