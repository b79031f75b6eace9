#include "server/jobs/records.h"

#include "base/directories.h"
#include "base/log.h"
#include "server/jobs/labels.h"
#include "server/jobs/scores.h"
#include "server/storage/stray_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void job_log(const struct job_record *record, const char *message)
{
    log_event(record->state == JOB(FAILED) ? LOG_WARNING : LOG_INFO, message, "user",
              record->owner->name, "job", record->name, "reason",
              *record->reason ? record->reason : NULL, NULL);
}

static void copy_column(char *to, size_t capacity, struct query *query, int column)
{
    text_copy(to, capacity, query_text(query, column));
}

bool record_next(struct job_records *records, struct query *query, struct job_record *record)
{
    do {
        if (!query_next(query))
            return false;
        *record = (struct job_record){.number = query_integer(query, 0)};
        record->owner = users_find_number(records->users, (uint32_t)query_integer(query, 2));
    } while (!record->owner || !workspace_id_parse(&record->id, query_text(query, 1), ""));
    copy_column(record->name, sizeof record->name, query, 3);
    copy_column(record->fingerprint, sizeof record->fingerprint, query, 4);
    record->epochs = (uint32_t)query_integer(query, 5);
    record->epoch_steps = (uint32_t)query_integer(query, 6);
    record->submitted_at = query_real(query, 7);
    record->changed_at = query_real(query, 8);
    record->state = (Recurd__V1__JobState)query_integer(query, 9);
    copy_column(record->reason, sizeof record->reason, query, 10);
    copy_column(record->warning, sizeof record->warning, query, 11);
    record->failure_code = (enum error_code)query_integer(query, 12);
    copy_column(record->device, sizeof record->device, query, 13);
    record->checkpoint = (uint64_t)query_integer(query, 14);
    record->saved = (struct job_progress){.epoch = (uint32_t)query_integer(query, 15),
                                          .epoch_step = (uint32_t)query_integer(query, 16),
                                          .best_epoch = (uint32_t)query_integer(query, 17),
                                          .step = (uint64_t)query_integer(query, 18),
                                          .loss = query_real(query, 19),
                                          .device_seconds = query_real(query, 20)};
    record->saved.counters = (struct training_counters){
        .samples = query_real(query, 21),
        .seconds = {query_real(query, 22), query_real(query, 23), query_real(query, 24)}};
    record->saved.reading =
        (struct reading){(uint64_t)query_integer(query, 25), query_real(query, 26),
                         query_real(query, 27), query_real(query, 28)};
    record->earlier_step = query_integer(query, 29);
    record->earlier_best_epoch = (uint32_t)query_integer(query, 30);
    record->downtime = query_real(query, 31);
    record->is_held = query_integer(query, 32);
    return true;
}

bool record_find(struct job_records *records, const struct user *owner, const char *name,
                 struct job_record *record, struct error *error)
{
    struct query query = database_query(records->database, RECORDS_WHERE "user = ? AND name = ?",
                                        SQL_VALUES(SQL_INTEGER(owner->number), SQL_TEXT(name)));
    bool found = record_next(records, &query, record);
    return query_end(&query, error) &&
           (found || FAIL(error, ERROR_NOT_FOUND, "\"recurd jobs\" lists them.",
                          "\"%s\" has no job named \"%.128s\"", owner->name, name));
}

bool record_read(struct job_records *records, int64_t number, struct job_record *record,
                 struct error *error)
{
    struct query query = database_query(records->database, RECORDS_WHERE "number = ?",
                                        SQL_VALUES(SQL_INTEGER(number)));
    bool found = record_next(records, &query, record);
    return query_end(&query, error) &&
           (found || FAIL(error, ERROR_NOT_FOUND, "Submit it again.", "The job has been deleted"));
}

