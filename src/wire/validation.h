/* A GPU's driver can overwrite a worker's memory, so the server checks all that a worker sends. */
#ifndef RECURD_WIRE_VALIDATION_H
#define RECURD_WIRE_VALIDATION_H

#include "wire/channel.h"

/* Whether a worker may send such a packet on that descriptor: the payload has its size, each text
 * ends, and each count and enumeration is in range. */
bool packet_is_valid(int descriptor, const struct packet *packet, const void *payload);

#endif
