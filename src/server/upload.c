/* UploadDataset. Hashing and writing happen on libuv's threads, one piece at a
 * time; the next message is not read until the last is written. */
#include "base/io.h"
#include "server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A cgroup cannot reclaim dirty pages at once, so they are bounded, and entered on the ledger. */
#define DIRTY_UNIT_BYTES (4 * MIB)
#define MAX_EXTRA_DIRTY_UNITS 7
/* Of a file that an earlier call left, in one turn on a thread. */
#define REREAD_BYTES (64 * MIB)

/* While `call->is_working`, a thread of the pool owns all of it. */
struct upload {
    uv_work_t work;
    struct dataset_file file;
    char id[DATASET_ID_DIGITS + 1];
    uint64_t size_bytes, hashed_bytes, synced_bytes, most_dirty_bytes;
    EVP_MD_CTX *digest;
    bool is_allocated, has_answered, is_complete;
    struct error failure;
    size_t piece_bytes;
    uint8_t piece[MAX_MESSAGE_BYTES];
};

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

static void hash_piece(struct upload *upload, size_t bytes)
{
    EVP_DigestUpdate(upload->digest, upload->piece, bytes);
    upload->hashed_bytes += bytes;
}

static bool reread(struct upload *upload)
{
    uint64_t end = LESSER(upload->file.stored_bytes, upload->hashed_bytes + REREAD_BYTES);
    while (upload->hashed_bytes < end) {
        size_t bytes = LESSER(end - upload->hashed_bytes, sizeof upload->piece);
        if (!read_all(upload->file.descriptor, upload->piece, bytes))
            return fail_with_errno(upload);
        hash_piece(upload, bytes);
    }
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
    hash_piece(upload, upload->piece_bytes);
    upload->file.stored_bytes += upload->piece_bytes;
    return true;
}

static bool complete(struct upload *upload)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    char found[DATASET_ID_DIGITS + 1] = "";
    EVP_DigestFinal_ex(upload->digest, digest, NULL);
    for (int i = 0; i < DATASET_ID_DIGITS / 2; i++)
        text_append(found, sizeof found, "%02x", digest[i]);
    if (strcmp(found, upload->id) != 0)
        return FAIL(&upload->failure, ERROR_DATA_LOSS,
                    "Upload it again, and do not change the data meanwhile.",
                    "The contents have the SHA-256 %s, not %s", found, upload->id);
    if (!flush(upload))
        return false;
    if (rename(upload->file.partial_path, upload->file.path) != 0 ||
        !sync_directory_of(upload->file.path))
        return fail_with_errno(upload);
    return upload->is_complete = true;
}

/* What has failed on the disk cannot be trusted to go on from. */
static void work(uv_work_t *request)
{
    struct upload *upload = (struct upload *)request;
    bool ok = (upload->is_allocated || allocate(upload)) &&
              (upload->has_answered ? append(upload) : reread(upload)) &&
              (upload->hashed_bytes < upload->size_bytes || complete(upload));
    if (ok)
        return;
    unlink(upload->file.partial_path);
    upload->synced_bytes = upload->file.stored_bytes;
}

static void close_file(struct call *call)
{
    struct upload *upload = call->upload;
    if (upload->file.descriptor < 0)
        return;
    close(upload->file.descriptor);
    upload->file.descriptor = -1;
    datasets_recount(&call->server->datasets);
    files_recount(call->server);
}

static void start_work(struct call *call, uv_work_cb task);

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
    struct upload *upload = call->upload;
    if (upload->file.descriptor >= 0 && upload->synced_bytes < upload->file.stored_bytes) {
        start_work(call, flush_abandoned);
        return;
    }
    close_file(call);
    call_finish(call, &upload->failure);
}

static void answer(struct call *call, uint64_t stored_bytes)
{
    Recurd__V1__UploadDatasetResponse response = RECURD__V1__UPLOAD_DATASET_RESPONSE__INIT;
    response.stored_bytes = stored_bytes;
    call_send_message(call, &response);
}

