#include "cli/message_merge.h"

#include "base/util.h"
#include "cli/output/show.h"

#include <stdlib.h>

#define MAX_JOINED_MIB 256

bool joining_add(struct joining *joining, const ProtobufCMessage *message)
{
    size_t bytes = joining->bytes + protobuf_c_message_get_packed_size(message);
    if (bytes > MAX_JOINED_MIB * MIB) {
        show_line(stderr, "The answer has more than %d MiB. Read it with a client library.",
                  MAX_JOINED_MIB);
        return false;
    }
    uint8_t *data = realloc(joining->data, bytes + 1);
    if (!data)
        return show_out_of_memory();
    protobuf_c_message_pack(message, data + joining->bytes);
    *joining = (struct joining){message->descriptor, data, bytes};
    return true;
}

void *joining_finish(struct joining *joining, bool is_wanted)
{
    void *whole = NULL;
    if (is_wanted) {
        whole = protobuf_c_message_unpack(joining->type, NULL, joining->bytes, joining->data);
        if (!whole)
            show_out_of_memory();
    }
    free(joining->data);
    *joining = (struct joining){0};
    return whole;
}
