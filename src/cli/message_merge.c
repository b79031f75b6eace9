#include "cli/message_merge.h"

#include "base/util.h"
#include "cli/output/show.h"

#include <stdlib.h>

#define MAX_MERGED_MIB 256

bool message_merge_add(struct message_merge *merge, const ProtobufCMessage *message)
{
    size_t bytes = merge->bytes + protobuf_c_message_get_packed_size(message);
    if (bytes > MAX_MERGED_MIB * MIB) {
        show_line(stderr, "The answer has more than %d MiB. Read it with a client library.",
                  MAX_MERGED_MIB);
        return false;
    }
    uint8_t *data = realloc(merge->data, bytes + 1);
    if (!data)
        return show_out_of_memory();
    protobuf_c_message_pack(message, data + merge->bytes);
    *merge = (struct message_merge){message->descriptor, data, bytes};
    return true;
}

void *message_merge_finish(struct message_merge *merge, bool is_wanted)
{
    void *whole = NULL;
    if (is_wanted) {
        whole = protobuf_c_message_unpack(merge->type, NULL, merge->bytes, merge->data);
        if (!whole)
            show_out_of_memory();
    }
    free(merge->data);
    *merge = (struct message_merge){0};
    return whole;
}
