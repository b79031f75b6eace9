/* Gathers a stream's results into responses, and puts those in its reply slots. */
#ifndef RECURD_WORKER_STREAMS_REPLIES_H
#define RECURD_WORKER_STREAMS_REPLIES_H

#include "worker/decode.h"

#define MAX_RESULTS 256
#define MAX_RESULT_TYPES 4096
/* Kept free in each response for its positions, its credit and the device report. */
#define REPLY_OVERHEAD_BYTES (8 * KIB)

struct replies {
    uint64_t sent, freed; /* messages */
    size_t result_count, type_count;
    size_t data_bytes, framing_bytes;
    uint64_t opened_microseconds, last_sent_microseconds;
    struct replay_buffer *replay;          /* where copies of the results go, or NULL */
    const struct replay_buffer *recovered; /* for the next response, or NULL */
    Recurd__V1__Result results[MAX_RESULTS];
    uint64_t ready_microseconds[MAX_RESULTS]; /* since the stream was opened */
    struct type_message types[MAX_RESULT_TYPES];
    Recurd__V1__TensorType *type_pointers[MAX_RESULT_TYPES];
    uint8_t data[MAX_MESSAGE_BYTES];
};

/* Starts a Result; `type_count` calls of replies_add_type follow. NULL if the
 * response has no room until it is sent. */
Recurd__V1__Result *replies_begin(struct replies *replies, uint64_t sequence, size_t type_count);
void replies_add_type(struct replies *replies, struct shape shape);
/* Where a Result's next bytes go. It lowers `bytes` to what fits, which count once committed. */
uint8_t *replies_reserve(struct replies *replies, uint64_t sequence, size_t *bytes);
void replies_commit(struct replies *replies, size_t bytes);
/* Both, with a copy. Returns how many of the bytes it had room for. */
size_t replies_append(struct replies *replies, uint64_t sequence, const uint8_t *data,
                      size_t bytes);

/* Takes the results out, and keeps copies if that was asked for. */
void replies_clear(struct replies *replies);

bool replies_can_send(const struct replies *replies);
/* Adds the results to `response`, packs it into the next slot and returns its size. */
size_t replies_pack(struct replies *replies, Recurd__V1__TrainResponse *response,
                    const struct slots *slots);

#endif
