/* ListJobs and ControlJob. */
#include "server/rpc/jobs.h"

#include "base/log.h"

#define ACTION(name) RECURD__V1__JOB_ACTION__JOB_ACTION_##name

struct control {
    int64_t number;
    bool deletes;
};

bool job_find_named(struct call *call, const Recurd__V1__JobName *name, struct job_record *record,
                    struct error *error)
{
    if (!name)
        return FAIL(error, ERROR_INVALID, "Set job.name.", "The call names no job");
    const struct user *owner =
        caller_choose_user(&call->caller, &call->server->users, name->owner, error);
    if (!owner || !record_find(&call->server->records, owner, name->name, record, error))
        return false;
    const struct job *live = queue_find(&call->server->jobs, record->number);
    if (live)
        *record = live->record;
    return true;
}

/* Packed messages join into one, so a page is packed a job at a time. */
static bool list_jobs(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__ListJobsRequest *request = message;
    struct server *server = call->server;
    struct query query = database_query(
        &server->database,
        RECORDS_WHERE
        "number >= ? AND (? OR user = ?) AND (NOT ? OR state IN (?, ?)) ORDER BY number",
        SQL_VALUES(SQL_INTEGER(request->page),
                   SQL_INTEGER(request->all_users && call->caller.is_admin),
                   SQL_INTEGER(call->caller.user->number), SQL_INTEGER(request->unfinished_only),
                   SQL_INTEGER(JOB(QUEUED)), SQL_INTEGER(JOB(PAUSED))));
    Recurd__V1__ListJobsResponse part = RECURD__V1__LIST_JOBS_RESPONSE__INIT;
    size_t bytes = 0;
    for (struct job_record record;
         !part.next_page && record_next(&server->records, &query, &record);) {
        struct job_message described;
        Recurd__V1__Job *job = job_describe(&described, &server->jobs, &record);
        part.n_jobs = bytes < JOB_PAGE_BYTES;
        part.jobs = &job;
        part.next_page = part.n_jobs ? 0 : (uint64_t)record.number;
        bytes += recurd__v1__list_jobs_response__pack(&part, call->calls->message + bytes);
    }
    if (!query_end(&query, error))
        return false;
    call_send(call, call->calls->message, bytes);
    call_finish(call, NULL);
    return true;
}

static bool conclude_control(struct call *call, struct error *error)
{
    struct control *control = call->state;
    struct server *server = call->server;
    const struct job *live = queue_find(&server->jobs, control->number);
    struct job_record record;
    if (live && live->request.lease && live->record.state != JOB(QUEUED))
        return true;
    if (live && control->deletes)
        return FAIL(error, ERROR_ABORTED, "Try again.", "The job did not leave the queue: %.400s",
                    *live->problem ? live->problem : "it was resumed");
    if (!record_read(&server->records, control->number, &record, error) ||
        (control->deletes && !job_delete(&server->jobs, &record, error)))
        return false;
    struct job_message described;
    Recurd__V1__ControlJobResponse response = RECURD__V1__CONTROL_JOB_RESPONSE__INIT;
    response.job = job_describe(&described, &server->jobs, &record);
    call_respond_when_durable(call, &response);
    return true;
}

/* The state that the action leads to, which is the same one if there is nothing to do. */
static bool choose_state(const struct job_record *record, Recurd__V1__JobAction action,
                         Recurd__V1__JobState *state, struct error *error)
{
    bool is_final = record->state == JOB(FINISHED) || record->state == JOB(CANCELLED);
    *state = record->state;
    if ((action == ACTION(CANCEL) && !is_final) ||
        (action == ACTION(DELETE) && record->state == JOB(QUEUED)))
        *state = JOB(CANCELLED);
    else if (action == ACTION(RESUME) && !is_final)
        *state = JOB(QUEUED);
    else if (action == ACTION(PAUSE) && !job_is_over(record->state))
        *state = JOB(PAUSED);
    else if (action == ACTION(PAUSE) || action == ACTION(RESUME))
        return FAIL(error, ERROR_PRECONDITION, "Fetch its model, and submit that as a new job.",
                    "The job \"%s\" has ended", record->name);
    else if (action != ACTION(CANCEL) && action != ACTION(DELETE))
        return FAIL(error, ERROR_INVALID, "Pause, resume, cancel or delete it.",
                    "Action %d cannot be done to a job", (int)action);
    return true;
}

static bool control_job(struct call *call, const void *message, struct error *error)
{
    struct control *control = call->state;
    static const char *const verbs[] = {[ACTION(PAUSE)] = "pause",
                                        [ACTION(RESUME)] = "resume",
                                        [ACTION(CANCEL)] = "cancel",
                                        [ACTION(DELETE)] = "delete"};
    const Recurd__V1__ControlJobRequest *request = message;
    struct job_record record;
    Recurd__V1__JobState state;
    if (!job_find_named(call, request->job, &record, error) ||
        !choose_state(&record, request->action, &state, error) ||
        (state != record.state && !job_change_state(&call->server->jobs, &record, state, error)))
        return false;
    log_event(LOG_INFO, "A job was given an order.", "user", record.owner->name, "job", record.name,
              "order", verbs[request->action], "by", call->caller.user->name, NULL);
    control->number = record.number;
    control->deletes = request->action == ACTION(DELETE);
    call->is_working = true;
    return conclude_control(call, error);
}

const struct method job_methods[] = {
    {RECURD_METHOD("ListJobs"), REQUEST_TYPE(list_jobs), list_jobs, .is_reserved = true},
    {RECURD_METHOD("ControlJob"), REQUEST_TYPE(control_job), control_job, .is_reserved = true,
     .state_bytes = sizeof(struct control), .poll = conclude_control},
    {0},
};
