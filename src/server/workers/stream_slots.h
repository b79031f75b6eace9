/* Which regions of the shared memory (memory/slots.h) are lent to streams. */
#ifndef RECURD_SERVER_WORKERS_STREAM_SLOTS_H
#define RECURD_SERVER_WORKERS_STREAM_SLOTS_H

#include "memory/slots.h"

struct stream_slots {
    int file;
    uint32_t count; /* with the links, which have regions of their own */
    bool is_taken[MAX_STREAMS];
};

bool stream_slots_have_room(const struct stream_slots *all, struct error *error);
/* Maps a free region, of which there must be one. */
bool stream_slots_take(struct stream_slots *all, uint32_t request_slots, struct slots *slots,
                       struct error *error);
/* Does nothing if `slots` was never mapped. */
void stream_slots_return(struct stream_slots *all, struct slots *slots);

#endif
