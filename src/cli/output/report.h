/* A daemon's answer as JSON, under the names that proto/ gives its fields. */
#ifndef RECURD_CLI_OUTPUT_REPORT_H
#define RECURD_CLI_OUTPUT_REPORT_H

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Every field is present. NULL if a string is not UTF-8, or memory is short. */
json_t *report_of(const ProtobufCMessage *message);
/* Prints it in ASCII, so that no name can act on a terminal, and releases it. NULL is a failure. */
bool report_print(json_t *report);

#endif
