#include "worker/jobs/history.h"

#include "engine/runtime/halt_codes.h"
#include "worker/jobs/job.h"
#include "worker/scheduling/admission.h"
#include "worker/server_channel.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/streams/training_stats.h"

#include <math.h>
#include <string.h>

/* Each of the first steps is a point. From there on, whenever the count of steps has doubled, so
 * does the number that make a point. */
#define UNTHINNED_STEPS 1024

uint64_t history_steps_to_point(uint64_t steps_before)
{
    uint64_t stride = 1;
    while (stride <= steps_before / UNTHINNED_STEPS)
        stride *= 2;
    return stride - steps_before % stride;
}

bool history_ends_point(uint64_t step)
{
    return history_steps_to_point(step - 1) == 1;
}

void history_load(struct job *job, const Recurd__Store__V1__JobPosition *stored)
{
    const Recurd__V1__TimeSpent *spent = stored->spent;
    const Recurd__V1__Reading *reading = stored->reading;
    job->history.earlier = (struct training_counters){0};
    job->history.reading = reading_of_nothing();
    if (spent)
        job->history.earlier = (struct training_counters){
            .seconds = {spent->computing_seconds, spent->waiting_for_data_seconds,
                        spent->waiting_for_device_seconds}};
    if (reading)
        job->history.reading = (struct reading){reading->step, reading->loss,
                                                reading->learning_rate, reading->gradient_norm};
}

struct training_counters history_counters(struct job *job)
{
    struct training_counters total = job->history.earlier;
    if (job->task.runner) {
        stats_collect(&job->runner);
        training_counters_add(&total, 1, &job->loaded->stats.total);
    }
    total.steps = (double)job->position.step;
    total.samples = (double)job->position.samples;
    return total;
}

void history_take_step(struct job *job, const struct step_buffers *buffers, uint64_t rows)
{
    Recurd__Store__V1__JobPosition *position = &job->position;
    position->samples += rows;
    position->point_steps++;
    position->point_rows += rows;
    position->point_loss += (double)*(const float *)buffers->outputs * (double)rows;
    if (buffers->wants_gradient_stats)
        job->history.reading = reading_from_buffers(buffers, position->step);
    job->history.is_point_due = history_ends_point(position->step);
}

/* As a Predict does, between two steps. A graph that writes variables runs only once a pass. */
static bool queue_scores_graph(struct job *job, struct plan *plan, ProtobufCBinaryData inputs)
{
    struct workspace *workspace = job->loaded->workspace;
    struct step_buffers *buffers = &job->loaded->predict_buffers;
    struct error ignored;
    if (plan->program->updates || program_can_halt(plan->program) ||
        program_output_bytes(plan->program, EXTENT_WHOLE) !=
            job->plan->training->n_score_names * sizeof(float))
        return false;
    runner_wait_for_steps(&job->runner);
    if (job->runner.failure.code != ERROR_NONE ||
        !admit_steps(job->loaded, plan, &(struct step_memory){STEP_OF_CALL, 1, {buffers}, NULL},
                     &ignored))
        return false;
    step_buffers_fill(buffers, plan->program, 0, inputs.data, inputs.len);
    return workspace_submit(workspace, plan, buffers, &ignored);
}

/* A lack of memory may have taken the buffers meanwhile. */
static void collect_scores(struct job *job)
{
    struct job_history *history = &job->history;
    if (!history->awaits_scores)
        return;
    history->awaits_scores = false;
    struct step_buffers *buffers = &job->loaded->predict_buffers;
    struct error ignored;
    if (!buffers->memory || !step_buffers_wait(buffers, &ignored))
        return;
    struct step_point *point = &history->points[history->point_count - 1];
    point->score_count = (uint32_t)job->plan->training->n_score_names;
    for (size_t i = 0; i < point->score_count; i++)
        point->scores[i] = ((const float *)buffers->outputs)[i];
}

/* Those of the epoch so far. If they cannot be had, the point goes without: the end of the pass
 * says what is wrong. Where streams overlap, waiting for them now would leave the others unfed. */
static void score_so_far(struct job *job, struct step_point *point)
{
    const Recurd__V1__Pass *pass = job->plan->training;
    size_t count = job->position.n_totals / 2;
    if (!pass->scores_graph_id) {
        for (size_t i = 0; i < LESSER(pass->n_score_names, count); i++)
            point->scores[i] = job->totals[count + i] / (double)job->position.rows;
        point->score_count = count >= pass->n_score_names ? (uint32_t)pass->n_score_names : 0;
        return;
    }
    struct shape shapes[SCORING_INPUTS];
    ProtobufCBinaryData inputs = job_scoring_inputs(job, shapes);
    struct step_request request = {pass->scores_graph_id, shapes, SCORING_INPUTS,
                                   .measure_ceiling = measure_ceiling};
    struct error ignored;
    struct plan *plan = workspace_take_plan_for(job->loaded->workspace, request, &ignored);
    job->history.awaits_scores = plan && queue_scores_graph(job, plan, inputs);
    if (!uses_speedup(job->worker->backend, FEATURE_STREAMS))
        collect_scores(job);
    workspace_return_plan(job->loaded->workspace, plan);
}

void history_end_point(struct job *job)
{
    Recurd__Store__V1__JobPosition *position = &job->position;
    struct job_history *history = &job->history;
    history->is_point_due = false;
    if (position->point_steps == 0)
        return;
    collect_scores(job);
    bool is_in_pass = position->stage == STAGE_TRAINING && position->stage_step > 0;
    bool epoch_has_ended =
        position->stage == STAGE(DONE) || (position->stage == STAGE_TRAINING && !is_in_pass);
    struct step_point *point = &history->points[history->point_count++];
    *point = (struct step_point){.steps = position->point_steps,
                                 .epoch = position->epoch - epoch_has_ended,
                                 .reading = history->reading.step == position->step
                                                ? history->reading
                                                : reading_of_nothing(),
                                 .total = history_counters(job),
                                 .time = wall_clock_seconds()};
    point->reading.step = position->step;
    point->reading.loss = position->point_loss / (double)position->point_rows;
    memcpy(point->scores, job->scores, sizeof point->scores);
    if (is_in_pass)
        score_so_far(job, point);
    else if (history->has_trained_scores)
        point->score_count = (uint32_t)job->plan->training->n_score_names;
    position->point_steps = position->point_rows = 0;
    position->point_loss = 0;
    job->is_saved = false;
    struct error ignored;
    if (history_is_full(job))
        history_send(job, &ignored);
}

bool history_is_full(const struct job *job)
{
    /* Each step in flight may still end a point, and so may the job's stopping. */
    return job->history.point_count >= MAX_UNSENT_POINTS - MAX_STEPS_IN_FLIGHT - 2;
}

bool history_send(struct job *job, struct error *error)
{
    struct job_history *history = &job->history;
    collect_scores(job);
    struct packet packet = {PACKET_JOB_POINTS,
                            (uint32_t)(history->point_count * sizeof *history->points),
                            .workspace = job->budget.id};
    if (history->point_count > 0 && !ask_server(packet, history->points, error))
        return false;
    history->point_count = 0;
    return true;
}
