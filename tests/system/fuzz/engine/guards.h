/* AddressSanitizer sees a pool's block or an arena as one object. These show it what is inside. */
#ifndef RECURD_TESTS_GUARDS_H
#define RECURD_TESTS_GUARDS_H

#include "engine/backend/backend.h"

/* There is one such back end. */
void guard_backend(struct backend *cpu);
/* Fills the arena with `filler`. Each instruction may then touch only its operands and its scratch
 * space in it, until the next call. NULL guards none. */
void guard_arena(const struct arena *arena, uint8_t filler);

#endif
