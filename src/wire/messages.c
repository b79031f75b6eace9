#include "wire/messages.h"

#include <string.h>

#define OUR_PACKAGE "recurd.v1"

static void *take_from_pool(void *pool, size_t bytes)
{
    return pool_take(pool, bytes);
}

static void leave_in_pool(void *pool, void *memory)
{
    (void)pool, (void)memory;
}

/* The message itself or a part of it, or NULL. No message type holds itself. */
// NOLINTNEXTLINE(misc-no-recursion)
static const ProtobufCMessage *find_unknown_fields(const ProtobufCMessage *message)
{
    const ProtobufCMessage *found = message->n_unknown_fields > 0 ? message : NULL;
    for (unsigned i = 0; !found && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *quantifier = (const char *)message + field->quantifier_offset;
        if (field->type != PROTOBUF_C_TYPE_MESSAGE || (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
                                                       *(const uint32_t *)quantifier != field->id))
            continue;
        const ProtobufCMessage *const *parts =
            (const ProtobufCMessage *const *)((const char *)message + field->offset);
        size_t count = *parts != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = *(const size_t *)quantifier;
            parts = (const ProtobufCMessage *const *)*parts;
        }
        for (size_t part = 0; !found && parts && part < count; part++)
            found = find_unknown_fields(parts[part]);
    }
    return found;
}

/* A later release sends a new field only when it is used, so ignoring one would do something else
 * than was asked. gRPC's own services may grow as they like. */
static bool check_known(const ProtobufCMessage *message, struct error *error)
{
    if (strcmp(message->descriptor->package_name, OUR_PACKAGE) != 0)
        return true;
    const ProtobufCMessage *later = find_unknown_fields(message);
    return !later || FAIL(error, ERROR_UNIMPLEMENTED, "Upgrade the daemon.",
                          "A %s has field %u, which recurd " RECURD_VERSION " does not know",
                          later->descriptor->short_name, later->unknown_fields->tag);
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t bytes,
                     struct pool *pool, struct error *error)
{
    ProtobufCAllocator allocator = {take_from_pool, leave_in_pool, pool};
    void *message = protobuf_c_message_unpack(type, &allocator, bytes, data);
    if (!message && pool->refused)
        (void)POOL_FAIL(pool, error, "Put fewer parts in each message.",
                        "A %s would take more than %s once unpacked", type->short_name,
                        text_bytes(pool->limit_bytes).text);
    else if (!message)
        error_set(error, ERROR_INVALID, "Generate the client from recurd's proto files.",
                  "The message is not a valid %s", type->short_name);
    return message && check_known(message, error) ? message : NULL;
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
        findings[i].topic = finding->topic;
        findings[i].is_absence = finding->is_absence;
        findings[i].is_problem = finding->is_problem;
        findings[i].statement = finding->text.statement;
        findings[i].remedy = finding->text.hint;
    }
    Recurd__V1__DiagnoseResponse response = RECURD__V1__DIAGNOSE_RESPONSE__INIT;
    response.n_findings = diagnosis->count;
    response.findings = pointers;
    return recurd__v1__diagnose_response__pack(&response, to);
}
