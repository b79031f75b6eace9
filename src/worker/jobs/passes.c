#include "worker/jobs/passes.h"

#include "worker/decode.h"
#include "worker/jobs/history.h"
#include "worker/jobs/job.h"

#include <string.h>

static bool is_training(const struct job *job)
{
    return job->position.stage == STAGE_TRAINING;
}

static const Recurd__V1__Pass *current_pass(const struct job *job)
{
    return is_training(job) ? job->plan->training : job->plan->validation;
}

static uint64_t place_of_step(const struct job *job, uint32_t step)
{
    return (is_training(job) ? job->position.first_place : 0) +
           step * pass_batch(current_pass(job));
}

static uint64_t rows_of_step(const struct job *job, uint32_t step)
{
    const Recurd__V1__Pass *pass = current_pass(job);
    return LESSER(pass_batch(pass), pass->samples->count - place_of_step(job, step));
}

static Recurd__V1__Batches *issue_batch(struct job_command *issued, uint32_t graph_id, bool trains)
{
    recurd__v1__command__init(&issued->command);
    recurd__v1__batches__init(&issued->batches);
    issued->command.action_case = trains ? ACTION(TRAIN) : ACTION(EVALUATE);
    issued->command.train = &issued->batches;
    issued->batches.graph_id = graph_id;
    issued->batches.steps = 1;
    issued->batches.inputs = issued->type_pointers;
    return &issued->batches;
}

/* From `step`, those with as many rows, up to the end of a point or of the pass. */
static uint32_t count_steps(const struct job *job, uint32_t step, uint64_t steps_before)
{
    const Recurd__V1__Pass *pass = current_pass(job);
    uint64_t whole_batches = (pass->samples->count - place_of_step(job, step)) / pass_batch(pass);
    uint64_t count =
        LESSER(GREATER(whole_batches, 1), pass_steps(pass, place_of_step(job, 0)) - step);
    return (uint32_t)(is_training(job) ? LESSER(count, history_steps_to_point(steps_before))
                                       : count);
}

static void issue_steps(struct job *job, uint32_t step)
{
    const Recurd__V1__Pass *pass = current_pass(job);
    struct job_command *issued = &job->issued;
    Recurd__V1__Batches *batches = issue_batch(issued, pass->graph_id, is_training(job));
    batches->n_inputs = pass->n_inputs;
    for (size_t i = 0; i < pass->n_inputs; i++) {
        struct type_message *input = &issued->types[i];
        input->type = *pass->inputs[i];
        memcpy(input->dims, input->type.shape, input->type.n_shape * sizeof *input->dims);
        input->dims[0] = (int64_t)rows_of_step(job, step);
        input->type.shape = input->dims;
        batches->inputs[i] = &input->type;
    }
    batches->samples = &issued->samples;
    issued->samples = *pass->samples;
    issued->samples.first = place_of_step(job, step);
    if (issued->samples.shuffle_seed != 0)
        issued->samples.shuffle_seed +=
            is_training(job) ? job->position.round : job->position.epoch;
    uint64_t steps_before = job->position.step + (step - job->position.stage_step);
    batches->steps = count_steps(job, step, steps_before);
    job->issued_steps += batches->steps;
    /* The last step of any epoch may turn out to be the job's last. */
    job->runner.wants_gradient_stats = history_ends_point(steps_before + batches->steps) ||
                                       job->issued_steps == pass_steps(pass, place_of_step(job, 0));
    job->is_command_new = true;
}

static void issue_reset(struct job *job)
{
    const Recurd__V1__Pass *pass = current_pass(job);
    struct job_command *issued = &job->issued;
    recurd__v1__command__init(&issued->command);
    recurd__v1__variable_names__init(&issued->names);
    issued->names.n_names = pass->n_reset_variables;
    issued->names.names = pass->reset_variables;
    issued->command.action_case = ACTION(RESET_VARIABLES);
    issued->command.reset_variables = &issued->names;
    job->has_reset = true;
}

/* A graph of scores may read variables, so no step may follow a point's last until it has run. */
static bool is_waiting_for_point(const struct job *job)
{
    uint64_t in_flight = job->issued_steps - job->position.stage_step;
    return is_training(job) && job->plan->training->scores_graph_id && in_flight > 0 &&
           history_ends_point(job->position.step + in_flight);
}

bool pass_issue_next(struct job *job)
{
    if (job->position.stage >= STAGE(CONCLUDING) || job->is_scoring || is_waiting_for_point(job))
        return false;
    const Recurd__V1__Pass *pass = current_pass(job);
    if (job->issued_steps >= pass_steps(pass, place_of_step(job, 0)))
        return false;
    if (job->issued_steps == 0 && !job->has_reset && pass->n_reset_variables > 0)
        issue_reset(job);
    else
        issue_steps(job, job->issued_steps);
    return true;
}

