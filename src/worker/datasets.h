/* The uploaded data sets that a stream holds. The server deletes only a file that it can lock
 * exclusively, and the least recently modified first. */
#ifndef RECURD_WORKER_DATASETS_H
#define RECURD_WORKER_DATASETS_H

#include "wire/channel.h"

#define MAX_STREAM_DATASETS 64

struct held_dataset {
    char id[DATASET_ID_DIGITS + 1];
    int file;
    uint64_t bytes;
};

struct held_datasets {
    size_t count;
    struct held_dataset held[MAX_STREAM_DATASETS];
};

/* Let go of them even if this fails. */
bool datasets_hold(struct held_datasets *datasets, const char *directory, uint32_t owner,
                   char *const *ids, size_t count, struct error *error);
void datasets_let_go(struct held_datasets *datasets);
/* NULL unless it is held. */
const struct held_dataset *datasets_find_held(const struct held_datasets *datasets, const char *id);

bool dataset_read(const struct held_dataset *dataset, uint64_t offset, uint8_t *to, size_t bytes,
                  struct error *error);

#endif