static bool write_changes(struct database *database, const void *subject, struct error *error)
{
    const struct job_record *record = subject;
    const struct job_progress *saved = &record->saved;
    return database_run(
        database,
        "UPDATE jobs SET changed_at = ?, state = ?, reason = ?, warning = ?, failure_code = ?,"
        " device = ?, checkpoint = ?, epoch = ?, epoch_step = ?, best_epoch = ?, step = ?,"
        " loss = ?, device_seconds = ?, samples = ?, computing_seconds = ?,"
        " waiting_for_data_seconds = ?, waiting_for_device_seconds = ?, reading_step = ?,"
        " reading_loss = ?, learning_rate = ?, gradient_norm = ?, earlier_step = ?,"
        " earlier_best_epoch = ?, downtime = ?, is_held = ? WHERE number = ?",
        SQL_VALUES(
            SQL_REAL(record->changed_at), SQL_INTEGER(record->state), SQL_TEXT(record->reason),
            SQL_TEXT(record->warning), SQL_INTEGER(record->failure_code), SQL_TEXT(record->device),
            SQL_INTEGER(record->checkpoint), SQL_INTEGER(saved->epoch),
            SQL_INTEGER(saved->epoch_step), SQL_INTEGER(saved->best_epoch),
            SQL_INTEGER(saved->step), SQL_REAL(saved->loss), SQL_REAL(saved->device_seconds),
            SQL_REAL(saved->counters.samples), SQL_REAL(saved->counters.seconds[COMPUTING]),
            SQL_REAL(saved->counters.seconds[WAITING_FOR_DATA]),
            SQL_REAL(saved->counters.seconds[WAITING_FOR_DEVICE]), SQL_INTEGER(saved->reading.step),
            SQL_REAL(saved->reading.loss), SQL_REAL(saved->reading.learning_rate),
            SQL_REAL(saved->reading.gradient_norm), SQL_INTEGER(record->earlier_step),
            SQL_INTEGER(record->earlier_best_epoch), SQL_REAL(record->downtime),
            SQL_INTEGER(record->is_held), SQL_INTEGER(record->number)),
        error);
}

static bool insert_plan(struct job_records *records, const struct job_record *record,
                        const Recurd__V1__SubmitJobRequest *request, struct error *error)
{
    /* Packed afresh, it can be longer than it came. */
    if (recurd__v1__job_plan__get_packed_size(request->plan) > MAX_MESSAGE_BYTES)
        return FAIL(error, ERROR_INVALID, "Name fewer variables.", "The job's plan is too long");
    records->plan_bytes = recurd__v1__job_plan__pack(request->plan, records->plan);
    bool ok = database_run(
        records->database, "INSERT INTO job_plans (job, plan, description) VALUES (?, ?, ?)",
        SQL_VALUES(SQL_INTEGER(record->number), SQL_BYTES(records->plan, records->plan_bytes),
                   SQL_BYTES(request->description.data, request->description.len)),
        error);
    char *ids[MAX_JOB_DATASETS];
    size_t count = job_plan_datasets(request->plan, ids);
    for (size_t i = 0; ok && i < count; i++) {
        struct dataset_name name;
        ok = dataset_name_check(&name, record->owner->number, ids[i], error) &&
             database_run(records->database, "INSERT OR IGNORE INTO job_datasets VALUES (?, ?)",
                          SQL_VALUES(SQL_INTEGER(record->number), SQL_TEXT(name.text)), error);
    }
    for (size_t i = 0; ok && i < request->n_traits; i++)
        ok =
            database_run(records->database, "INSERT INTO job_traits VALUES (?, ?, ?)",
                         SQL_VALUES(SQL_INTEGER(record->number), SQL_TEXT(request->traits[i]->name),
                                    SQL_TEXT(request->traits[i]->digest)),
                         error);
    return ok;
}

bool record_insert(struct job_records *records, struct job_record *record,
                   const Recurd__V1__SubmitJobRequest *request, struct error *error)
{
    struct database *database = records->database;
    bool ok = database_begin(database, error) &&
              database_run(database,
                           "INSERT INTO jobs (id, user, name, fingerprint, epochs, epoch_steps,"
                           " submitted_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
                           SQL_VALUES(SQL_TEXT(record->id.text), SQL_INTEGER(record->owner->number),
                                      SQL_TEXT(record->name), SQL_TEXT(record->fingerprint),
                                      SQL_INTEGER(record->epochs), SQL_INTEGER(record->epoch_steps),
                                      SQL_REAL(record->submitted_at)),
                           error);
    record->number = sqlite3_last_insert_rowid(database->handle);
    ok = ok && write_changes(database, record, error) &&
         insert_plan(records, record, request, error) &&
         job_labels_store(database, record->number, request->labels, error);
    return database_end(database, ok, error);
}

bool record_update(struct job_records *records, const struct job_record *record,
                   struct error *error)
{
    bool is_stopping = record->state != JOB(QUEUED);
    return is_stopping ? database_change_urgently(records->database, write_changes, record, error)
                       : write_changes(records->database, record, error);
}

void record_drop_old_checkpoint(struct job_records *records, const struct job_record *record)
{
    if (record->checkpoint >= 2)
        unlink(
            checkpoint_path(&records->settings->worker, record->id, record->checkpoint - 2).text);
    tmpfs_recount(records->tmpfs);
}

