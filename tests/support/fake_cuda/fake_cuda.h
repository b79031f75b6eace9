/* What a test may ask the fake CUDA. Exported by its libcuda.so.1; safe from any thread. */
#ifndef RECURD_FAKE_CUDA_H
#define RECURD_FAKE_CUDA_H

/* Some violations show only when the work runs, so synchronise before asking. */
int fake_cuda_violations(void);

/* "" if there has been none. The next violation overwrites the text. */
const char *fake_cuda_last_violation(void);

/* Allocations, reservations, pages, streams, events, modules, graphs, handles and descriptors
 * that were never destroyed, and starts of NVML that were never shut down. */
int fake_cuda_live_objects(void);

/* Uploads from pinned memory that were free to run beside unfinished compute on another stream. */
int fake_cuda_overlapped_copies(void);

/* Calls that RECURD_FAKE_CUDA_FAULT has made fail. A sweep ends when a run leaves this at 0. */
int fake_cuda_injected_faults(void);

/* Kernels launched directly: neither capturing one nor replaying it counts. */
int fake_cuda_kernel_launches(void);

/* The name of a kernel that has been neither launched nor captured; "" if there is none. */
const char *fake_cuda_unused_kernel(void);

int fake_cuda_graph_launches(void);

/* Waits for an event or a stream during which a real driver would have kept a core busy. */
int fake_cuda_spinning_waits(void);

/* Forgets counts, faults, a sticky error and whatever released contexts leaked, and reads the
 * environment again. */
void fake_cuda_reset(void);

#endif
