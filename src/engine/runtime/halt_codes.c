#include "engine/runtime/halt_codes.h"

#include <inttypes.h>

void halts_explain(struct workspace *workspace, const struct program *program, int32_t code,
                   struct error *error)
{
    struct backend *backend = workspace->backend;
    int32_t words[2];
    device_stream_select(&workspace->stream);
    if (!backend->download(backend, words, program->halt_flag, sizeof words, error) ||
        !backend->wait(backend, NULL, error) || !workspace_clear_halt(workspace, error))
        return;
    const struct instruction *at = program->first;
    while (at && at->halt_code != code)
        at = at->next;
    uint64_t step = workspace->applied.step + 1;
    if (at) {
        at->explain_halt(at, words[1], error);
        if (program->trains)
            error_prefix(error, "Step %" PRIu64 " was not applied", step);
        return;
    }
    if (!program->trains) {
        error_set(error, ERROR_NOT_FINITE, "Scale the inputs.",
                  "A loss or a gradient is not finite");
        return;
    }
    error_set(error, ERROR_NOT_FINITE,
              "The weights are as they were before it. Lower the learning rate, or scale the "
              "inputs and targets.",
              "The loss or a gradient is not finite, or too large to square, at step %" PRIu64,
              step);
    error->step = step;
}

void halts_drop_hold(struct workspace *workspace, uint64_t handle)
{
    struct error ignored;
    struct hold *hold = workspace_find_hold(workspace, handle, &ignored);
    if (hold)
        workspace_drop_hold(workspace, hold);
}