/* The job's next checkpoint takes this to the disk with it. */
bool record_add_epoch(struct job_records *records, const struct job_record *record,
                      const struct job_event *event, struct error *error)
{
    uint8_t packed[sizeof event->scores + 64];
    Recurd__V1__Epoch epoch = RECURD__V1__EPOCH__INIT;
    epoch.epoch = event->progress.epoch;
    epoch.step = event->progress.step;
    epoch.n_scores = LESSER(event->score_count, COUNT_OF(event->scores));
    epoch.scores = (double *)event->scores;
    epoch.learning_rate = event->learning_rate;
    epoch.device_seconds = event->epoch_seconds;
    size_t bytes = recurd__v1__epoch__pack(&epoch, packed);
    return database_run(records->database,
                        "INSERT OR REPLACE INTO job_epochs VALUES (?, ?, ?, NULL)",
                        SQL_VALUES(SQL_INTEGER(record->number), SQL_INTEGER(epoch.epoch),
                                   SQL_BYTES(packed, bytes)),
                        error) &&
           job_scores_note_epoch(records->database, record->number, epoch.epoch, error);
}

static bool write_end(struct database *database, const void *subject, struct error *error)
{
    const struct job_record *record = subject;
    bool is_over = record->state == JOB(FINISHED) || record->state == JOB(CANCELLED);
    bool ok =
        database_begin(database, error) && write_changes(database, record, error) &&
        database_run(database, "DELETE FROM job_epochs WHERE job = ? AND epoch >= ?",
                     SQL_VALUES(SQL_INTEGER(record->number), SQL_INTEGER(record->saved.epoch)),
                     error) &&
        database_run(database, "DELETE FROM job_points WHERE job = ? AND step > ?",
                     SQL_VALUES(SQL_INTEGER(record->number), SQL_INTEGER(record->saved.step)),
                     error) &&
        (!is_over || database_run(database, "DELETE FROM job_datasets WHERE job = ?",
                                  SQL_VALUES(SQL_INTEGER(record->number)), error));
    return database_end(database, ok, error);
}

bool record_finalize(struct job_records *records, const struct job_record *record,
                     struct error *error)
{
    if (!database_change_urgently(records->database, write_end, record, error))
        return false;
    database_sync_soon(&records->database->sync);
    count_job(records->counters, record->state);
    return true;
}

static void remove_if_named(void *id, const char *name, const char *path, const struct stat *status)
{
    (void)status;
    if (strncmp(name, id, WORKSPACE_ID_DIGITS) == 0)
        unlink(path);
}

/* A plan without a job marks the rows that are left, so it goes last. */
#define DELETED_JOBS "(SELECT job FROM job_plans EXCEPT SELECT number FROM jobs)"

/* In pieces that the disk's reserve has room for. What a failure leaves goes at the next start. */
static void delete_leftovers(struct database *database)
{
    static const char *const pieces[] = {
        "DELETE FROM job_datasets WHERE job IN " DELETED_JOBS,
        "DELETE FROM job_traits WHERE job IN " DELETED_JOBS,
        "DELETE FROM job_points WHERE (job, step) IN"
        " (SELECT job, step FROM job_points WHERE job IN " DELETED_JOBS " LIMIT 1024)",
        "DELETE FROM job_epochs WHERE (job, epoch) IN"
        " (SELECT job, epoch FROM job_epochs WHERE job IN " DELETED_JOBS " LIMIT 1024)",
        "DELETE FROM job_plans WHERE job IN (SELECT job FROM " DELETED_JOBS " LIMIT 1)",
    };
    struct error error;
    for (size_t i = 0; i < COUNT_OF(pieces); i += sqlite3_changes(database->handle) == 0) {
        if (!database_run_urgently(database, pieces[i], NULL, &error)) {
            log_error(LOG_ERROR, &error);
            return;
        }
    }
}

static bool delete_rows(struct job_records *records, const struct job_record *record,
                        struct error *error)
{
    static const char sql[] = "DELETE FROM jobs WHERE number = ?";
    struct database *database = records->database;
    const struct sql_value *number = SQL_VALUES(SQL_INTEGER(record->number));
    if (database_run_urgently(database, sql, number, error))
        return true;
    /* Erasing a long history at once takes as much room as the history, so the job goes first. */
    if (error->code != ERROR_EXHAUSTED ||
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_FKEY, 0, NULL) != SQLITE_OK)
        return false;
    bool ok = database_run_urgently(database, sql, number, error);
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
    if (ok)
        delete_leftovers(database);
    return ok;
}

