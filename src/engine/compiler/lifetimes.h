/* When each block of a program's arena is in use. Positions count instructions, from 1. */
#ifndef RECURD_ENGINE_COMPILER_LIFETIMES_H
#define RECURD_ENGINE_COMPILER_LIFETIMES_H

#include "engine/compiler/program.h"

/* Lists the blocks in order of birth, each with its last reader, and returns how many there are. */
size_t find_lifetimes(struct program *program, struct block **blocks);

#endif
