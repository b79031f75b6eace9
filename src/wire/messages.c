#include "wire/messages.h"

static void *take_from_pool(void *pool, size_t bytes)
{
    return pool_take(pool, bytes);
}

static void leave_in_pool(void *pool, void *memory)
{
    (void)pool, (void)memory;
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t bytes,
                     struct pool *pool, struct error *error)
{
    ProtobufCAllocator allocator = {take_from_pool, leave_in_pool, pool};
    void *message = protobuf_c_message_unpack(type, &allocator, bytes, data);
    if (!message && pool->refused)
        error_set(error, ERROR_EXHAUSTED, "Put fewer parts in each message.",
                  "A %s would take more than %s once unpacked", type->short_name,
                  text_bytes(pool->limit_bytes).text);
    else if (!message)
        error_set(error, ERROR_INVALID, "Generate the client from recurd's proto files.",
                  "The message is not a valid %s", type->short_name);
    return message;
}

void device_message_fill(struct device_message *message, struct device_report *report)
{
    recurd__v1__device__init(&message->device);
    message->device.name = report->name;
    message->device.description = report->description;
    message->device.n_warnings = report->warning_count;
    message->device.warnings = message->warnings;
    for (uint32_t i = 0; i < report->warning_count; i++)
        message->warnings[i] = report->warnings[i];
}
