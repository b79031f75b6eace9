/* UploadDataset, in the library's own messages. */
#include "c/exchange.h"

#include <openssl/evp.h>
#include <stdio.h>

static bool name_contents(const void *data, size_t bytes, char *id, struct recurd_error **error)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    if (!EVP_Digest(data, bytes, digest, NULL, EVP_sha256(), NULL))
        return REFUSE(error, RECURD_INTERNAL, "Check OpenSSL's configuration.",
                      "OpenSSL cannot compute a SHA-256");
    for (size_t i = 0; i < RECURD_DATASET_ID_BYTES / 2; i++)
        snprintf(id + 2 * i, 3, "%02x", digest[i]);
    return true;
}

static void send_from(struct exchange *exchange, const uint8_t *data, size_t at, size_t bytes)
{
    Recurd__V1__UploadDatasetRequest piece = RECURD__V1__UPLOAD_DATASET_REQUEST__INIT;
    for (; at < bytes; at += piece.data.len) {
        piece.data =
            (ProtobufCBinaryData){LESSER(bytes - at, MAX_PAYLOAD_BYTES), (uint8_t *)data + at};
        if (!exchange_write(exchange, &piece.base))
            return;
    }
}

static uint64_t take_stored_bytes(ProtobufCMessage *response)
{
    uint64_t bytes = ((Recurd__V1__UploadDatasetResponse *)response)->stored_bytes;
    recurd_free(response);
    return bytes;
}

bool recurd_upload(struct recurd_connection *connection, const void *data, size_t bytes,
                   char id[RECURD_DATASET_ID_BYTES], struct recurd_error **error)
{
    if (!name_contents(data, bytes, id, error))
        return false;
    struct exchange exchange = {
        .connection = connection,
        .path = "/recurd.v1.RecurdService/UploadDataset",
        .response_type = &recurd__v1__upload_dataset_response__descriptor,
        .sends_more = true,
    };
    Recurd__V1__UploadDatasetRequest first = RECURD__V1__UPLOAD_DATASET_REQUEST__INIT;
    first.dataset_id = id;
    first.size_bytes = bytes;
    ProtobufCMessage *response = exchange_open(&exchange, &first.base);
    uint64_t stored = response ? take_stored_bytes(response) : 0;
    send_from(&exchange, data, stored, bytes);
    exchange_stop_writing(&exchange);
    while ((response = exchange_read(&exchange)))
        stored = take_stored_bytes(response);
    if (stored != bytes)
        exchange_fail_as_foreign(&exchange, "ended the upload before it had all of it");
    return exchange_close(&exchange, error);
}
