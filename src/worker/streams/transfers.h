/* The commands that read, write and reset variables. */
#ifndef RECURD_WORKER_STREAMS_TRANSFERS_H
#define RECURD_WORKER_STREAMS_TRANSFERS_H

#include "worker/streams/runner.h"

bool transfer_begin(struct runner *runner, const Recurd__V1__Command *message);
/* Stores the next bytes of a write. */
bool transfer_fill(struct runner *runner, const uint8_t *data, size_t bytes);
/* Puts what is read from `*offset` on into the replies, as far as they have room. */
bool transfer_emit(struct runner *runner, struct replies *replies, uint64_t sequence,
                   size_t *offset);
/* Sets `bytes` to the size of the variables. Those of a read are then still to be emitted. */
bool transfer_apply(struct runner *runner, size_t *bytes, struct error *error);
void transfer_release(struct runner *runner);

#endif