static void work_ended(uv_work_t *request, int status)
{
    (void)status;
    struct call *call = request->data;
    struct upload *upload = call->upload;
    call->is_working = false;
    call->active_at = uv_now(&call->server->loop);
    if (upload->failure.code != ERROR_NONE || call->finished) {
        give_up(call);
    } else if (upload->is_complete) {
        close_file(call);
        answer(call, upload->size_bytes);
        call_finish(call, NULL);
    } else if (upload->hashed_bytes < upload->file.stored_bytes) {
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
    call->is_working = true;
    call->references++;
    call->upload->work.data = call;
    uv_queue_work(&call->server->loop, &call->upload->work, task, work_ended);
}

static void answer_sent(struct call *call)
{
    if (!call->finished)
        call_receive(call);
}

static bool take_piece(struct call *call, grpc_byte_buffer *message, struct error *error)
{
    struct upload *upload = call->upload;
    uint64_t left = upload->size_bytes - upload->file.stored_bytes;
    if (!message)
        return FAIL(error, ERROR_INVALID, "Call again to send the rest.",
                    "The upload ended after %" PRIu64 " of %" PRIu64 " bytes",
                    upload->file.stored_bytes, upload->size_bytes);
    struct pool pool = {.limit_bytes = UNPACKED_STREAM_BYTES};
    uint8_t *packed = call->server->message;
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
    if (take_piece(call, message, &call->upload->failure))
        start_work(call, work);
    else
        give_up(call);
}

static bool find_or_make_room(struct call *call, const Recurd__V1__UploadDatasetRequest *request,
                              struct error *error)
{
    struct server *server = call->server;
    struct user *user = call->caller.user;
    struct dataset_name name;
    if (!dataset_name_check(&name, user->number, request->dataset_id, error))
        return false;
    if (request->size_bytes == 0)
        return FAIL(error, ERROR_INVALID, "Set size_bytes in the first message.",
                    "A data set cannot be empty");
    /* The first worker must still be able to start. */
    uint64_t free_memory = ledger_free_bytes(&server->ledger);
    free_memory -= devices_have_workers(server) ? 0 : LESSER(free_memory, WORKER_ALLOWANCE_BYTES);
    return datasets_locate(&server->datasets, name, request->size_bytes, &call->upload->file) ||
           (quotas_admit_disk(server, user, request->size_bytes, "The data set", error) &&
            datasets_make_room(&server->datasets, user->number, request->size_bytes, free_memory,
                               error));
}

static bool begin(struct call *call, const Recurd__V1__UploadDatasetRequest *request,
                  struct error *error)
{
    struct server *server = call->server;
    if (request->data.len > 0)
        return FAIL(error, ERROR_INVALID, "Send it once the response has said where to start.",
                    "An upload's first message holds data");
    struct upload *upload = call->upload = calloc(1, sizeof *upload);
    if (!upload)
        return FAIL_OUT_OF_MEMORY(error);
    upload->file.descriptor = -1;
    bool begun = find_or_make_room(call, request, error) &&
                 datasets_begin(&server->datasets, request->size_bytes, &upload->file, error);
    upload->synced_bytes = upload->file.stored_bytes;
    files_recount(server);
    if (!begun || upload->file.descriptor < 0)
        return begun;
    if (server->store.is_in_memory &&
        !budget_check_room(server, request->size_bytes - upload->file.stored_bytes, error)) {
        unlink(upload->file.partial_path);
        return false;
    }
    text_copy(upload->id, sizeof upload->id, request->dataset_id);
    upload->size_bytes = request->size_bytes;
    upload->most_dirty_bytes =
        (1 + gate_take_extra(call, DIRTY_UNIT_BYTES, MAX_EXTRA_DIRTY_UNITS)) * DIRTY_UNIT_BYTES;
    upload->digest = EVP_MD_CTX_new();
    return (upload->digest && EVP_DigestInit_ex(upload->digest, EVP_sha256(), NULL)) ||
           FAIL_OUT_OF_MEMORY(error);
}

static bool open_upload(struct call *call, const void *request, struct error *error)
{
    if (!begin(call, request, error))
        return false;
    if (call->upload->file.descriptor >= 0) {
        start_work(call, work);
    } else {
        answer(call, call->upload->file.stored_bytes);
        call_finish(call, NULL);
    }
    return true;
}

static void abandon_upload(struct call *call)
{
    if (call->upload && !call->is_working)
        give_up(call);
}

static void destroy_upload(struct call *call)
{
    if (!call->upload)
        return;
    close_file(call);
    EVP_MD_CTX_free(call->upload->digest);
    free(call->upload);
}

const struct method upload_methods[] = {
    {RECURD_METHOD("UploadDataset"), REQUEST_TYPE(upload_dataset), open_upload,
     .stream_bytes = DIRTY_UNIT_BYTES, .received = piece_received, .sent = answer_sent,
     .cancelled = abandon_upload, .server_stopping = call_end_for_shutdown,
     .destroy = destroy_upload},
    {0},
};
