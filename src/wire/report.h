/* A message as JSON, under the names that proto/ gives its fields. */
#ifndef RECURD_WIRE_REPORT_H
#define RECURD_WIRE_REPORT_H

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* Every field is present. NULL if a string is not UTF-8, or memory is short. */
json_t *report_of(const ProtobufCMessage *message);

#endif