struct file_removal {
    struct sync_waiter waiter;
    struct job_records *records;
    struct workspace_id id;
};

static void remove_checkpoints(void *owner, const struct error *error)
{
    struct file_removal *removal = owner;
    struct job_records *records = removal->records;
    /* A full disk needs the room. After any other failure they go at the next start. */
    if (!error || error->code == ERROR_EXHAUSTED)
        visit_files(records->settings->worker.checkpoint_directory, remove_if_named,
                    removal->id.text);
    reserve_refill(&records->database->reserve);
    tmpfs_recount(records->tmpfs);
    free(removal);
}

/* The files go once the row has, so that no power cut leaves a job without its model. */
bool record_delete(struct job_records *records, const struct job_record *record,
                   struct error *error)
{
    struct file_removal *removal = malloc(sizeof *removal);
    if (!removal)
        return FAIL_OUT_OF_MEMORY(error);
    if (!delete_rows(records, record, error)) {
        free(removal);
        return false;
    }
    *removal = (struct file_removal){{removal, .on_end = remove_checkpoints}, records, record->id};
    database_sync_await(&records->database->sync, &removal->waiter);
    return true;
}

bool record_compare_traits(struct job_records *records, int64_t number,
                           const Recurd__V1__SubmitJobRequest *request, char *names,
                           size_t capacity, struct error *error)
{
    names[0] = '\0';
    for (size_t i = 0; i < request->n_traits; i++) {
        const Recurd__V1__JobTrait *trait = request->traits[i];
        int64_t differs;
        if (!database_integer(
                records->database, "SELECT digest != ? FROM job_traits WHERE job = ? AND name = ?",
                SQL_VALUES(SQL_TEXT(trait->digest), SQL_INTEGER(number), SQL_TEXT(trait->name)),
                &differs, error))
            return false;
        if (differs)
            text_append(names, capacity, "%s%s", *names ? ", " : "", trait->name);
    }
    return true;
}

bool record_read_plan(struct job_records *records, int64_t number, struct error *error)
{
    struct query query =
        database_query(records->database, "SELECT plan FROM job_plans WHERE job = ?",
                       SQL_VALUES(SQL_INTEGER(number)));
    records->plan_bytes = 0;
    if (query_next(&query)) {
        size_t bytes;
        const uint8_t *plan = query_bytes(&query, 0, &bytes);
        records->plan_bytes = LESSER(bytes, sizeof records->plan);
        memcpy(records->plan, plan, records->plan_bytes);
    }
    return query_end(&query, error);
}

const Recurd__V1__JobPlan *record_unpack_plan(struct job_records *records, int64_t number,
                                              struct pool *pool, struct error *error)
{
    if (!record_read_plan(records, number, error))
        return NULL;
    const Recurd__V1__JobPlan *plan = message_unpack(
        &recurd__v1__job_plan__descriptor, records->plan, records->plan_bytes, pool, error);
    return plan && job_plan_check(plan, error) ? plan : NULL;
}

static void remove_if_stray(void *owner, const char *name, const char *path,
                            const struct stat *status)
{
    (void)status;
    struct job_records *records = owner;
    struct workspace_id id;
    uint64_t number;
    int64_t is_needed;
    struct error ignored;
    if (checkpoint_name_parse(name, &id, &number) &&
        database_integer(
            records->database, "SELECT 1 FROM jobs WHERE id = ? AND checkpoint - ? IN (0, 1)",
            SQL_VALUES(SQL_TEXT(id.text), SQL_INTEGER(number)), &is_needed, &ignored) &&
        (!is_needed || strstr(name, PARTIAL_SUFFIX)))
        unlink(path);
}

/* A submission that was refused has no checkpoint, but a power cut may have undone the deletion of
 * its row. */
static void forget_refused(struct job_records *records)
{
    struct error ignored;
    struct query query =
        database_query(records->database, RECORDS_WHERE "state = ? AND checkpoint = 0",
                       SQL_VALUES(SQL_INTEGER(JOB(QUEUED))));
    for (struct job_record record; record_next(records, &query, &record);) {
        struct snapshot_path first = checkpoint_path(&records->settings->worker, record.id, 0);
        if (access(first.text, F_OK) != 0 && errno == ENOENT &&
            delete_rows(records, &record, &ignored))
            job_log(&record, "A job was dropped, since its submission was never stored whole.");
    }
    query_end(&query, &ignored);
}

void records_sweep(struct job_records *records)
{
    forget_refused(records);
    delete_leftovers(records->database);
    sweep_stray_files(records->database, records->settings->worker.checkpoint_directory,
                      remove_if_stray, records);
}
