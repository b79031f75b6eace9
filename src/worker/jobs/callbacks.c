#include "worker/jobs/callbacks.h"

#include <math.h>
#include <stdlib.h>

/* The copy of names[i] is the variable PREFIX/i. */
struct copies {
    const char *prefix;
    char **names;
    size_t count;
};

static struct copies best_weights(const struct job *job)
{
    return (struct copies){"best", job->plan->weights, job->plan->n_weights};
}

static struct copies best_others(const struct job *job)
{
    const Recurd__V1__BestKeeping *rule = job->plan->best_keeping;
    return (struct copies){"best-other", rule->others, rule->n_others};
}

static struct copies stopping_weights(const struct job *job)
{
    return (struct copies){"stopping", job->plan->weights, job->plan->n_weights};
}

struct copy_name {
    char text[32];
};

static struct copy_name copy_name(const char *prefix, size_t index)
{
    struct copy_name name = {""};
    text_append(name.text, sizeof name.text, "%s/%zu", prefix, index);
    return name;
}

static const struct variable *find(struct job *job, const char *name, struct error *error)
{
    return variables_find(&job->loaded->workspace->variables, name, error);
}

static bool declare_copies(struct job *job, struct copies copies, struct error *error)
{
    size_t count = copies.count, missing = 0;
    if (count == 0)
        return true;
    struct input_spec *specs = calloc(count, sizeof *specs);
    struct copy_name *names = calloc(count, sizeof *names);
    bool ok = (specs && names) || FAIL_OUT_OF_MEMORY(error);
    for (size_t i = 0; ok && i < count; i++) {
        names[i] = copy_name(copies.prefix, i);
        const struct variable *copy = find(job, names[i].text, error);
        const struct variable *weight = find(job, copies.names[i], error);
        ok = weight && (!copy || shape_bytes(copy->shape) == shape_bytes(weight->shape) ||
                        FAIL(error, ERROR_INVALID, "Give that variable another name.",
                             "The job needs the name \"%s\" for a copy of \"%s\"", names[i].text,
                             weight->name));
        if (ok && !copy)
            specs[missing++] = (struct input_spec){.name = names[i].text, .shape = weight->shape};
    }
    ok = ok && (missing == 0 ||
                variables_declare(&job->loaded->workspace->variables, specs, missing, error));
    free(specs);
    free(names);
    return ok;
}

/* No call is being answered, so the buffer for responses is free. */
static bool copy_variable(struct job *job, const struct variable *to, const struct variable *from,
                          struct error *error)
{
    struct workspace *workspace = job->loaded->workspace;
    size_t total = shape_bytes(from->shape);
    for (size_t done = 0; done < total; done += MAX_MESSAGE_BYTES) {
        size_t bytes = LESSER(MAX_MESSAGE_BYTES, total - done);
        if (!workspace_read(workspace, from, done, job->worker->response, bytes, error) ||
            !workspace_write(workspace, to, done, job->worker->response, bytes, error))
            return false;
    }
    return true;
}

static bool copy_weights(struct job *job, struct copies copies, bool restores, struct error *error)
{
    for (size_t i = 0; i < copies.count; i++) {
        const struct variable *weight = find(job, copies.names[i], error);
        const struct variable *copy = find(job, copy_name(copies.prefix, i).text, error);
        if (!weight || !copy ||
            !copy_variable(job, restores ? weight : copy, restores ? copy : weight, error))
            return false;
    }
    return true;
}

static bool restores_best(const struct job *job)
{
    return job->plan->early_stopping && job->plan->early_stopping->restore_best_weights;
}

static const struct variable *find_rate(struct job *job, struct error *error)
{
    const struct variable *rate = find(job, job->plan->learning_rate_variable, error);
    if (!rate || (rate->shape.dtype == DTYPE_FLOAT32 && shape_bytes(rate->shape) == sizeof(float)))
        return rate;
    error_set(error, ERROR_INVALID, "Name a float32 variable of one element.",
              "\"%s\" cannot be the job's learning rate", rate->name);
    return NULL;
}

bool callbacks_prepare(struct job *job, struct error *error)
{
    return (!*job->plan->learning_rate_variable || find_rate(job, error)) &&
           (!job->plan->best_keeping || (declare_copies(job, best_weights(job), error) &&
                                         declare_copies(job, best_others(job), error))) &&
           (!restores_best(job) || declare_copies(job, stopping_weights(job), error));
}

