/* A daemon's answer as JSON, under the names that proto/ gives its fields. */
#ifndef RECURD_CLI_REPORT_H
#define RECURD_CLI_REPORT_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

bool report_print_json(const ProtobufCMessage *message);

#endif
