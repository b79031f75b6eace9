#include "cli/top/sample.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int compare_users(const void *left, const void *right)
{
    return strcmp((*(Recurd__V1__Usage *const *)left)->user,
                  (*(Recurd__V1__Usage *const *)right)->user);
}

static int compare_jobs(const void *left, const void *right)
{
    const Recurd__V1__Job *a = *(Recurd__V1__Job *const *)left,
                          *b = *(Recurd__V1__Job *const *)right;
    int by_owner = strcmp(a->owner, b->owner);
    return by_owner ? by_owner : strcmp(a->name, b->name);
}

static void free_sample(struct sample *sample)
{
    recurd_free(sample->status);
    recurd_free(sample->usage);
    recurd_free(sample->jobs);
    recurd_free(sample->metrics);
    *sample = (struct sample){0};
}

static bool ask_for_sample(struct sample *sample, struct invocation *invocation)
{
    Recurd__V1__GetStatusRequest status = RECURD__V1__GET_STATUS_REQUEST__INIT;
    Recurd__V1__GetUsageRequest usage = RECURD__V1__GET_USAGE_REQUEST__INIT;
    Recurd__V1__ListJobsRequest jobs = RECURD__V1__LIST_JOBS_REQUEST__INIT;
    Recurd__V1__GetMetricsRequest metrics = RECURD__V1__GET_METRICS_REQUEST__INIT;
    usage.days = 1;
    metrics.all_users = jobs.all_users = jobs.unfinished_only = true;
    sample->status = call_daemon(invocation, &status.base);
    sample->seconds = (double)monotonic_microseconds() / 1e6;
    sample->usage =
        sample->status ? call_for_all_pages(invocation, &usage.base, &usage.page) : NULL;
    sample->jobs = sample->usage ? call_for_all_pages(invocation, &jobs.base, &jobs.page) : NULL;
    sample->metrics =
        sample->jobs ? call_for_all_pages(invocation, &metrics.base, &metrics.page) : NULL;
    return sample->metrics != NULL;
}

bool samples_take(struct samples *samples, struct invocation *invocation)
{
    struct sample fresh = {0};
    if (!ask_for_sample(&fresh, invocation)) {
        free_sample(&fresh);
        return false;
    }
    if (fresh.usage->n_users > 0)
        qsort((void *)fresh.usage->users, fresh.usage->n_users, sizeof(void *), compare_users);
    if (fresh.jobs->n_jobs > 0)
        qsort((void *)fresh.jobs->jobs, fresh.jobs->n_jobs, sizeof(void *), compare_jobs);
    free_sample(&samples->earlier);
    /* A new daemon counts from 0. */
    if (samples->latest.status && samples->latest.status->pid != fresh.status->pid)
        free_sample(&samples->latest);
    *samples = (struct samples){samples->latest, fresh};
    return true;
}

void samples_free(struct samples *samples)
{
    free_sample(&samples->earlier);
    free_sample(&samples->latest);
}

/* A count falls at midnight, or when a job goes back to its checkpoint. */
static double rate(const struct samples *samples, double before, double now)
{
    return now < before ? NAN
                        : (now - before) / (samples->latest.seconds - samples->earlier.seconds);
}

double samples_utilisation(const struct samples *samples, size_t device)
{
    const Recurd__V1__GetStatusResponse *before = samples->earlier.status;
    if (!before || device >= before->n_devices)
        return NAN;
    double busy = rate(samples, before->devices[device]->busy_seconds,
                       samples->latest.status->devices[device]->busy_seconds);
    /* The time of a step is entered whole, when it ends. */
    return busy > 1 ? 1 : busy;
}

double samples_share(const struct samples *samples, const Recurd__V1__Usage *user)
{
    const Recurd__V1__GetUsageResponse *usage = samples->earlier.usage;
    if (!usage || usage->n_users == 0)
        return NAN;
    Recurd__V1__Usage **before = (Recurd__V1__Usage **)bsearch(
        (const void *)&user, (void *)usage->users, usage->n_users, sizeof(void *), compare_users);
    double share = before ? rate(samples, (*before)->device_seconds, user->device_seconds) : NAN;
    double most = (double)samples->latest.status->n_devices;
    return share > most ? most : share;
}

double samples_steps_per_second(const struct samples *samples, const Recurd__V1__Job *job)
{
    const Recurd__V1__ListJobsResponse *list = samples->earlier.jobs;
    if (!list || list->n_jobs == 0)
        return NAN;
    Recurd__V1__Job **before = (Recurd__V1__Job **)bsearch(
        (const void *)&job, (void *)list->jobs, list->n_jobs, sizeof(void *), compare_jobs);
    if (!before || (*before)->submitted_at != job->submitted_at)
        return NAN;
    return rate(samples, (double)(*before)->step, (double)job->step);
}
