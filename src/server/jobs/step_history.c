#include "server/jobs/step_history.h"

/* Scores, and at most 128 bytes of the rest. */
#define MAX_PACKED_BYTES (MAX_PASS_SCORES * sizeof(double) + 128)

static bool store_point(struct database *database, int64_t job, const struct step_point *point,
                        struct error *error)
{
    Recurd__V1__TimeSpent spent = encode_time_spent(&point->total);
    Recurd__V1__StepPoint message = RECURD__V1__STEP_POINT__INIT;
    message.step = point->reading.step;
    message.steps = point->steps;
    message.epoch = point->epoch;
    message.loss = point->reading.loss;
    message.n_scores = LESSER(point->score_count, MAX_PASS_SCORES);
    message.scores = (double *)point->scores;
    message.learning_rate = point->reading.learning_rate;
    message.gradient_norm = point->reading.gradient_norm;
    message.samples = (uint64_t)point->total.samples;
    message.spent = &spent;
    message.time = point->time;
    uint8_t packed[MAX_PACKED_BYTES];
    size_t bytes = recurd__v1__step_point__pack(&message, packed);
    return database_run(
        database, "INSERT INTO job_points VALUES (?, ?, ?)",
        SQL_VALUES(SQL_INTEGER(job), SQL_INTEGER(message.step), SQL_BYTES(packed, bytes)), error);
}

/* The job's next checkpoint takes them to the disk with it. */
void points_store(struct job_queue *queue, struct workspace_id job_id,
                  const struct step_point *points, size_t count, struct error *answer)
{
    struct database *database = queue->records->database;
    struct job *job = queue_find_running(queue, job_id);
    if (!job || count == 0)
        return;
    int64_t number = job->record.number;
    uint64_t step_before = points->reading.step - points->steps;
    bool ok = database_begin(database, answer) &&
              database_run(database, "DELETE FROM job_points WHERE job = ? AND step > ?",
                           SQL_VALUES(SQL_INTEGER(number), SQL_INTEGER(step_before)), answer);
    for (size_t i = 0; ok && i < count; i++)
        ok = store_point(database, number, &points[i], answer);
    database_end(database, ok, answer);
    queue_note_change(job);
}
