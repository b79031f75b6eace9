/* Makes one message of several of a type. Packed and put end to end, their lists are joined. */
#ifndef RECURD_CLI_MESSAGE_MERGE_H
#define RECURD_CLI_MESSAGE_MERGE_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Starts as zeros. */
struct joining {
    const ProtobufCMessageDescriptor *type;
    uint8_t *data;
    size_t bytes;
};

/* Both say why on standard error if they fail. */
bool joining_add(struct joining *joining, const ProtobufCMessage *message);
/* Frees what was added. If `is_wanted`, returns the whole, to be freed with recurd_free. */
void *joining_finish(struct joining *joining, bool is_wanted);

#endif
