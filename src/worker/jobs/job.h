/* What the parts of a job share. */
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
    struct training_counters earlier; /* the time of its stays with other workers */
    struct reading reading;
    bool is_point_due;
    bool has_trained_scores; /* the job's first scores are those of the last training pass */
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

/* jobs.c. Enters host memory that lasts as long as the job. */
bool job_charge(struct job *job, uint64_t bytes, struct error *error);
/* Fills in the progress. False, with the server's answer, if it could not store the news. */
bool job_send_event(struct job *job, struct job_event *event, struct error *error);

/* checkpoints.c. Loading makes the job's resident. */
bool job_load(struct job *job, struct error *error);
/* Nothing may be in flight. Once `is_saving` is false again, the checkpoint has been written and
 * stored, unless there is a `save_error`. */
void job_begin_save(struct job *job);

/* passes.c */
bool pass_reserve_totals(struct job *job, size_t outputs, struct error *error);
/* Sets the order to the pass's next command. False if that needs the outputs of those in flight. */
bool pass_issue_next(struct job *job);
/* Once the runner has planned a new order, and before it runs it. */
bool pass_check_command(struct job *job, struct error *error);
void pass_take_outputs(void *job, const struct step_buffers *buffers);
/* The inputs of the scores' graph, from the totals so far. */
ProtobufCBinaryData pass_scoring_inputs(struct job *job, struct shape shapes[SCORING_INPUTS]);
/* After its last step's outputs: orders the scores' graph, or takes the scores without one. */
bool pass_score(struct job *job, struct error *error);

/* history.c */
bool history_ends_point(uint64_t step);
void history_load(struct job *job, const Recurd__Store__V1__JobPosition *stored);
/* Since the job was submitted. */
struct training_counters history_counters(struct job *job);
/* After the position has counted a step of training. */
void history_take_step(struct job *job, const struct step_buffers *buffers, uint64_t rows);
/* Ends the point that is open, if it has any step. */
void history_end_point(struct job *job);
void history_send(struct job *job);

/* steering.c: the plan's early stopping, rate reduction and keeping of the best. */
bool callbacks_prepare(struct job *job, struct error *error);
bool callbacks_read_rate(struct job *job, double *rate, struct error *error);
/* Acts on the epoch's scores, and moves on to the next epoch or to the end. */
bool callbacks_end_epoch(struct job *job, struct error *error);

#endif
