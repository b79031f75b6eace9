#include "cli/commands/job_choice.h"

#include "base/util.h"
#include "cli/commands/job_text.h"
#include "cli/output/show.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define VALUE(name) RECURD__V1__JOB_PARAM__VALUE_##name
#define DIRECTION(name) RECURD__V1__SCORE_DIRECTION__SCORE_DIRECTION_##name

struct sort_value param_value(const Recurd__V1__JobParam *param)
{
    switch (param->value_case) {
    case VALUE(NUMBER):
        return (struct sort_value){.number = param->number};
    case VALUE(WHOLE):
        return (struct sort_value){.number = (double)param->whole};
    case VALUE(TRUTH):
        return (struct sort_value){NAN, .text = param->truth ? "true" : "false"};
    default:
        return (struct sort_value){NAN, .text = param->value_case ? param->text : "none"};
    }
}

struct sort_value sort_value_of(const Recurd__V1__Job *job, const char *key)
{
    for (size_t i = 0; job->scores && i < job->scores->n_scores; i++) {
        const Recurd__V1__JobScore *score = job->scores->scores[i];
        if (strcmp(score->name, key) != 0)
            continue;
        if (score->better == DIRECTION(HIGHER))
            return (struct sort_value){score->most, .is_highest_first = true};
        return (struct sort_value){.number = score->better ? score->least : score->last};
    }
    for (size_t i = 0; job->labels && i < job->labels->n_params; i++)
        if (strcmp(job->labels->params[i]->name, key) == 0)
            return param_value(job->labels->params[i]);
    return (struct sort_value){NAN, .text = strcmp(key, "name") == 0 ? job->name : NULL};
}

/* qsort passes no context. */
static const char *sort_key;
static bool is_highest_first;

/* Numbers come first, then texts, and then the jobs that have neither. */
static int compare_jobs(const void *left, const void *right)
{
    const Recurd__V1__Job *first = *(Recurd__V1__Job *const *)left;
    const Recurd__V1__Job *second = *(Recurd__V1__Job *const *)right;
    struct sort_value a = sort_value_of(first, sort_key), b = sort_value_of(second, sort_key);
    int order = (isnan(a.number) != 0) - (isnan(b.number) != 0);
    if (order == 0)
        order = ((a.number > b.number) - (a.number < b.number)) * (is_highest_first ? -1 : 1);
    if (order == 0)
        order = a.text && b.text ? strcmp(a.text, b.text) : !a.text - !b.text;
    return order ? order
                 : (first->submitted_at > second->submitted_at) -
                       (first->submitted_at < second->submitted_at);
}

static bool sort_jobs(Recurd__V1__ListJobsResponse *list, const char *key)
{
    bool any_has_it = false;
    for (size_t i = 0; i < list->n_jobs; i++) {
        struct sort_value value = sort_value_of(list->jobs[i], key);
        any_has_it |= value.text || !isnan(value.number);
        is_highest_first |= value.is_highest_first;
    }
    if (!any_has_it) {
        show_line(stderr,
                  "No job has a score or a parameter \"%s\". \"recurd jobs NAME\" shows a job's.",
                  key);
        return false;
    }
    sort_key = key;
    qsort((void *)list->jobs, list->n_jobs, sizeof *list->jobs, compare_jobs);
    return true;
}

static bool has_tag(const Recurd__V1__Job *job, const char *tag)
{
    bool found = false;
    for (size_t i = 0; job->labels && i < job->labels->n_tags; i++)
        found |= strcmp(job->labels->tags[i], tag) == 0;
    return found;
}

bool choose_jobs(Recurd__V1__ListJobsResponse *list, const struct arguments *arguments)
{
    char *const *flags = arguments->flags;
    Recurd__V1__JobState state = flags[FLAG_STATE] ? job_state_named(flags[FLAG_STATE]) : 0;
    if (flags[FLAG_STATE] && !state) {
        show_line(stderr,
                  "No job is \"%s\". Give queued, running, paused, finished, failed or cancelled.",
                  flags[FLAG_STATE]);
        return false;
    }
    size_t kept = 0;
    for (size_t i = 0; i < list->n_jobs; i++) {
        Recurd__V1__Job *job = list->jobs[i];
        if ((!flags[FLAG_USER] || strcmp(job->owner, flags[FLAG_USER]) == 0) &&
            (!state || job->state == state) && (!flags[FLAG_TAG] || has_tag(job, flags[FLAG_TAG])))
            list->jobs[kept++] = job;
        else
            recurd_free(job);
    }
    list->n_jobs = kept;
    return !flags[FLAG_SORT] || kept == 0 || sort_jobs(list, flags[FLAG_SORT]);
}