bool callbacks_read_rate(struct job *job, double *rate, struct error *error)
{
    float stored = NAN;
    const struct variable *variable = NULL;
    bool ok = !*job->plan->learning_rate_variable ||
              ((variable = find_rate(job, error)) &&
               workspace_read(job->loaded->workspace, variable, 0, &stored, sizeof stored, error));
    *rate = stored;
    return ok;
}

/* NULL if this epoch does not have it. */
static const double *monitored(const struct job *job, const Recurd__V1__Monitor *monitor)
{
    size_t place = job_plan_find_score(job->plan, monitor->score);
    return place < job->position.n_scores ? &job->scores[place] : NULL;
}

/* Any number improves on no reference. */
static bool improves(const Recurd__V1__Monitor *monitor, double score, const double *reference)
{
    if (!reference || isnan(score))
        return !isnan(score);
    return monitor->rises ? score - monitor->min_delta > *reference
                          : score + monitor->min_delta < *reference;
}

static const double *value_of(const Recurd__V1__Threshold *threshold)
{
    return threshold ? &threshold->value : NULL;
}

/* Notes the score if it is the best. `first` is what the first must beat. */
static bool is_new_best(const struct job *job, Recurd__Store__V1__Sighting *state,
                        const Recurd__V1__Monitor *monitor, const double *first)
{
    double score = *monitored(job, monitor);
    if (!improves(monitor, score, state->best_epoch ? &state->best : first))
        return false;
    state->best = score;
    state->best_epoch = job->position.epoch + 1;
    return true;
}

static bool keep_best(struct job *job, struct error *error)
{
    const Recurd__V1__BestKeeping *rule = job->plan->best_keeping;
    return !rule || !monitored(job, rule->monitor) ||
           !is_new_best(job, &job->keeping, rule->monitor, value_of(rule->threshold)) ||
           (copy_weights(job, best_weights(job), false, error) &&
            copy_weights(job, best_others(job), false, error));
}

static bool reduce_rate(struct job *job, struct error *error)
{
    const Recurd__V1__RateReduction *rule = job->plan->rate_reduction;
    Recurd__Store__V1__Sighting *seen = &job->reducing;
    if (!rule || !monitored(job, rule->monitor))
        return true;
    if (seen->cooldown > 0) {
        seen->cooldown--;
        seen->wait = 0;
    }
    if (is_new_best(job, seen, rule->monitor, NULL)) {
        seen->wait = 0;
        return true;
    }
    if (seen->cooldown > 0 || ++seen->wait < rule->patience)
        return true;
    double rate;
    if (!callbacks_read_rate(job, &rate, error))
        return false;
    if (!(rate > (float)rule->min_rate))
        return true;
    float reduced = (float)fmax(rate * rule->factor, rule->min_rate);
    seen->cooldown = rule->cooldown;
    seen->wait = 0;
    return workspace_write(job->loaded->workspace, find_rate(job, error), 0, &reduced,
                           sizeof reduced, error);
}

static bool stop_early(struct job *job, bool *stops, struct error *error)
{
    const Recurd__V1__EarlyStopping *rule = job->plan->early_stopping;
    Recurd__Store__V1__Sighting *seen = &job->stopping;
    uint32_t epoch = job->position.epoch;
    if (!rule || !monitored(job, rule->monitor) || epoch < rule->start_from_epoch)
        return true;
    bool is_best = is_new_best(job, seen, rule->monitor, NULL);
    bool beats_baseline = is_best && improves(rule->monitor, seen->best, value_of(rule->baseline));
    seen->wait = beats_baseline ? 0 : seen->wait + 1;
    *stops = !is_best && seen->wait >= rule->patience && epoch > 0;
    return !is_best || !restores_best(job) ||
           copy_weights(job, stopping_weights(job), false, error);
}

bool callbacks_end_epoch(struct job *job, struct error *error)
{
    Recurd__Store__V1__JobPosition *position = &job->position;
    bool stops = false;
    if (!keep_best(job, error) || !reduce_rate(job, error) || !stop_early(job, &stops, error))
        return false;
    position->epoch++;
    position->n_scores = position->trained_steps = 0;
    position->earlier_seconds = position->device_seconds;
    stops |= position->epoch == job->plan->epochs;
    position->stage = stops ? STAGE(DONE) : STAGE_TRAINING;
    job->is_saved = false;
    return !stops || !restores_best(job) || job->stopping.best_epoch == 0 ||
           copy_weights(job, stopping_weights(job), true, error);
}
