/* Protocol messages, as the server and the workers both read and write them. */
#ifndef RECURD_WIRE_MESSAGES_H
#define RECURD_WIRE_MESSAGES_H

#include "memory/pool.h"
#include "wire/channel.h"

#include "recurd/v1/service.pb-c.h"

/* What unpacking one message may take: a few bytes on the wire can ask for a hundred. */
#define UNPACKED_CALL_BYTES (6 * MIB)
#define UNPACKED_STREAM_BYTES (MAX_MESSAGE_BYTES + 768 * KIB)

/* The message lives in `pool`, whose limit bounds it. One with a later release's field is refused.
 */
void *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t bytes,
                     struct pool *pool, struct error *error);

/* Points into itself and into the report. */
struct device_message {
    Recurd__V1__Device device;
    char *warnings[MAX_WARNINGS];
};

void device_message_fill(struct device_message *message, struct device_report *report);

/* Points into itself. */
struct memory_message {
    Recurd__V1__Memory memory;
    Recurd__V1__MemoryUse uses[USE_COUNT], *pointers[USE_COUNT];
};

Recurd__V1__Memory *memory_message_fill(struct memory_message *message, uint64_t limit,
                                        const uint64_t bytes[USE_COUNT]);

/* Packs a DiagnoseResponse, which takes less than MAX_MESSAGE_BYTES / 4, and returns its size.
 * Two of them, one after the other, are one with the findings of both. */
size_t pack_diagnosis(struct diagnosis *diagnosis, uint8_t *to);

#endif
