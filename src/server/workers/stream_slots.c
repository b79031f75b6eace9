#include "server/workers/stream_slots.h"

bool stream_slots_have_room(const struct stream_slots *all, struct error *error)
{
    return all->count < MAX_STREAMS ||
           FAIL_FOR_NOW(error, "Try again when other work has ended.",
                        "The daemon has %d streams open, which is the limit", MAX_STREAMS);
}

bool stream_slots_take(struct stream_slots *all, uint32_t request_slots, struct slots *slots,
                       struct error *error)
{
    uint32_t region = 0;
    while (all->is_taken[region])
        region++;
    if (!slots_map(slots, all->file, region, request_slots, error))
        return false;
    all->is_taken[region] = true;
    all->count++;
    return true;
}

void stream_slots_return(struct stream_slots *all, struct slots *slots)
{
    if (!slots->memory)
        return;
    slots_unmap(slots);
    slots_discard(all->file, slots->region);
    all->is_taken[slots->region] = false;
    all->count--;
}
