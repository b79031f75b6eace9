/* The directory of uploaded data sets, under its quota. A complete one is a file named by its id;
 * an unfinished one is ID.SIZE.partial, and counts as its whole size. Whoever is using a file holds
 * a lock on it, and the others give way to new uploads, least recently used first. */
#ifndef RECURD_SERVER_DATASETS_H
#define RECURD_SERVER_DATASETS_H

#include "server/store.h"

#define MAX_DATASETS 4096

struct datasets {
    const struct store *store;
    uint64_t quota_bytes, bytes;
    size_t count;
};

struct dataset_file {
    int descriptor; /* -1 if the data set is complete */
    uint64_t stored_bytes;
    char partial_path[PATH_MAX], path[PATH_MAX];
};

/* `memory_bytes` is what they may take if the state directory is in memory. */
void datasets_open(struct datasets *datasets, const struct store *store, uint64_t memory_bytes);
/* Deletes those that are unused and older than --retention, or all that are unused. */
void datasets_expire(struct datasets *datasets);
void datasets_clear(struct datasets *datasets);
void datasets_recount(struct datasets *datasets);

/* Finds the data set, or opens and locks its unfinished file, making room for it under the quota
 * and within `free_memory`. */
bool datasets_begin(struct datasets *datasets, const char *id, uint64_t bytes, uint64_t free_memory,
                    struct dataset_file *file, struct error *error);
bool datasets_delete(struct datasets *datasets, const char *id, struct error *error);

/* For a write, or the like, that has failed with errno. */
void dataset_explain_failure(const char *path, struct error *error);

#endif
