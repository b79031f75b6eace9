#include "server/jobs/labels.h"

#include <string.h>

#define MAX_PARAMS 64
#define MAX_TAGS 16
#define MAX_WORD_BYTES 64
#define MAX_LABELS_BYTES (4 * KIB)

static bool check_word(const char *what, const char *word, struct error *error)
{
    return (*word && strlen(word) <= MAX_WORD_BYTES && text_is_utf8(word)) ||
           FAIL(error, ERROR_INVALID, "Use 1 to 64 bytes of UTF-8.", "\"%.80s\" cannot be %s", word,
                what);
}

static bool check_param(Recurd__V1__JobParam *const *params, size_t place, struct error *error)
{
    const Recurd__V1__JobParam *param = params[place];
    for (size_t i = 0; i < place; i++)
        if (strcmp(params[i]->name, param->name) == 0)
            return FAIL(error, ERROR_INVALID, "Give each once.",
                        "The parameter \"%.80s\" is repeated", param->name);
    return check_word("a parameter's name", param->name, error) &&
           (param->value_case != RECURD__V1__JOB_PARAM__VALUE_TEXT || text_is_utf8(param->text) ||
            FAIL(error, ERROR_INVALID, "Give UTF-8.", "The parameter \"%s\" is not text",
                 param->name));
}

bool job_labels_check(const Recurd__V1__JobLabels *labels, struct error *error)
{
    if (!labels)
        return true;
    size_t bytes = recurd__v1__job_labels__get_packed_size(labels);
    if (labels->n_params > MAX_PARAMS || labels->n_tags > MAX_TAGS || bytes > MAX_LABELS_BYTES)
        return FAIL(error, ERROR_INVALID,
                    "Give at most 64 parameters and 16 tags, which take at most 4 KiB together.",
                    "The job has %zu parameters and %zu tags, which take %s", labels->n_params,
                    labels->n_tags, text_bytes(bytes).text);
    bool ok = true;
    for (size_t i = 0; ok && i < labels->n_params; i++)
        ok = check_param(labels->params, i, error);
    for (size_t i = 0; ok && i < labels->n_tags; i++)
        ok = check_word("a tag", labels->tags[i], error);
    return ok;
}

bool job_labels_store(struct database *database, int64_t job, const Recurd__V1__JobLabels *labels,
                      struct error *error)
{
    if (!labels)
        return true;
    uint8_t packed[MAX_LABELS_BYTES];
    size_t bytes = recurd__v1__job_labels__pack(labels, packed);
    return database_run(database, "UPDATE job_plans SET labels = ? WHERE job = ?",
                        SQL_VALUES(SQL_BYTES(packed, bytes), SQL_INTEGER(job)), error);
}

bool job_labels_read(struct database *database, int64_t job, struct pool *pool,
                     Recurd__V1__JobLabels **labels, struct error *error)
{
    struct query query = database_query(database, "SELECT labels FROM job_plans WHERE job = ?",
                                        SQL_VALUES(SQL_INTEGER(job)));
    size_t bytes = 0;
    const uint8_t *packed = query_next(&query) ? query_bytes(&query, 0, &bytes) : NULL;
    bytes = LESSER(bytes, MAX_LABELS_BYTES);
    *labels = bytes
                  ? message_unpack(&recurd__v1__job_labels__descriptor, packed, bytes, pool, error)
                  : NULL;
    return query_end(&query, error) && (*labels || bytes == 0);
}
