/* UploadDataset. Hashing and writing happen on libuv's threads, one piece at a
 * time; the next message is not read until the last is written. A copy that the daemon has already
 * is verified there too if it is in doubt, and replaced if it is damaged. */
#include "base/io.h"
#include "base/log.h"
#include "server/rpc/methods.h"
#include "server/storage/dataset_leases.h"
#include "server/transport/call_admission.h"
#include "server/workers/quotas.h"
#include "wire/checksums.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* A cgroup cannot reclaim dirty pages at once, so they are bounded, and entered on the ledger. */
#define DIRTY_UNIT_BYTES (4 * MIB)
#define MAX_EXTRA_DIRTY_UNITS 7
/* Of a file that an earlier call left, in one turn on a thread. */
#define REREAD_BYTES (64 * MIB)

/* The complete file that was there when the call began. */
struct stored_copy {
    int descriptor; /* -1 if there is none, or once it has been judged */
    ino_t inode;
    uint64_t bytes;
    bool is_damaged;
};

/* While `call->is_working`, a thread of the pool owns all of it. */
struct upload {
    struct bulk_task work;
    struct dataset_file file;
    struct stored_copy copy;
    struct dataset_name name;
    uint64_t size_bytes, synced_bytes, most_dirty_bytes;
    struct verification *verification;
    bool is_temporary, is_allocated, has_answered, is_complete;
    bool owes_lease_sync; /* the removal of its lease, by any call, may not be on the disk */
    struct error failure;
    size_t piece_bytes;
    uint8_t piece[MAX_MESSAGE_BYTES];
};

static uint64_t hashed_bytes(const struct upload *upload)
{
    return verification_done_bytes(upload->verification);
}

static bool fail_with_errno(struct upload *upload)
{
    dataset_explain_failure(upload->file.partial_path, &upload->failure);
    return false;
}

/* A full disk shows before any data has travelled, where the file system can tell. */
static bool allocate(struct upload *upload)
{
    upload->is_allocated = true;
    return fallocate(upload->file.descriptor, FALLOC_FL_KEEP_SIZE, 0, (off_t)upload->size_bytes) ==
               0 ||
           errno == EOPNOTSUPP || errno == EINVAL || fail_with_errno(upload);
}

/* On failure errno says why. */
static bool reread(struct upload *upload, int file, uint64_t bytes)
{
    uint64_t end = LESSER(bytes, hashed_bytes(upload) + REREAD_BYTES);
    while (hashed_bytes(upload) < end)
        if (!verification_read(upload->verification, file, end, upload->piece,
                               sizeof upload->piece))
            return false;
    return true;
}

static bool flush(struct upload *upload)
{
    upload->synced_bytes = upload->file.stored_bytes;
    return fdatasync(upload->file.descriptor) == 0 || fail_with_errno(upload);
}

static bool append(struct upload *upload)
{
    uint64_t dirty = upload->file.stored_bytes + upload->piece_bytes - upload->synced_bytes;
    if (dirty > upload->most_dirty_bytes && !flush(upload))
        return false;
    if (!write_all(upload->file.descriptor, upload->piece, upload->piece_bytes))
        return fail_with_errno(upload);
    /* The disk starts now, so that the next flush has little to wait for. */
    uint64_t stored = upload->file.stored_bytes;
    uint64_t ready = (stored + upload->piece_bytes) / DIRTY_UNIT_BYTES * DIRTY_UNIT_BYTES;
    if (ready > stored)
        sync_file_range(upload->file.descriptor, (off_t)(ready - DIRTY_UNIT_BYTES),
                        DIRTY_UNIT_BYTES, SYNC_FILE_RANGE_WRITE);
    verification_add(upload->verification, upload->piece, upload->piece_bytes);
    upload->file.stored_bytes += upload->piece_bytes;
    return true;
}

static bool complete(struct upload *upload)
{
    if (!verification_finish(upload->verification, &upload->failure) || !flush(upload))
        return false;
    /* Others may use it as soon as it has its name. */
    if (flock(upload->file.descriptor, LOCK_SH | LOCK_NB) != 0 ||
        rename(upload->file.partial_path, upload->file.path) != 0 ||
        !sync_directory_of(upload->file.path))
        return fail_with_errno(upload);
    return upload->is_complete = true;
}

