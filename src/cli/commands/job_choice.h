/* Which jobs `recurd jobs` lists, and in what order. */
#ifndef RECURD_CLI_COMMANDS_JOB_CHOICE_H
#define RECURD_CLI_COMMANDS_JOB_CHOICE_H

#include "cli/invocation.h"

/* Frees the jobs that --user, --state and --tag leave out, and sorts the rest by --sort. False,
 * with a complaint printed, if the state or the key is unknown. */
bool choose_jobs(Recurd__V1__ListJobsResponse *list, const struct arguments *arguments);

/* What a job has under that name: its score's best value, or else the last, or its parameter. */
struct sort_value {
    double number; /* NaN if it is no number */
    const char *text;
    bool is_highest_first;
};

struct sort_value sort_value_of(const Recurd__V1__Job *job, const char *key);
struct sort_value param_value(const Recurd__V1__JobParam *param);

#endif
