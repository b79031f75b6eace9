/* A backup is a directory laid out as the state directory is, with a list of checksums that
 * `sha256sum -c` reads too. The list is written last, and the database is its last line. */
#ifndef RECURD_CLI_BACKUP_ARCHIVE_H
#define RECURD_CLI_BACKUP_ARCHIVE_H

#include "server/storage/dataset_leases.h"

#define MANIFEST_NAME "SHA256SUMS"
#define CHECKSUM_DIGITS 64
#define PART_COUNT 5
#define DATASETS_PART "datasets"
#define DATASET_LEASES_PART DATASETS_PART DATASET_LEASES_SUFFIX

/* The directories that are kept, beside the database. */
extern const char *const archive_parts[PART_COUNT];

struct file_path {
    char text[PATH_MAX];
};

struct archive_entry {
    char name[160]; /* below the directory */
    char checksum[CHECKSUM_DIGITS + 1];
    int descriptor; /* -1 if it is not open */
};

struct archive {
    struct archive_entry *entries;
    size_t count, capacity;
    uint64_t bytes; /* read so far */
};

/* Empty, and so naming no file, if it would be too long. */
struct file_path path_join(const char *directory, const char *name);
/* Fails, naming what is there, if it holds anything but `spared`, which may be NULL. */
bool directory_check_empty(const char *directory, const char *spared, struct error *error);

/* Whether a backup may hold a file of that name. */
bool archive_is_name(const char *name);
/* Takes over the descriptor. */
bool archive_add(struct archive *archive, const char *name, int descriptor, struct error *error);
/* Opens the entry's file below the directory. */
bool archive_open(struct archive_entry *entry, const char *directory, struct error *error);
/* Reads the open entry, sets its checksum and closes it. With a directory, it is copied there. */
bool archive_read(struct archive *archive, struct archive_entry *entry, const char *directory,
                  struct error *error);
void archive_free(struct archive *archive);

bool archive_make_parts(const char *directory, struct error *error);
bool archive_sync_parts(const char *directory, struct error *error);
/* The files that a backup may hold, and the directory if that leaves it empty. */
void archive_remove(const char *directory);

bool archive_write_manifest(const struct archive *archive, const char *directory,
                            struct error *error);
bool archive_read_manifest(struct archive *archive, const char *directory, struct error *error);

/* Says that `verb` failed on the path, for the cause in errno. */
void archive_explain(const char *verb, const char *path, struct error *error);
#define FAIL_ON_FILE(...) (archive_explain(__VA_ARGS__), false)

#endif
