/* A file that holds some of the disk back. Deleting or ending anything is a write to the database,
 * so without it a full disk could not be emptied. */
#ifndef RECURD_SERVER_STORAGE_DISK_RESERVE_H
#define RECURD_SERVER_STORAGE_DISK_RESERVE_H

#include <stdbool.h>
#include <stdint.h>

#define RESERVE_NAME "reserve"

struct reserve {
    int descriptor; /* -1 if there is none */
    uint64_t bytes, wanted_bytes;
};

void reserve_open(struct reserve *reserve, const char *directory);
void reserve_close(struct reserve *reserve);

/* Gives its room to the disk. False if it had none. */
bool reserve_release(struct reserve *reserve);
/* Takes back what is missing, or as much of that as the disk has. */
void reserve_refill(struct reserve *reserve);

#endif
