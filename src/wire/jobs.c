#include "wire/jobs.h"

#include "engine/runtime/variables.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct snapshot_path checkpoint_path(const struct worker_settings *settings, struct workspace_id id,
                                     uint64_t number)
{
    struct snapshot_path path = {""};
    text_append(path.text, sizeof path.text, "%s/%s.%" PRIu64 SNAPSHOT_SUFFIX,
                settings->checkpoint_directory, id.text, number);
    return path;
}

bool checkpoint_name_parse(const char *name, struct workspace_id *id, uint64_t *number)
{
    const char *dot = strchr(name, '.');
    if (!dot || !workspace_id_parse(id, name, dot))
        return false;
    char *end;
    *number = strtoull(dot + 1, &end, 10);
    return end != dot + 1 &&
           (strcmp(end, SNAPSHOT_SUFFIX) == 0 || strcmp(end, SNAPSHOT_SUFFIX PARTIAL_SUFFIX) == 0);
}

uint64_t pass_batch(const Recurd__V1__Pass *pass)
{
    return (uint64_t)pass->inputs[0]->shape[0];
}

uint32_t pass_steps(const Recurd__V1__Pass *pass, uint64_t first_place)
{
    uint64_t left = pass->samples->count - LESSER(first_place, pass->samples->count);
    return (uint32_t)LESSER(DIVIDE_UP(left, pass_batch(pass)),
                            pass->steps ? pass->steps : UINT32_MAX);
}

size_t job_plan_datasets(const Recurd__V1__JobPlan *plan, char *ids[MAX_JOB_DATASETS])
{
    const Recurd__V1__Pass *passes[] = {plan->training, plan->validation};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(passes) && passes[i]; i++)
        for (size_t column = 0; column < passes[i]->samples->n_columns; column++)
            ids[count++] = passes[i]->samples->columns[column]->dataset_id;
    return count;
}

size_t job_plan_score_names(const Recurd__V1__JobPlan *plan, char *names[2 * MAX_PASS_SCORES])
{
    const Recurd__V1__Pass *passes[] = {plan->training, plan->validation};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(passes) && passes[i]; i++)
        for (size_t score = 0; score < passes[i]->n_score_names; score++)
            names[count++] = passes[i]->score_names[score];
    return count;
}

size_t job_plan_find_score(const Recurd__V1__JobPlan *plan, const char *name)
{
    char *names[2 * MAX_PASS_SCORES];
    size_t count = job_plan_score_names(plan, names);
    for (size_t place = 0; place < count; place++)
        if (strcmp(names[place], name) == 0)
            return place;
    return SIZE_MAX;
}

static bool check_batches(const Recurd__V1__Pass *pass, struct error *error)
{
    if (pass->n_inputs == 0 || pass->n_inputs > MAX_GRAPH_INPUTS || !pass->samples ||
        pass->samples->n_columns != pass->n_inputs)
        return FAIL(error, ERROR_INVALID,
                    "Give 1 to 32 inputs, and samples with a column for each.",
                    "It has %zu inputs and %zu columns", pass->n_inputs,
                    pass->samples ? pass->samples->n_columns : 0);
    for (size_t i = 0; i < pass->n_inputs; i++) {
        const Recurd__V1__TensorType *type = pass->inputs[i];
        if (type->n_shape == 0 || type->n_shape > MAX_RANK || type->shape[0] < 1 ||
            type->shape[0] > INT32_MAX || type->shape[0] != pass->inputs[0]->shape[0])
            return FAIL(error, ERROR_INVALID, "Give each 1 to 6 axes, with the batch size first.",
                        "Input %zu has no valid batch size, or not that of the others", i);
    }
    uint64_t count = pass->samples->count;
    return (count > 0 && count / pass_batch(pass) < INT32_MAX) ||
           FAIL(error, ERROR_INVALID, "Give at least one, in fewer than 2,147,483,647 batches.",
                "It has %" PRIu64 " samples", count);
}