static void sync_leases(uv_work_t *request)
{
    struct upload *upload = (struct upload *)request;
    upload->owes_lease_sync = false;
    dataset_leases_sync(&((struct call *)request->data)->server->datasets, &upload->failure);
}

/* What has failed on the disk cannot be trusted to go on from. */
static void work(uv_work_t *request)
{
    struct upload *upload = (struct upload *)request;
    bool ok = (upload->is_allocated || allocate(upload)) &&
              (upload->has_answered
                   ? append(upload)
                   : reread(upload, upload->file.descriptor, upload->file.stored_bytes) ||
                         fail_with_errno(upload)) &&
              (hashed_bytes(upload) < upload->size_bytes || complete(upload));
    if (ok)
        return;
    unlink(upload->file.partial_path);
    upload->synced_bytes = upload->file.stored_bytes;
}

static void close_file(struct call *call)
{
    struct upload *upload = call->state;
    verification_free(upload->verification);
    upload->verification = NULL;
    if (upload->copy.descriptor >= 0)
        close(upload->copy.descriptor);
    upload->copy.descriptor = -1;
    if (upload->file.descriptor < 0)
        return;
    dataset_lease_renew(&call->server->datasets, upload->name);
    close(upload->file.descriptor);
    upload->file.descriptor = -1;
    datasets_recount(&call->server->datasets);
    tmpfs_recount(&call->server->tmpfs);
}

static void start_work(struct call *call, uv_work_cb task);
static bool go_on_verifying(struct call *call, struct error *error);

static void flush_abandoned(uv_work_t *request)
{
    struct upload *upload = (struct upload *)request;
    upload->synced_bytes = upload->file.stored_bytes;
    if (fdatasync(upload->file.descriptor) != 0)
        unlink(upload->file.partial_path);
}

/* Ends it with its `failure`. Its dirty pages are written while they are still on the ledger, and
 * its lock goes before the status, since the client's next call may want the file. */
static void give_up(struct call *call)
{
    struct upload *upload = call->state;
    if (upload->file.descriptor >= 0 && upload->synced_bytes < upload->file.stored_bytes) {
        start_work(call, flush_abandoned);
        return;
    }
    close_file(call);
    call_finish(call, &upload->failure);
}

static void answer(struct call *call, uint64_t stored_bytes)
{
    struct upload *upload = call->state;
    Recurd__V1__UploadDatasetResponse response = RECURD__V1__UPLOAD_DATASET_RESPONSE__INIT;
    response.stored_bytes = stored_bytes;
    if (upload->is_temporary)
        response.lease_seconds = (double)call->server->settings.lease_milliseconds / 1000;
    call_send_message(call, &response);
}

static void conclude(struct call *call)
{
    struct upload *upload = call->state;
    upload->is_complete = true;
    if (upload->owes_lease_sync) {
        start_work(call, sync_leases);
        return;
    }
    close_file(call);
    answer(call, upload->size_bytes);
    call_finish(call, NULL);
}

static void work_ended(uv_work_t *request, int status)
{
    (void)status;
    struct call *call = request->data;
    struct upload *upload = call->state;
    call->is_working = false;
    call->active_at = call_now(call);
    if (upload->failure.code != ERROR_NONE || call->finished) {
        give_up(call);
    } else if (upload->is_complete) {
        conclude(call);
    } else if (upload->copy.descriptor >= 0) {
        if (!go_on_verifying(call, &upload->failure))
            give_up(call);
    } else if (hashed_bytes(upload) < upload->file.stored_bytes) {
        start_work(call, work);
    } else if (!upload->has_answered) {
        upload->has_answered = true;
        answer(call, upload->file.stored_bytes);
    } else {
        call_receive(call);
    }
    call_release(call);
}

static void start_work(struct call *call, uv_work_cb task)
{
    struct upload *upload = call->state;
    call->is_working = true;
    call_retain(call);
    upload->work.request.data = call;
    bulk_queue_work(&call->server->bulk, &call->server->loop, &upload->work, task, work_ended);
}

static void answer_sent(struct call *call)
{
    if (!call->finished)
        call_receive(call);
}

