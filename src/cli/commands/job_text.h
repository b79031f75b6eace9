/* How the subcommands name a job, and describe one. */
#ifndef RECURD_CLI_COMMANDS_JOB_TEXT_H
#define RECURD_CLI_COMMANDS_JOB_TEXT_H

#include "base/text.h"
#include "cli/arguments.h"

#include <recurd/client.h>

#define JOB_STATE(name) RECURD__V1__JOB_STATE__JOB_STATE_##name

/* The operand, of --user or else of the caller. It points into the arguments. */
Recurd__V1__JobName job_named_by(const struct arguments *arguments);

/* "running", "queued #2". */
struct short_text job_state(const Recurd__V1__Job *job);
/* "3/10": the epoch in progress, counted from 1, or else the last that was run. */
struct short_text job_epoch(const Recurd__V1__Job *job);
/* "37%", of all its epochs. */
struct short_text job_progress(const Recurd__V1__Job *job);
/* Its reason, or else its warning. */
const char *job_note(const Recurd__V1__Job *job);
/* JOB_STATE(UNSPECIFIED) if there is none. */
Recurd__V1__JobState job_state_named(const char *name);

#endif
