/* Makes one message of several of a type. Packed and put end to end, their lists are joined. */
#ifndef RECURD_CLI_MESSAGE_MERGE_H
#define RECURD_CLI_MESSAGE_MERGE_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Starts as zeros. */
struct message_merge {
    const ProtobufCMessageDescriptor *type;
    uint8_t *data;
    size_t bytes;
};

/* Both say why on standard error if they fail. */
bool message_merge_add(struct message_merge *merge, const ProtobufCMessage *message);
/* Frees what was added. If `is_wanted`, returns the whole, to be freed with recurd_free. */
void *message_merge_finish(struct message_merge *merge, bool is_wanted);

#endif
