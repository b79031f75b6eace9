/* The memory that a worker shares with one client: a stream's slots, and then a page of flags.
 * The client can change any of it at any time, but not its size, so that no access can fault. */
#ifndef RECURD_MEMORY_LINK_REGION_H
#define RECURD_MEMORY_LINK_REGION_H

#include "base/link_signals.h"
#include "memory/slots.h"

static inline volatile uint8_t *link_region_flag(const struct slots *slots, enum link_flag flag)
{
    return slots->memory + slots_bytes(slots->request_slots) + flag;
}

/* Maps a new one, and returns a descriptor for the client, or -1. */
int link_region_create(struct slots *slots, uint32_t request_slots, struct error *error);
/* Returns its pages to the system, even if the client still maps them. */
void link_region_discard(struct slots *slots);

#endif
