/* ListJobs and ControlJob. */
#include "server/rpc/jobs.h"

#include "base/log.h"
#include "server/jobs/labels.h"
#include "server/jobs/runs.h"
#include "server/jobs/scores.h"
#include "server/rpc/reasons.h"

#include <string.h>

#define ACTION(name) RECURD__V1__JOB_ACTION__JOB_ACTION_##name
/* A page with details ends once it has taken the loop some milliseconds. A KiB of plan counts as a
 * row of history. */
#define ROWS_FOR_A_PAGE 8192

struct control {
    int64_t number;
    bool deletes;
};

/* An admin who names no user may mean another's job. */
static void suggest_owner(struct call *call, const char *name, struct error *error)
{
    struct server *server = call->server;
    struct query query = database_query(&server->database, RECORDS_WHERE "name = ? LIMIT 1",
                                        SQL_VALUES(SQL_TEXT(name)));
    struct job_record other;
    if (record_next(&server->records, &query, &other))
        snprintf(error->hint, sizeof error->hint,
                 "\"%s\" has one. To mean that, give --user, or in Python `owner`.",
                 other.owner->name);
    query_end(&query, &(struct error){0});
}

bool job_find_named(struct call *call, const Recurd__V1__JobName *name, struct job_record *record,
                    struct error *error)
{
    if (!name)
        return FAIL(error, ERROR_INVALID, "Set job.name.", "The call names no job");
    const struct user *owner =
        caller_choose_user(&call->caller, &call->server->users, name->owner, error);
    if (!owner)
        return false;
    if (!record_find(&call->server->records, owner, name->name, record, error)) {
        if (error->code == ERROR_NOT_FOUND && call->caller.is_admin && !*name->owner)
            suggest_owner(call, name->name, error);
        return false;
    }
    const struct job *live = queue_find(&call->server->jobs, record->number);
    if (live)
        *record = live->record;
    return true;
}

struct page {
    size_t bytes, rows_read;
};

static void append(struct call *call, struct page *page, Recurd__V1__Job *job, int64_t next_page)
{
    Recurd__V1__ListJobsResponse part = RECURD__V1__LIST_JOBS_RESPONSE__INIT;
    part.n_jobs = job != NULL;
    part.jobs = &job;
    part.next_page = (uint64_t)next_page;
    page->bytes += recurd__v1__list_jobs_response__pack(&part, call->calls->message + page->bytes);
}

/* A job whose details are damaged is listed without them. */
static void append_with_details(struct call *call, struct page *page, Recurd__V1__Job *job,
                                int64_t number)
{
    struct job_records *records = &call->server->records;
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    struct job_scores scores;
    struct error error;
    const Recurd__V1__JobPlan *plan = record_unpack_plan(records, number, &pool, &error);
    if (plan && job_labels_read(records->database, number, &pool, &job->labels, &error) &&
        job_scores_read(&scores, records->database, number, plan, &error)) {
        job->scores = &scores.message;
        page->rows_read += scores.rows_read;
    } else {
        job->warning = error.statement;
    }
    page->rows_read += records->plan_bytes / KIB;
    append(call, page, job, 0);
    pool_clear(&pool);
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
    struct page page = {0};
    for (struct job_record record; record_next(&server->records, &query, &record);) {
        if (page.bytes >= JOB_PAGE_BYTES || page.rows_read >= ROWS_FOR_A_PAGE) {
            append(call, &page, NULL, record.number);
            break;
        }
        struct job_message described;
        Recurd__V1__Job *job = job_describe(&described, &server->jobs, &record);
        if (request->with_details)
            append_with_details(call, &page, job, record.number);
        else
            append(call, &page, job, 0);
    }
    if (!query_end(&query, error))
        return false;
    call_send(call, call->calls->message, page.bytes);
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

static bool job_is_final(Recurd__V1__JobState state)
{
    return state == JOB(FINISHED) || state == JOB(CANCELLED);
}

/* The state that the action leads to, which is the same one if there is nothing to do. */
static bool choose_state(const struct job_record *record, Recurd__V1__JobAction action,
                         Recurd__V1__JobState *state, struct error *error)
{
    bool is_final = job_is_final(record->state);
    *state = record->state;
    if ((action == ACTION(CANCEL) && !is_final) ||
        (action == ACTION(DELETE) && record->state == JOB(QUEUED)))
        *state = JOB(CANCELLED);
    else if (action == ACTION(RESUME) && !is_final)
        *state = JOB(QUEUED);
    else if ((action == ACTION(PAUSE) && !job_is_over(record->state)) ||
             (action == ACTION(HOLD) && !is_final))
        *state = JOB(PAUSED);
    else if (action == ACTION(PAUSE) || action == ACTION(RESUME) || action == ACTION(HOLD))
        return FAIL(error, ERROR_PRECONDITION, "Fetch its model, and submit that as a new job.",
                    "The job \"%s\" has ended", record->name);
    else if (action != ACTION(CANCEL) && action != ACTION(DELETE))
        return FAIL(error, ERROR_INVALID, "Pause, hold, resume, cancel or delete it.",
                    "Action %d cannot be done to a job", (int)action);
    return true;
}

static bool check_order(const struct call *call, const Recurd__V1__ControlJobRequest *request,
                        const struct job_record *record, struct error *error)
{
    const struct caller *caller = &call->caller;
    if (!reason_check(request->reason, error))
        return false;
    if (request->action == ACTION(RESUME) && record->is_held && !caller->is_admin)
        return FAIL(error, ERROR_PERMISSION, "Ask an admin to resume it.",
                    "The job is held: %.400s", record->reason);
    if (request->action == ACTION(RESUME) && !job_is_final(record->state) &&
        !job_has_time_left(&call->server->users, record, record->saved.device_seconds, error))
        return false;
    return request->action != ACTION(HOLD) || caller_require_admin(caller, "hold a job", error);
}

/* Holding a job that is paused already changes only who may resume it. */
static bool obey(struct call *call, const Recurd__V1__ControlJobRequest *request,
                 struct job_record *record, Recurd__V1__JobState state, struct error *error)
{
    bool holds = request->action == ACTION(HOLD);
    if (state == record->state && !holds)
        return true;
    char reason[JOB_TEXT_BYTES] = "";
    if (state != JOB(QUEUED) && (holds || *request->reason || call->caller.user != record->owner))
        text_append(reason, sizeof reason, "%s by %s%s%s",
                    holds                  ? "Held"
                    : state == JOB(PAUSED) ? "Paused"
                                           : "Cancelled",
                    call->caller.user->name, *request->reason ? ": " : ".", request->reason);
    record->is_held = holds;
    return job_change_state(&call->server->jobs, record, state, reason, error);
}

static bool control_job(struct call *call, const void *message, struct error *error)
{
    struct control *control = call->state;
    static const char *const verbs[] = {[ACTION(PAUSE)] = "pause",
                                        [ACTION(RESUME)] = "resume",
                                        [ACTION(CANCEL)] = "cancel",
                                        [ACTION(DELETE)] = "delete",
                                        [ACTION(HOLD)] = "hold"};
    const Recurd__V1__ControlJobRequest *request = message;
    struct job_record record;
    Recurd__V1__JobState state;
    if (!job_find_named(call, request->job, &record, error) ||
        !check_order(call, request, &record, error) ||
        !choose_state(&record, request->action, &state, error) ||
        !obey(call, request, &record, state, error))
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
