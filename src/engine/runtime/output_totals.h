/* The running totals of a program's outputs over many steps. With FEATURE_DEVICE_METRICS they are
 * kept on the device, and otherwise on the host. A step that halts adds nothing to them. */
#ifndef RECURD_ENGINE_RUNTIME_OUTPUT_TOTALS_H
#define RECURD_ENGINE_RUNTIME_OUTPUT_TOTALS_H

#include "engine/compiler/program.h"

struct totals {
    struct budget *budget;
    const struct program *program;
    /* Each output's sums and their rounding errors, and then as many zeros. */
    struct arena device;
    bool is_cleared; /* since it was fitted */
    double *host;
    size_t host_bytes;
};

static inline bool totals_are_on_device(const struct totals *totals)
{
    return totals && uses_speedup(totals->program->backend, FEATURE_DEVICE_METRICS);
}

struct charge totals_charge(const struct program *program);

struct totals totals_empty(struct backend *backend, struct budget *budget);
/* No step may be using them for these. Fitting fails unless every output is float32. */
bool totals_fit(struct totals *totals, const struct program *program, struct error *error);
void totals_release(struct totals *totals);

/* On the device; each is queued. `first` counts the elements of the outputs before this one. */
bool totals_queue_clear_once(struct totals *totals, struct error *error);
bool totals_queue_reset(const struct totals *totals, struct error *error);
bool totals_queue_add(const struct totals *totals, size_t first, int32_t count, struct span output,
                      struct error *error);
/* On the host. */
void totals_add(struct totals *totals, const float *outputs, bool reset_first);

/* Stores them as one step's outputs would be. `to` is ready when a later fence has passed. */
bool totals_read(const struct totals *totals, uint8_t *to, struct error *error);

#endif
