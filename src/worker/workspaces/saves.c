#include "worker/workspaces/saves.h"

#include "engine/runtime/snapshots/snapshot_format.h"
#include "memory/host.h"
#include "worker/scheduling/scheduler.h"
#include "worker/worker.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/snapshot_writer.h"

#include <stdlib.h>
#include <string.h>

#define PIECE_BYTES MIB
/* Each that has begun holds a descriptor and its header, which the worker's allowance must cover.
 * One of these places is only for saves that are quick. */
#define MAX_BEGUN 3

/* Freed once `on_end` has been called, and the writer has let go of its file. */
struct save {
    struct save_request request; /* its `loaded` is NULL once it has been dropped */
    struct snapshot_source source;
    struct snapshot_file file;
    struct stamp stamp; /* of what is being saved */
    bool is_large, has_begun, is_read, has_ended;
    struct error error;
    struct save *next;
    uint8_t note[];
};

static void unlink_save(struct saves *saves, struct save *save)
{
    struct save **link = &saves->first;
    while (*link != save)
        link = &(*link)->next;
    *link = save->next;
    save->next = NULL;
}

static void append(struct saves *saves, struct save *save)
{
    struct save **end = &saves->first;
    while (*end)
        end = &(*end)->next;
    *end = save;
}

static bool is_wanted(const struct save *save)
{
    return save->request.loaded && save->error.code == ERROR_NONE;
}

static void detach(struct save *save)
{
    if (save->request.loaded)
        save->request.loaded->save = NULL;
    save->request.loaded = NULL;
}

/* False if the writer is still busy. */
static bool collect(struct saves *saves, int milliseconds)
{
    struct save *save = saves->writing;
    if (!save)
        return true;
    if (!writer_wait(&saves->writer, milliseconds))
        return false;
    const struct write_request *request = &saves->writer.request;
    if (request->earlier_error.code != ERROR_NONE) {
        saves->unflushed->error = request->earlier_error;
        saves->unflushed->has_ended = true;
    }
    if (request->error.code != ERROR_NONE)
        save->error = request->error;
    save->has_ended = !save->file.is_open;
    saves->unflushed = save->has_ended ? NULL : save;
    saves->writing = NULL;
    return true;
}

static bool begin(struct save *save)
{
    struct loaded_workspace *loaded = save->request.loaded;
    save->has_begun = true;
    save->stamp = loaded_workspace_stamp(loaded);
    save->stamp.applied.sequence += save->request.is_a_command;
    return snapshot_source_open(&save->source, loaded->workspace, save->request.only_graph,
                                save->stamp.applied, save->request.note, &save->error);
}

/* A save that may be dropped begins only when its turn comes, and steps may be in flight by then.
 */
static bool has_changed(const struct save *save)
{
    struct stamp now = loaded_workspace_stamp(save->request.loaded);
    return now.version != save->stamp.version || now.graphs_version != save->stamp.graphs_version;
}

static void write_piece(struct saves *saves, struct save *save)
{
    struct write_request request = {.file = &save->file, .data = saves->piece};
    if (saves->unflushed && saves->unflushed != save)
        request.earlier = &saves->unflushed->file;
    if (is_wanted(save) && !save->request.is_required && has_changed(save))
        detach(save);
    if (is_wanted(save) && (save->has_begun || begin(save)))
        snapshot_source_read(&save->source, saves->piece, PIECE_BYTES, &request.bytes,
                             &save->error);
    request.abandons = !is_wanted(save);
    request.commits = save->is_read = !request.abandons && save->source.bytes_left == 0;
    unlink_save(saves, save);
    append(saves, save);
    saves->writing = save;
    writer_begin(&saves->writer, request);
}

/* What has been dropped goes first, since a later save of its workspace has the same file. */
static struct save *next_to_write(const struct saves *saves, struct save *wanted)
{
    int begun = 0;
    for (struct save *save = saves->first; save; save = save->next) {
        if (!save->has_ended && !is_wanted(save))
            return save;
        begun += save->has_begun && !save->has_ended;
    }
    for (struct save *save = saves->first; !wanted && save; save = save->next)
        if (!save->has_ended && (save->has_begun || begun + save->is_large < MAX_BEGUN))
            return save;
    return wanted;
}

