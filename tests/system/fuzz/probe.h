/* What the server, its workers and probe.py share, in the file RECURD_PROBE_FILE. */
#ifndef RECURD_TESTS_PROBE_H
#define RECURD_TESTS_PROBE_H

#include <stdatomic.h>
#include <stdint.h>

#define EDGE_PLACES (1 << 20)

/* A countdown acts once, as it reaches 0. */
struct probe {
    _Atomic int64_t edges_found;
    _Atomic int64_t allocations_to_failure, library_allocations_to_failure;
    _Atomic int64_t writes_to_garbling;
    int64_t garbled_place, garbled_value, garbled_bytes;
    uint8_t edges[EDGE_PLACES];
};

/* NULL without the file. */
extern struct probe *probe;

#endif
