/* The halt flag: two words that stay set until the host clears the first. That says why the step
 * halted, and the second holds the bits of the element at fault. runtime/halt_codes.h reads them.
 */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_HALT_H
#define RECURD_ENGINE_BACKEND_KERNELS_HALT_H

#include "engine/backend/kernels/dialect.h"

enum {
    HALT_NOT_FINITE = 1,
    FIRST_INSTRUCTION_HALT, /* from here on, each code is one instruction's own */
};

/* The first cause is kept, since later ones may only follow from it. */
INLINE void set_halt(GLOBAL int32_t *halt, int32_t code, int32_t element_bits)
{
    if (CLAIM_FLAG(halt, code))
        halt[1] = element_bits;
}

#endif