static bool take_piece(struct call *call, grpc_byte_buffer *message, struct error *error)
{
    struct upload *upload = call->state;
    uint64_t left = upload->size_bytes - upload->file.stored_bytes;
    if (!message)
        return FAIL(error, ERROR_INVALID, "Call again to send the rest.",
                    "The upload ended after %" PRIu64 " of %" PRIu64 " bytes",
                    upload->file.stored_bytes, upload->size_bytes);
    struct pool pool = {.limit_bytes = UNPACKED_STREAM_BYTES};
    uint8_t *packed = call->calls->message;
    const Recurd__V1__UploadDatasetRequest *request = message_unpack(
        REQUEST_TYPE(upload_dataset), packed, flatten_message(message, packed), &pool, error);
    bool ok =
        request && (request->data.len <= left ||
                    FAIL(error, ERROR_INVALID, "Send the bytes from stored_bytes on.",
                         "The upload runs past its size of %" PRIu64 " bytes", upload->size_bytes));
    upload->piece_bytes = ok ? request->data.len : 0;
    if (upload->piece_bytes > 0)
        memcpy(upload->piece, request->data.data, upload->piece_bytes);
    pool_clear(&pool);
    return ok;
}

static void piece_received(struct call *call, grpc_byte_buffer *message)
{
    struct upload *upload = call->state;
    if (take_piece(call, message, &upload->failure))
        start_work(call, work);
    else
        give_up(call);
}

static bool make_room(struct call *call, struct error *error)
{
    struct upload *upload = call->state;
    struct server *server = call->server;
    struct user *user = call->caller.user;
    uint64_t bytes = upload->size_bytes;
    /* The first worker must still be able to start. */
    uint64_t free_memory = ledger_free_bytes(&server->budget.ledger);
    free_memory -=
        devices_have_workers(&server->devices) ? 0 : LESSER(free_memory, WORKER_ALLOWANCE_BYTES);
    free_memory -= checksums_bytes(free_memory);
    return quotas_admit_disk(&server->leases, &server->datasets, user, bytes, "The data set",
                             error) &&
           datasets_make_room(&server->datasets, user->number, bytes, free_memory, error);
}

/* One that its user has stored never becomes temporary. */
static bool update_lease(struct call *call, bool is_new, struct error *error)
{
    struct upload *upload = call->state;
    const struct datasets *datasets = &call->server->datasets;
    upload->owes_lease_sync = !upload->is_temporary;
    if (!upload->is_temporary)
        return dataset_lease_remove(datasets, upload->name, error);
    dataset_lease_renew(datasets, upload->name);
    return !is_new || dataset_lease_add(datasets, upload->name, error);
}

static bool start_verification(struct call *call, uint64_t bytes, struct error *error)
{
    struct upload *upload = call->state;
    upload->verification = verification_start(call->server->settings.worker.dataset_directory,
                                              upload->name, bytes, error);
    return upload->verification != NULL;
}

static bool start_receiving(struct call *call, bool replaces, struct error *error)
{
    struct server *server = call->server;
    struct upload *upload = call->state;
    bool goes_on =
        datasets_locate(&server->datasets, upload->name, upload->size_bytes, &upload->file);
    bool begun = (goes_on || make_room(call, error)) &&
                 update_lease(call, !goes_on && !replaces, error) &&
                 datasets_begin(&server->datasets, &upload->file, error);
    upload->synced_bytes = upload->file.stored_bytes;
    tmpfs_recount(&server->tmpfs);
    if (!begun)
        return false;
    if (server->state.is_in_memory &&
        !budget_check_room(&server->budget, upload->size_bytes - upload->file.stored_bytes,
                           error)) {
        unlink(upload->file.partial_path);
        return false;
    }
    upload->most_dirty_bytes =
        (1 + admission_take_extra(call, DIRTY_UNIT_BYTES, MAX_EXTRA_DIRTY_UNITS)) *
        DIRTY_UNIT_BYTES;
    if (!start_verification(call, upload->size_bytes, error))
        return false;
    start_work(call, work);
    return true;
}

