/* Small things that every part uses. */
#ifndef RECURD_BASE_UTIL_H
#define RECURD_BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(amount, unit) (((amount) + (unit) - 1) / (unit))
#define ROUND_UP(amount, unit) (DIVIDE_UP(amount, unit) * (unit))

static inline uint64_t monotonic_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* Since 1970. */
static inline double wall_clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#endif
