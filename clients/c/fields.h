/* The program's messages may not be laid out like ours, so their fields are found by name. */
#ifndef RECURD_C_FIELDS_H
#define RECURD_C_FIELDS_H

#include <protobuf-c/protobuf-c.h>

/* NULL if that message, in the program's release, has none. */
static inline void *find_field(const void *message, const char *name)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
        ((const ProtobufCMessage *)message)->descriptor, name);
    return field ? (char *)message + field->offset : NULL;
}

#endif
