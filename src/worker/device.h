/* The worker's device: opening it, describing it, and giving it up after a fault. */
#ifndef RECURD_WORKER_DEVICE_H
#define RECURD_WORKER_DEVICE_H

#include "worker/worker.h"

/* Opens the back end that the settings ask for, and fills the report. */
bool open_device(struct worker *worker, struct error *error);

/* Raises the device's cap if other programs have freed memory. False if it stays as it is. */
bool follow_free_memory(struct worker *worker);
void report_counts(struct worker *worker);

/* Fails the call. If the failure has ruined the device, the process ends instead. */
void fail_call(struct worker *worker, uint64_t call, const struct error *error);

/* Packs a DiagnoseResponse, with the GPU's memory as it is now. */
size_t diagnose(struct worker *worker, uint8_t *to);

#endif
