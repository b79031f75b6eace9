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

Recurd__V1__Memory *memory_message_fill(struct memory_message *message, uint64_t limit,
                                        const uint64_t bytes[USE_COUNT])
{
    recurd__v1__memory__init(&message->memory);
    message->memory.limit_bytes = limit;
    message->memory.n_uses = USE_COUNT;
    message->memory.uses = message->pointers;
    for (enum memory_use use = 0; use < USE_COUNT; use++) {
        Recurd__V1__MemoryUse *line = message->pointers[use] = &message->uses[use];
        recurd__v1__memory_use__init(line);
        line->name = (char *)memory_use_name(use);
        line->bytes = bytes[use];
        message->memory.used_bytes += bytes[use];
    }
    return &message->memory;
}

size_t pack_diagnosis(struct diagnosis *diagnosis, uint8_t *to)
{
    Recurd__V1__Finding findings[MAX_FINDINGS], *pointers[MAX_FINDINGS];
    for (size_t i = 0; i < diagnosis->count; i++) {
        struct finding *finding = &diagnosis->findings[i];
        pointers[i] = &findings[i];
        recurd__v1__finding__init(&findings[i]);
        findings[i].topic = (char *)finding->topic;
        findings[i].is_problem = finding->is_problem;
        findings[i].statement = finding->text.statement;
        findings[i].remedy = finding->text.hint;
    }
    Recurd__V1__DiagnoseResponse response = RECURD__V1__DIAGNOSE_RESPONSE__INIT;
    response.n_findings = diagnosis->count;
    response.findings = pointers;
    return recurd__v1__diagnose_response__pack(&response, to);
}
