/* What a test may ask the stand-in. Exported by its libcuda.so.1; safe from any thread. */
#ifndef RECURD_STANDIN_H
#define RECURD_STANDIN_H

/* Some violations show only when the work runs, so synchronise before asking. */
int standin_violations(void);

/* "" if there has been none. The next violation overwrites the text. */
const char *standin_last_violation(void);

/* Allocations, reservations, pages, streams, events, modules, graphs, handles and descriptors
 * that were never destroyed, and starts of NVML that were never shut down. */
int standin_live_objects(void);

/* Uploads from pinned memory that were free to run beside unfinished compute on another stream. */
int standin_overlapped_copies(void);

/* Calls that RECURD_STANDIN_FAULT has made fail. A sweep ends when a run leaves this at 0. */
int standin_injected_faults(void);

/* Kernels launched directly: neither capturing one nor replaying it counts. */
int standin_kernel_launches(void);

/* The name of a kernel that has been neither launched nor captured; "" if there is none. */
const char *standin_unused_kernel(void);

int standin_graph_launches(void);

/* RNN passes queued with the persistent algorithm, directly or by a graph. */
int standin_persistent_passes(void);

/* Waits for an event or a stream during which a real driver would have kept a core busy. */
int standin_spinning_waits(void);

/* Forgets counts, faults, a sticky error and whatever released contexts leaked, and reads the
 * environment again. */
void standin_reset(void);

#endif
