#include "wire/report.h"

#include <inttypes.h>
#include <math.h>

/* JSON has no number for these, so they are spelt as in protobuf's own JSON. */
static json_t *real_of(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

/* A later daemon may send a value that has no name here. */
static json_t *name_of(const ProtobufCEnumDescriptor *type, int value)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
    return known ? json_string(known->name) : json_integer(value);
}

static json_t *count_of(uint64_t value)
{
    return value <= INT64_MAX ? json_integer((json_int_t)value) : json_sprintf("%" PRIu64, value);
}

/* The value at `index` among those that start at `values`. No message contains itself, so the
 * recursion is as deep as the proto files are. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_t *value_of(const ProtobufCFieldDescriptor *field, const void *values, size_t index)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(((const protobuf_c_boolean *)values)[index]);
    case PROTOBUF_C_TYPE_UINT32:
        return json_integer(((const uint32_t *)values)[index]);
    case PROTOBUF_C_TYPE_UINT64:
        return count_of(((const uint64_t *)values)[index]);
    case PROTOBUF_C_TYPE_SINT64:
        return json_integer(((const int64_t *)values)[index]);
    case PROTOBUF_C_TYPE_DOUBLE:
        return real_of(((const double *)values)[index]);
    case PROTOBUF_C_TYPE_ENUM:
        return name_of(field->descriptor, ((const int *)values)[index]);
    case PROTOBUF_C_TYPE_STRING:
        return json_string(((char *const *)values)[index]);
    case PROTOBUF_C_TYPE_MESSAGE:
        return report_of(((const ProtobufCMessage *const *)values)[index]);
    default:
        return NULL;
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
static json_t *list_of(const ProtobufCFieldDescriptor *field, const char *message)
{
    json_t *list = json_array();
    const void *values = *(const void *const *)(message + field->offset);
    for (size_t i = 0; list && i < *(const size_t *)(message + field->quantifier_offset); i++) {
        if (json_array_append_new(list, value_of(field, values, i)) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

// NOLINTNEXTLINE(misc-no-recursion)
json_t *report_of(const ProtobufCMessage *message)
{
    json_t *object = message ? json_object() : json_null();
    for (unsigned i = 0; message && object && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
            *(const uint32_t *)((const char *)message + field->quantifier_offset) != field->id)
            continue;
        json_t *value = field->label == PROTOBUF_C_LABEL_REPEATED
                            ? list_of(field, (const char *)message)
                            : value_of(field, (const char *)message + field->offset, 0);
        if (json_object_set_new(object, field->name, value) != 0) {
            json_decref(object);
            object = NULL;
        }
    }
    return object;
}