static bool check_pass(const Recurd__V1__Pass *pass, const char *name, struct error *error)
{
    bool ok =
        check_batches(pass, error) &&
        ((pass->n_score_names > 0 && pass->n_score_names <= MAX_PASS_SCORES) ||
         FAIL(error, ERROR_INVALID, "Keep the loss and up to 31 metrics.",
              "It has %zu scores, and may have 1 to %d", pass->n_score_names, MAX_PASS_SCORES));
    for (size_t i = 0; ok && i < pass->n_score_names; i++) {
        const char *score = pass->score_names[i];
        ok = (*score && strlen(score) <= MAX_NAME_BYTES && text_is_printable(score)) ||
             FAIL(error, ERROR_INVALID, "Use 1 to 128 bytes of plain text.",
                  "\"%.140s\" cannot be a score's name", score);
    }
    if (!ok)
        error_prefix(error, "The job's %s", name);
    return ok;
}

static bool check_names_differ(const Recurd__V1__JobPlan *plan, struct error *error)
{
    char *names[2 * MAX_PASS_SCORES];
    size_t count = job_plan_score_names(plan, names);
    for (size_t place = 0; place < count; place++)
        if (job_plan_find_score(plan, names[place]) != place)
            return FAIL(error, ERROR_INVALID, "Give each a name of its own.",
                        "The job has two scores named \"%s\"", names[place]);
    return true;
}

static bool check_monitor(const Recurd__V1__JobPlan *plan, const Recurd__V1__Monitor *monitor,
                          const char *user, struct error *error)
{
    if (!monitor || job_plan_find_score(plan, monitor->score) == SIZE_MAX)
        return FAIL(error, ERROR_INVALID, "Monitor one of its scores, or give it validation data.",
                    "%s monitors \"%.140s\", which the job does not compute", user,
                    monitor ? monitor->score : "");
    return (isfinite(monitor->min_delta) && monitor->min_delta >= 0) ||
           FAIL(error, ERROR_INVALID, "Give 0 or more.", "%s has a min_delta of %g", user,
                monitor->min_delta);
}

static bool check_callbacks(const Recurd__V1__JobPlan *plan, struct error *error)
{
    const Recurd__V1__EarlyStopping *stopping = plan->early_stopping;
    const Recurd__V1__RateReduction *reduction = plan->rate_reduction;
    const Recurd__V1__BestKeeping *keeping = plan->best_keeping;
    if ((stopping && !check_monitor(plan, stopping->monitor, "Early stopping", error)) ||
        (reduction && !check_monitor(plan, reduction->monitor, "Rate reduction", error)) ||
        (keeping && !check_monitor(plan, keeping->monitor, "Keeping the best", error)))
        return false;
    if (reduction && !(*plan->learning_rate_variable && reduction->factor >= 0 &&
                       reduction->factor < 1 && isfinite(reduction->min_rate)))
        return FAIL(error, ERROR_INVALID,
                    "It needs a learning rate that is a variable, and a factor from 0 to below 1.",
                    "The job's rate reduction cannot work");
    if (keeping && keeping->n_others > MAX_VARIABLES)
        return FAIL(error, ERROR_INVALID, "Name at most 4096.",
                    "The job keeps %zu other variables with its best weights", keeping->n_others);
    bool copies = keeping || (stopping && stopping->restore_best_weights);
    return ((!copies || plan->n_weights > 0) && plan->n_weights <= MAX_VARIABLES) ||
           FAIL(error, ERROR_INVALID, "To keep the best weights, name 1 to 4096 variables.",
                "The job names %zu weights", plan->n_weights);
}

bool job_plan_check(const Recurd__V1__JobPlan *plan, struct error *error)
{
    if (!plan || !plan->training)
        return FAIL(error, ERROR_INVALID, "Set plan.training.", "The job has nothing to train");
    if (plan->epochs > MAX_EPOCHS || plan->initial_epoch >= plan->epochs)
        return FAIL(error, ERROR_INVALID,
                    "Give `epochs` a number above `initial_epoch`, and at most 1,000,000.",
                    "The job would run from epoch %u to epoch %u", plan->initial_epoch,
                    plan->epochs);
    return check_pass(plan->training, "training", error) &&
           (!plan->validation || check_pass(plan->validation, "validation", error)) &&
           check_names_differ(plan, error) && check_callbacks(plan, error);
}
