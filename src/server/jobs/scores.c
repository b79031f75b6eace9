#include "server/jobs/scores.h"

#include <math.h>
#include <string.h>

#define EPOCHS_BETWEEN_SUMMARIES 256
/* A score without its name takes at most 47 bytes. */
#define PACKED_SUMMARY_BYTES (2 * MAX_PASS_SCORES * 64)
#define UNPACKED_ROW_BYTES (64 * KIB)
#define DIRECTION(name) RECURD__V1__SCORE_DIRECTION__SCORE_DIRECTION_##name

/* Takes in what earlier epochs gave. Of equal values the earliest counts, and NaN never does. */
static void merge_earlier(struct job_scores *scores, size_t place, Recurd__V1__JobScore earlier)
{
    Recurd__V1__JobScore *score = &scores->all[place];
    if (place >= scores->message.n_scores) {
        *score = earlier;
        scores->message.n_scores = place + 1;
    }
    if (earlier.least <= score->least || isnan(score->least)) {
        score->least = earlier.least;
        score->least_epoch = earlier.least_epoch;
    }
    if (earlier.most >= score->most || isnan(score->most)) {
        score->most = earlier.most;
        score->most_epoch = earlier.most_epoch;
    }
}

static void merge_epoch(struct job_scores *scores, const Recurd__V1__Epoch *epoch)
{
    for (size_t i = 0; i < LESSER(epoch->n_scores, COUNT_OF(scores->all)); i++) {
        Recurd__V1__JobScore one = RECURD__V1__JOB_SCORE__INIT;
        one.last = one.least = one.most = epoch->scores[i];
        one.least_epoch = one.most_epoch = epoch->epoch;
        merge_earlier(scores, i, one);
    }
}

/* Returns whether the row had a summary. One that is damaged counts for nothing. */
static bool merge_row(struct job_scores *scores, struct query *query)
{
    struct pool pool = {.limit_bytes = UNPACKED_ROW_BYTES};
    struct error ignored;
    size_t bytes;
    const uint8_t *data = query_bytes(query, 1, &bytes);
    const Recurd__V1__JobScores *summary =
        bytes ? message_unpack(&recurd__v1__job_scores__descriptor, data, bytes, &pool, &ignored)
              : NULL;
    for (size_t i = 0; summary && i < LESSER(summary->n_scores, COUNT_OF(scores->all)); i++)
        merge_earlier(scores, i, *summary->scores[i]);
    data = query_bytes(query, 0, &bytes);
    const Recurd__V1__Epoch *epoch =
        summary ? NULL
                : message_unpack(&recurd__v1__epoch__descriptor, data, bytes, &pool, &ignored);
    if (epoch)
        merge_epoch(scores, epoch);
    pool_clear(&pool);
    return summary != NULL;
}

static bool summarize(struct job_scores *scores, struct database *database, int64_t job,
                      uint32_t last_epoch, struct error *error)
{
    *scores = (struct job_scores){RECURD__V1__JOB_SCORES__INIT, .rows_read = 0};
    scores->message.scores = scores->pointers;
    struct query query = database_query(
        database,
        "SELECT record, summary FROM job_epochs WHERE job = ? AND epoch <= ? ORDER BY epoch DESC",
        SQL_VALUES(SQL_INTEGER(job), SQL_INTEGER(last_epoch)));
    while (query_next(&query) && !merge_row(scores, &query))
        scores->rows_read++;
    for (size_t i = 0; i < scores->message.n_scores; i++) {
        scores->pointers[i] = &scores->all[i];
        scores->all[i].name = NULL;
    }
    return query_end(&query, error);
}

bool job_scores_note_epoch(struct database *database, int64_t job, uint32_t epoch,
                           struct error *error)
{
    if ((epoch + 1) % EPOCHS_BETWEEN_SUMMARIES != 0)
        return true;
    struct job_scores scores;
    uint8_t packed[PACKED_SUMMARY_BYTES];
    if (!summarize(&scores, database, job, epoch, error))
        return false;
    size_t bytes = recurd__v1__job_scores__pack(&scores.message, packed);
    return database_run(database, "UPDATE job_epochs SET summary = ? WHERE job = ? AND epoch = ?",
                        SQL_VALUES(SQL_BYTES(packed, bytes), SQL_INTEGER(job), SQL_INTEGER(epoch)),
                        error);
}

static const char *without_prefix(const char *score)
{
    return strncmp(score, "val_", 4) == 0 ? score + 4 : score;
}

/* A word of a name ends at an underscore, a bracket or a digit. */
static bool has_word(const char *name, const char *const *words)
{
    for (; *words; words++)
        for (const char *at = strstr(name, *words); at; at = strstr(at + 1, *words))
            if ((at == name || at[-1] == '_') && strchr("_[0123456789", at[strlen(*words)]))
                return true;
    return false;
}

static Recurd__V1__ScoreDirection direction_of(const Recurd__V1__JobPlan *plan, const char *name)
{
    static const char *const falling[] = {"loss",       "error",        "mse",  "mae",
                                          "mape",       "msle",         "rmse", "hinge",
                                          "perplexity", "crossentropy", NULL};
    static const char *const rising[] = {"acc", "accuracy", "auc", "precision", "recall",
                                         "f1",  "fbeta",    "r2",  "iou",       NULL};
    const Recurd__V1__Monitor *monitors[] = {
        plan->best_keeping ? plan->best_keeping->monitor : NULL,
        plan->early_stopping ? plan->early_stopping->monitor : NULL,
        plan->rate_reduction ? plan->rate_reduction->monitor : NULL};
    for (size_t i = 0; i < COUNT_OF(monitors); i++)
        if (monitors[i] && strcmp(without_prefix(monitors[i]->score), without_prefix(name)) == 0)
            return monitors[i]->rises ? DIRECTION(HIGHER) : DIRECTION(LOWER);
    return has_word(name, falling)  ? DIRECTION(LOWER)
           : has_word(name, rising) ? DIRECTION(HIGHER)
                                    : DIRECTION(UNSPECIFIED);
}

bool job_scores_read(struct job_scores *scores, struct database *database, int64_t job,
                     const Recurd__V1__JobPlan *plan, struct error *error)
{
    char *names[2 * MAX_PASS_SCORES];
    size_t count = job_plan_score_names(plan, names);
    if (!summarize(scores, database, job, MAX_EPOCHS, error))
        return false;
    scores->message.n_scores = LESSER(scores->message.n_scores, count);
    for (size_t i = 0; i < scores->message.n_scores; i++) {
        scores->all[i].name = names[i];
        scores->all[i].better = direction_of(plan, names[i]);
    }
    return true;
}
