/* The uploaded data sets that a stream holds. The server deletes only a file that it can lock
 * exclusively, and the least recently modified first. */
#ifndef RECURD_WORKER_DATA_DATASETS_H
#define RECURD_WORKER_DATA_DATASETS_H

#include "wire/channel.h"
#include "wire/checksums.h"

#define MAX_STREAM_DATASETS 64

struct held_dataset {
    const char *directory;
    struct dataset_name name;
    uint64_t serial; /* never repeats, and is not 0 */
    int file;
    int checksums;    /* -1 until it is verified, and then if the disk had no room for them */
    bool is_verified; /* it has checksums, or has been read through */
    uint64_t bytes;
};

struct held_datasets {
    size_t count, verified_count;
    struct verification *verification; /* of the first that is not verified, once begun */
    struct held_dataset held[MAX_STREAM_DATASETS];
};

/* Let go of them even if this fails. */
bool datasets_hold(struct held_datasets *datasets, const char *directory, uint32_t owner,
                   char *const *ids, size_t count, struct error *error);
void datasets_let_go(struct held_datasets *datasets);
/* NULL unless it is held. */
const struct held_dataset *datasets_find_held(const struct held_datasets *datasets, const char *id);

/* A data set with no checksums must be read through before any of it is used. Until that is true of
 * all, each turn reads a little more, so that others have their turns meanwhile. `scratch` has
 * MAX_MESSAGE_BYTES. */
bool datasets_are_verified(const struct held_datasets *datasets);
bool datasets_verify_more(struct held_datasets *datasets, uint8_t *scratch, struct error *error);

/* Reads whole blocks of CHECKSUM_BLOCK_BYTES, of which the data set's last may be short. */
bool dataset_read(const struct held_dataset *dataset, uint64_t offset, uint8_t *to, size_t bytes,
                  struct error *error);

#endif
