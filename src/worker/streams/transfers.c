/* Writing, reading and resetting variables. No call is being answered meanwhile, so pieces of
 * a file go through the worker's buffer for responses. */
#include "worker/streams/transfers.h"

#include "worker/streams/replies.h"
#include "worker/workspaces/loaded_workspace.h"

#include <stdlib.h>
#include <string.h>

/* Larger contents go to a file rather than have anything give way to them. */
#define ALWAYS_IN_MEMORY_BYTES (64 * KIB)

void transfer_release(struct runner *runner)
{
    struct transfer *transfer = &runner->transfer;
    struct budget *budget = &runner->loaded->budget.budget;
    scratch_file_close(&transfer->file);
    if (transfer->charged_bytes > 0) {
        free((void *)transfer->variables);
        budget->release(budget, (struct charge){USE_STAGING, transfer->charged_bytes, 0});
    }
    *transfer = (struct transfer){0};
}

static bool take_room(struct runner *runner, size_t list_bytes, size_t content_bytes,
                      struct error *error)
{
    struct transfer *transfer = &runner->transfer;
    const struct worker_settings *settings = &runner->worker->settings;
    struct budget *budget = &runner->loaded->budget.budget;
    struct charge charge = {USE_STAGING, list_bytes + content_bytes, 0};
    if (charge.host_bytes <= sizeof transfer->own_room) {
        transfer->variables = (const struct variable **)transfer->own_room;
        transfer->contents = transfer->own_room + list_bytes;
        return true;
    }
    bool may_spill = settings->has_disk && content_bytes > ALWAYS_IN_MEMORY_BYTES;
    bool is_reserved = may_spill && budget->reserve_if_free(budget, charge);
    bool spills = may_spill && !is_reserved &&
                  scratch_file_open(&transfer->file, settings->snapshot_directory, error) &&
                  scratch_file_extend(&transfer->file, 0, content_bytes, error);
    /* If the disk is full, other work has to make room after all. */
    if (!spills)
        scratch_file_close(&transfer->file);
    charge.host_bytes -= spills ? content_bytes : 0;
    if (!is_reserved && !budget->reserve(budget, charge, error)) {
        if (!error->fits_later && !settings->has_disk)
            text_copy(error->hint, sizeof error->hint,
                      "Put --state-dir on a disk, or give the daemon more with --host-memory.");
        return false;
    }
    transfer->charged_bytes = charge.host_bytes;
    transfer->variables = (const struct variable **)malloc(charge.host_bytes);
    if (!transfer->variables)
        return FAIL_OUT_OF_MEMORY(error);
    transfer->contents = (uint8_t *)transfer->variables + list_bytes;
    return true;
}

bool transfer_begin(struct runner *runner, const Recurd__V1__Command *message)
{
    /* The three actions that name variables share this member. */
    const Recurd__V1__VariableNames *names = message->write_variables;
    const struct variables *all = &runner->loaded->workspace->variables;
    if (names->n_names > MAX_VARIABLES)
        return FAIL(&runner->failure, ERROR_INVALID, "Name each variable once.",
                    "The command names %zu variables, and the limit is %d", names->n_names,
                    MAX_VARIABLES);
    const struct variable *found[MAX_VARIABLES];
    size_t content_bytes = 0;
    for (size_t i = 0; i < names->n_names; i++) {
        found[i] = variables_find(all, names->names[i], &runner->failure);
        if (!found[i])
            return false;
        if (runner->command.action == ACTION(WRITE_VARIABLES))
            content_bytes += shape_bytes(found[i]->shape);
    }
    /* A write names each variable once, or it could fill the disk with one. */
    if (content_bytes > loaded_workspace_variable_bytes(runner->loaded) + ALWAYS_IN_MEMORY_BYTES)
        return FAIL(&runner->failure, ERROR_INVALID, "Name each variable once.",
                    "The command writes more bytes than the workspace's variables have");
    bool is_whole = content_bytes > 0 && message->data.len == content_bytes;
    if (!take_room(runner, (names->n_names + 1) * sizeof *found, is_whole ? 0 : content_bytes,
                   &runner->failure))
        return false;
    if (is_whole)
        runner->transfer.contents = message->data.data;
    memcpy((void *)runner->transfer.variables, (void *)found, names->n_names * sizeof *found);
    runner->transfer.count = names->n_names;
    runner->command.input_bytes = content_bytes;
    return true;
}

bool transfer_fill(struct runner *runner, const uint8_t *data, size_t bytes)
{
    struct transfer *transfer = &runner->transfer;
    size_t offset = runner->command.filled_bytes;
    if (transfer->file.is_open)
        return scratch_file_write(&transfer->file, offset, data, bytes, &runner->failure);
    if (transfer->contents + offset != data)
        memcpy(transfer->contents + offset, data, bytes);
    return true;
}

bool transfer_emit(struct runner *runner, struct replies *replies, uint64_t sequence,
                   size_t *offset)
{
    const struct transfer *transfer = &runner->transfer;
    for (size_t i = 0, start = 0; i < transfer->count; i++) {
        size_t end = start + shape_bytes(transfer->variables[i]->shape);
        while (*offset < end) {
            size_t bytes = end - *offset;
            uint8_t *place = replies_reserve(replies, sequence, &bytes);
            if (bytes == 0)
                return true;
            if (!workspace_read(runner->loaded->workspace, transfer->variables[i], *offset - start,
                                place, bytes, &runner->failure))
                return false;
            replies_commit(replies, bytes);
            *offset += bytes;
        }
        start = end;
    }
    return true;
}

static bool write_variable(struct runner *runner, const struct variable *variable, size_t offset,
                           struct error *error)
{
    struct transfer *transfer = &runner->transfer;
    struct workspace *workspace = runner->loaded->workspace;
    size_t total = shape_bytes(variable->shape);
    if (!transfer->file.is_open) {
        bool resets = runner->command.action == ACTION(RESET_VARIABLES);
        return workspace_write(workspace, variable, 0, resets ? NULL : transfer->contents + offset,
                               total, error);
    }
    uint8_t *piece = runner->worker->response;
    for (size_t done = 0; done < total; done += MAX_MESSAGE_BYTES) {
        size_t bytes = LESSER(total - done, MAX_MESSAGE_BYTES);
        if (!scratch_file_read(&transfer->file, offset + done, piece, bytes, error) ||
            !workspace_write(workspace, variable, done, piece, bytes, error))
            return false;
    }
    return true;
}

/* A read takes its bytes from the variables as they go into the replies. */
bool transfer_apply(struct runner *runner, size_t *bytes, struct error *error)
{
    bool reads = runner->command.action == ACTION(READ_VARIABLES);
    size_t offset = 0;
    for (size_t i = 0; i < runner->transfer.count; i++) {
        const struct variable *variable = runner->transfer.variables[i];
        if (!reads && !write_variable(runner, variable, offset, error))
            return false;
        offset += shape_bytes(variable->shape);
    }
    runner->loaded->workspace->applied.sequence = runner->command.sequence;
    if (!reads)
        transfer_release(runner);
    *bytes = offset;
    return true;
}