static void conclude(struct worker *worker, struct save *save)
{
    struct save_request request = save->request;
    const struct error *error = save->error.code == ERROR_NONE ? NULL : &save->error;
    unlink_save(&worker->saves, save);
    detach(save);
    snapshot_source_close(&save->source);
    if (request.loaded && !request.path && !error)
        loaded_workspace_note_save(request.loaded, save->stamp);
    if (request.loaded && request.on_end)
        request.on_end(&request, error);
    scheduler_wake_all(&worker->scheduler);
    free(save);
}

static void finish(struct worker *worker, struct save *save)
{
    struct saves *saves = &worker->saves;
    while (!save->has_ended)
        if (collect(saves, -1) && !save->has_ended)
            write_piece(saves, next_to_write(saves, save));
    conclude(worker, save);
}

void save_make_way(struct worker *worker, struct loaded_workspace *loaded)
{
    if (loaded->save && loaded->save->request.is_required)
        finish(worker, loaded->save);
    else
        save_cancel(worker, loaded, NULL);
}

void save_cancel(struct worker *worker, struct loaded_workspace *loaded, const struct error *reason)
{
    struct save *save = loaded->save;
    if (!save)
        return;
    while (save->is_read && !save->has_ended)
        collect(&worker->saves, -1);
    if (save->has_ended && !save->request.path && save->error.code == ERROR_NONE)
        loaded_workspace_note_save(loaded, save->stamp);
    struct save_request request = save->request;
    detach(save);
    if (reason && request.on_end)
        request.on_end(&request, reason);
}

void save_disown(struct worker *worker, struct loaded_workspace *loaded, const void *owner)
{
    if (loaded->save && loaded->save->request.owner == owner)
        save_cancel(worker, loaded, NULL);
}

bool save_holds_back(const struct loaded_workspace *loaded)
{
    return loaded->save && loaded->save->request.is_required;
}

bool save_start(struct worker *worker, struct save_request request, struct error *error)
{
    struct saves *saves = &worker->saves;
    struct loaded_workspace *loaded = request.loaded;
    save_make_way(worker, loaded);
    if (!saves->piece)
        saves->piece = host_allocate(PIECE_BYTES, error);
    if (!saves->piece || !writer_open(&saves->writer, error))
        return false;
    struct save *save = malloc(sizeof *save + request.note.bytes);
    if (!save)
        return FAIL_OUT_OF_MEMORY(error);
    *save = (struct save){request, .stamp = loaded_workspace_stamp(loaded),
                          .is_large = !loaded_workspace_saves_quickly(loaded)};
    if (request.note.bytes > 0)
        save->request.note.data = memcpy(save->note, request.note.data, request.note.bytes);
    struct snapshot_path own = snapshot_path(&worker->settings, loaded->budget.id);
    snapshot_file_name(&save->file, request.path ? request.path : own.text);
    save->request.path = request.path ? save->file.path : NULL;
    append(saves, loaded->save = save);
    return true;
}

static void keep_outcome(const struct save_request *request, const struct error *error)
{
    *(struct error *)request->owner = error ? *error : (struct error){0};
}

bool save_now(struct worker *worker, struct save_request request, struct error *error)
{
    struct error outcome;
    request.is_required = true;
    request.on_end = keep_outcome;
    request.owner = &outcome;
    if (!save_start(worker, request, error))
        return false;
    finish(worker, request.loaded->save);
    if (outcome.code != ERROR_NONE)
        *error = outcome;
    return outcome.code == ERROR_NONE;
}

static struct save *first_ended(const struct saves *saves)
{
    struct save *save = saves->first;
    while (save && !save->has_ended)
        save = save->next;
    return save;
}

int saves_run(struct worker *worker, uint64_t microseconds)
{
    struct saves *saves = &worker->saves;
    uint64_t deadline = saves->first ? monotonic_microseconds() + microseconds : 0;
    for (bool has_fed = false; saves->first; has_fed = true) {
        uint64_t now = monotonic_microseconds();
        if ((has_fed && now >= deadline) ||
            !collect(saves, (int)((deadline - LESSER(now, deadline)) / 1000)))
            return saves->writer.done;
        for (struct save *ended; (ended = first_ended(saves));)
            conclude(worker, ended);
        struct save *next = saves->writing ? NULL : next_to_write(saves, NULL);
        if (next)
            write_piece(saves, next);
    }
    if (saves->piece)
        host_release(saves->piece, PIECE_BYTES);
    saves->piece = NULL;
    return -1;
}

void saves_close(struct worker *worker)
{
    while (saves_run(worker, 1000000) >= 0)
        continue;
    writer_close(&worker->saves.writer);
}
