/* The directory of uploaded data sets, under its quota. A complete one is a file OWNER-ID; an
 * unfinished one is OWNER-ID.SIZE.partial, and counts as its whole size. A call that is using a
 * file holds a lock on it, and a job that needs one has a row in the database. The others give way
 * to new uploads: the uploader's own first, and the least recently used first. */
#ifndef RECURD_SERVER_STORAGE_DATASETS_H
#define RECURD_SERVER_STORAGE_DATASETS_H

#include "server/storage/database.h"

#define MAX_DATASETS 4096
/* Follows the directory's path, for the directory of leases (dataset_leases.h). */
#define DATASET_LEASES_SUFFIX ".leases"

struct datasets {
    const struct state_directory *state;
    struct database *database;
    uint64_t quota_bytes, bytes;
    size_t count;
    double opened_at; /* seconds since 1970 */
};

struct dataset_file {
    int descriptor; /* of the unfinished file, or -1 */
    uint64_t stored_bytes;
    char partial_path[PATH_MAX], path[PATH_MAX];
};

/* `memory_bytes` is what they may take if the state directory is in memory. */
void datasets_open(struct datasets *datasets, const struct state_directory *state,
                   struct database *database, uint64_t memory_bytes);
/* Deletes those that are unused and older than --retention. */
void datasets_expire(struct datasets *datasets);
/* For a private daemon that is stopping. */
void datasets_clear(struct datasets *datasets);
void datasets_recount(struct datasets *datasets);

bool datasets_remove_if_unused(const struct datasets *datasets, const char *path);
/* Deletes unused ones of the owner's that add up to `bytes`, or else none. */
bool datasets_evict(struct datasets *datasets, uint32_t owner, uint64_t bytes);

/* What a file counts as, or 0 if its name is not a data set's. */
uint64_t dataset_counted_bytes(const char *name, const struct stat *status);
bool datasets_job_needs(const struct datasets *datasets, const char *name);
bool dataset_name_check(struct dataset_name *name, uint32_t owner, const char *id,
                        struct error *error);
/* Whether it is on the disk, whole. */
bool datasets_have(const struct datasets *datasets, struct dataset_name name);

/* Fills in the paths, and says whether an unfinished file is there already. */
bool datasets_locate(const struct datasets *datasets, struct dataset_name name, uint64_t bytes,
                     struct dataset_file *file);
/* Makes room for a new one under the quota and within `free_memory`. */
bool datasets_make_room(struct datasets *datasets, uint32_t owner, uint64_t bytes,
                        uint64_t free_memory, struct error *error);
/* Opens and locks the unfinished file. */
bool datasets_begin(struct datasets *datasets, struct dataset_file *file, struct error *error);

struct dataset_deletion {
    const char *prefix; /* of the files' names */
    uint32_t found, deleted;
    int failure; /* an errno; EWOULDBLOCK for one that is in use */
};

struct dataset_deletion datasets_delete(struct datasets *datasets, const char *prefix);

/* For a write, or the like, that has failed with errno. */
void dataset_explain_failure(const char *path, struct error *error);

#endif
