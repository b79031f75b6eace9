/* Passes a descriptor to another process, with some bytes on a unix socket. */
#ifndef RECURD_BASE_DESCRIPTORS_H
#define RECURD_BASE_DESCRIPTORS_H

#include <stdbool.h>
#include <stddef.h>

/* Does not wait, so the socket must have room for the bytes. */
bool send_with_descriptor(int socket, const void *data, size_t bytes, int descriptor);
/* Waits for all the bytes. Returns the descriptor, or -1 if none came. */
int receive_with_descriptor(int socket, void *data, size_t bytes);

#endif