static bool accept_copy(struct call *call, struct error *error)
{
    const struct upload *upload = call->state;
    if (upload->copy.bytes != upload->size_bytes)
        return FAIL(error, ERROR_INVALID, "Give the size of the contents that have this SHA-256.",
                    "The data set has %" PRIu64 " bytes, not %" PRIu64, upload->copy.bytes,
                    upload->size_bytes);
    if (!update_lease(call, false, error))
        return false;
    futimens(upload->copy.descriptor, NULL);
    conclude(call);
    return true;
}

static bool replace_copy(struct call *call, struct error *error)
{
    struct upload *upload = call->state;
    log_event(LOG_WARNING, "A data set was damaged on the disk, and is being uploaded again.",
              "user", call->caller.user->name, "file", upload->file.path, NULL);
    struct stat status;
    /* Another call may have replaced it already. */
    if (stat(upload->file.path, &status) == 0 && status.st_ino == upload->copy.inode)
        unlink(upload->file.path);
    close_file(call);
    return start_receiving(call, true, error);
}

static void verify_copy(uv_work_t *request)
{
    struct upload *upload = (struct upload *)request;
    struct stored_copy *copy = &upload->copy;
    copy->is_damaged = !reread(upload, copy->descriptor, copy->bytes) ||
                       (hashed_bytes(upload) == copy->bytes &&
                        !verification_finish(upload->verification, &(struct error){0}));
}

static bool go_on_verifying(struct call *call, struct error *error)
{
    const struct upload *upload = call->state;
    if (upload->copy.is_damaged)
        return replace_copy(call, error);
    if (hashed_bytes(upload) == upload->copy.bytes)
        return accept_copy(call, error);
    start_work(call, verify_copy);
    return true;
}

/* A copy with no checksums has never been verified, or a worker has found fault with it. */
static bool take_up_copy(struct call *call, bool verifies, struct error *error)
{
    struct upload *upload = call->state;
    struct stored_copy *copy = &upload->copy;
    struct stat status;
    if (fstat(copy->descriptor, &status) != 0 || flock(copy->descriptor, LOCK_SH | LOCK_NB) != 0) {
        dataset_explain_failure(upload->file.path, error);
        return false;
    }
    copy->bytes = (uint64_t)status.st_size;
    copy->inode = status.st_ino;
    int checksums =
        checksums_open(call->server->settings.worker.dataset_directory, upload->name, copy->bytes);
    if (checksums >= 0)
        close(checksums);
    if (checksums >= 0 && !verifies)
        return accept_copy(call, error);
    if (!start_verification(call, copy->bytes, error))
        return false;
    start_work(call, verify_copy);
    return true;
}

static bool open_upload(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__UploadDatasetRequest *request = message;
    struct upload *upload = call->state;
    struct dataset_name name;
    upload->file.descriptor = upload->copy.descriptor = -1;
    if (request->data.len > 0)
        return FAIL(error, ERROR_INVALID, "Send it once the response has said where to start.",
                    "An upload's first message holds data");
    if (!dataset_name_check(&name, call->caller.user->number, request->dataset_id, error))
        return false;
    if (request->size_bytes == 0)
        return FAIL(error, ERROR_INVALID, "Set size_bytes in the first message.",
                    "A data set cannot be empty");
    call->restarts_if_preempted = true;
    upload->name = name;
    upload->size_bytes = request->size_bytes;
    upload->is_temporary = request->is_temporary;
    datasets_locate(&call->server->datasets, name, upload->size_bytes, &upload->file);
    upload->copy.descriptor = open(upload->file.path, O_RDONLY | O_CLOEXEC);
    if (upload->copy.descriptor >= 0)
        return take_up_copy(call, request->verify, error);
    return start_receiving(call, errno != ENOENT, error);
}

static void abandon_upload(struct call *call)
{
    if (!call->is_working)
        give_up(call);
}

const struct method upload_methods[] = {
    {RECURD_METHOD("UploadDataset"), REQUEST_TYPE(upload_dataset), open_upload,
     .stream_bytes = DIRTY_UNIT_BYTES, .state_bytes = sizeof(struct upload),
     .received = piece_received, .sent = answer_sent, .cancelled = abandon_upload,
     .server_stopping = call_end_for_shutdown, .destroy = close_file},
    {0},
};
