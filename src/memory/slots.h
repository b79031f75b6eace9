/* The shared memory that carries a stream's messages between server and worker. One sparse file
 * has a region for each stream; a region holds the reply slots and then the request slots. */
#ifndef RECURD_MEMORY_SLOTS_H
#define RECURD_MEMORY_SLOTS_H

#include "base/error.h"
#include "base/util.h"

#define MAX_MESSAGE_BYTES (512 * KIB)
#define MAX_STREAMS 256
#define REPLY_SLOTS 2
#define MIN_REQUEST_SLOTS 2
#define MAX_REQUEST_SLOTS 8

struct slots {
    uint8_t *memory;
    uint32_t region, request_slots;
};

/* Returns the file's descriptor, or -1. */
int slots_create_file(struct error *error);
size_t slots_bytes(uint32_t request_slots);

bool slots_map(struct slots *slots, int file, uint32_t region, uint32_t request_slots,
               struct error *error);
void slots_unmap(struct slots *slots);
/* Returns the region's pages to the system; its next user finds zeros. */
void slots_discard(int file, uint32_t region);

/* Messages are counted from 0 in each direction, and take their slots in turn. */
uint8_t *slots_request(const struct slots *slots, uint64_t message);
uint8_t *slots_reply(const struct slots *slots, uint64_t message);

#endif
