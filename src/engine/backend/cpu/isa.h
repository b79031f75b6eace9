/* The arithmetic is compiled once for each instruction set, with CPU_ISA naming it. */
#ifndef RECURD_ENGINE_BACKEND_CPU_ISA_H
#define RECURD_ENGINE_BACKEND_CPU_ISA_H

#include "engine/backend/cpu/threads.h"
#include "engine/ir/instruction.h"

/* An absent operand is NULL, and so is memory that the instruction has none of. */
typedef void isa_function(struct team *team, const struct instruction *instruction,
                          float *const *operands, float *scratch, float *kept);

struct isa {
    const char *name;
    void (*prepare)(const struct team *team, struct instruction *instruction);
    isa_function *execute;
    isa_function *fill_kept; /* for an instruction that `prepare` has given memory to keep */
    /* Whether two independent instructions are faster with one thread each. The two of a pair are
     * prepared and executed with no team. */
    bool (*can_pair)(const struct team *team, const struct instruction *first,
                     const struct instruction *second);
};

extern const struct isa isa_baseline, isa_avx2, isa_avx512;

/* Gives each compilation's functions names of their own. */
#define ISA_JOIN(name, isa) name##_##isa
#define ISA_EXPAND(name, isa) ISA_JOIN(name, isa)
#define FOR_ISA(name) ISA_EXPAND(name, CPU_ISA)

#endif