void pass_take_back_steps(struct job *job)
{
    struct command *command = &job->runner.command;
    if (!command->reads_samples)
        return;
    job->issued_steps -= command->steps_left;
    command->steps -= command->steps_left;
    command->steps_left = 0;
}

bool pass_check_command(struct job *job, struct error *error)
{
    const struct program *program = job->runner.plan->program;
    Recurd__Store__V1__JobPosition *position = &job->position;
    size_t count = program_output_bytes(program, EXTENT_WHOLE) / sizeof(float);
    size_t scores = current_pass(job)->n_score_names;
    for (uint32_t i = 0; i < program->output_count; i++)
        if (program->outputs[i]->shape.dtype != DTYPE_FLOAT32)
            return FAIL(error, ERROR_INVALID, "Cast it to float32.",
                        "Output %u of one of the job's graphs is int32", i);
    if (job->is_scoring)
        return count == scores ||
               FAIL(error, ERROR_INVALID, "Give it one element for each name.",
                    "The scores' graph gives %zu numbers for %zu names", count, scores);
    if (count < (current_pass(job)->scores_graph_id ? 1 : scores) ||
        (position->n_totals > 0 && position->n_totals != 2 * count))
        return FAIL(error, ERROR_INVALID,
                    "Return the loss and what the scores need, whatever the size of the batch.",
                    "A step of the job returns %zu numbers, which cannot be added up", count);
    if (position->n_totals > 0)
        return true;
    if (!job_reserve_totals(job, count, error))
        return false;
    position->n_totals = 2 * count;
    memset(job->totals, 0, position->n_totals * sizeof *job->totals);
    return true;
}

static bool job_validates(const struct job *job)
{
    const Recurd__V1__JobPlan *plan = job->plan;
    uint32_t epoch = job->position.epoch + 1;
    bool is_due = plan->n_validation_epochs == 0 && epoch % GREATER(plan->validation_every, 1) == 0;
    for (size_t i = 0; i < plan->n_validation_epochs; i++)
        is_due |= plan->validation_epochs[i] == epoch;
    return is_due && plan->validation;
}

static void end_pass(struct job *job)
{
    Recurd__Store__V1__JobPosition *position = &job->position;
    position->n_scores += current_pass(job)->n_score_names;
    if (is_training(job)) {
        job->history.has_trained_scores = true;
        position->trained_steps = position->stage_step;
        position->first_place = place_of_step(job, position->stage_step);
        if (position->first_place >= job->plan->training->samples->count) {
            position->first_place = 0;
            position->round++;
        }
    }
    position->stage =
        is_training(job) && job_validates(job) ? STAGE(VALIDATING) : STAGE(CONCLUDING);
    position->stage_step = job->issued_steps = 0;
    position->n_totals = position->rows = 0;
    job->has_reset = job->is_scoring = job->is_saved = false;
}

void pass_take_outputs(void *owner, const struct step_buffers *buffers)
{
    const float *outputs = (const float *)buffers->outputs;
    struct job *job = owner;
    Recurd__Store__V1__JobPosition *position = &job->position;
    if (job->is_scoring) {
        for (size_t i = 0; i < current_pass(job)->n_score_names; i++)
            job->scores[position->n_scores + i] = outputs[i];
        end_pass(job);
        return;
    }
    size_t count = position->n_totals / 2;
    uint64_t rows = rows_of_step(job, position->stage_step++);
    for (size_t i = 0; i < count; i++) {
        job->totals[i] += outputs[i];
        job->totals[count + i] += (double)outputs[i] * (double)rows;
    }
    position->rows += rows;
    job->is_saved = false;
    if (is_training(job)) {
        position->step++;
        position->loss = job->totals[count] / (double)position->rows;
        history_take_step(job, buffers, rows);
    }
}

static void issue_scores(struct job *job)
{
    struct job_command *issued = &job->issued;
    Recurd__V1__Batches *batches = issue_batch(issued, current_pass(job)->scores_graph_id, false);
    struct shape shapes[SCORING_INPUTS];
    issued->command.data = job_scoring_inputs(job, shapes);
    for (; batches->n_inputs < COUNT_OF(shapes); batches->n_inputs++)
        batches->inputs[batches->n_inputs] =
            encode_shape(&issued->types[batches->n_inputs], shapes[batches->n_inputs]);
    job->is_scoring = job->is_command_new = true;
}

bool pass_score(struct job *job, struct error *error)
{
    const Recurd__V1__Pass *pass = current_pass(job);
    size_t count = job->position.n_totals / 2;
    if (count == 0 || (!pass->scores_graph_id && count < pass->n_score_names))
        return FAIL(error, ERROR_DATA_LOSS, "Delete the job, and submit it again.",
                    "The job's checkpoint does not match its plan");
    if (pass->scores_graph_id) {
        issue_scores(job);
        return true;
    }
    for (size_t i = 0; i < pass->n_score_names; i++)
        job->scores[job->position.n_scores + i] =
            job->totals[count + i] / (double)job->position.rows;
    end_pass(job);
    return true;
}
