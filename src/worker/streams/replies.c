#include "worker/streams/replies.h"

#include "worker/decode.h"
#include "worker/streams/result_replay.h"

#include <assert.h>
#include <string.h>

/* The most that each takes on the wire, apart from its data. */
#define RESULT_FRAMING_BYTES 42
#define TYPE_FRAMING_BYTES 40

static size_t room(const struct replies *replies)
{
    return MAX_MESSAGE_BYTES - REPLY_OVERHEAD_BYTES - replies->data_bytes - replies->framing_bytes;
}

static void time_last_result(struct replies *replies)
{
    replies->ready_microseconds[replies->result_count - 1] =
        monotonic_microseconds() - replies->opened_microseconds;
}

Recurd__V1__Result *replies_begin(struct replies *replies, uint64_t sequence, size_t type_count)
{
    size_t framing = RESULT_FRAMING_BYTES + type_count * TYPE_FRAMING_BYTES;
    if (replies->result_count == MAX_RESULTS ||
        type_count > MAX_RESULT_TYPES - replies->type_count || framing > room(replies))
        return NULL;
    replies->framing_bytes += framing;
    Recurd__V1__Result *result = &replies->results[replies->result_count++];
    recurd__v1__result__init(result);
    result->sequence = sequence;
    result->outputs = replies->type_pointers + replies->type_count;
    result->data.data = replies->data + replies->data_bytes;
    time_last_result(replies);
    return result;
}

void replies_add_type(struct replies *replies, struct shape shape)
{
    size_t index = replies->type_count++;
    replies->type_pointers[index] = encode_shape(&replies->types[index], shape);
    replies->results[replies->result_count - 1].n_outputs++;
}

uint8_t *replies_reserve(struct replies *replies, uint64_t sequence, size_t *bytes)
{
    bool has_result =
        *bytes > 0 && (replies->result_count > 0 || replies_begin(replies, sequence, 0));
    *bytes = has_result ? LESSER(*bytes, room(replies)) : 0;
    return replies->data + replies->data_bytes;
}

void replies_commit(struct replies *replies, size_t bytes)
{
    if (bytes == 0)
        return;
    replies->data_bytes += bytes;
    replies->results[replies->result_count - 1].data.len += bytes;
    time_last_result(replies);
}

size_t replies_append(struct replies *replies, uint64_t sequence, const uint8_t *data, size_t bytes)
{
    uint8_t *place = replies_reserve(replies, sequence, &bytes);
    if (bytes > 0)
        memcpy(place, data, bytes);
    replies_commit(replies, bytes);
    return bytes;
}

void replies_clear(struct replies *replies)
{
    if (replies->replay)
        replay_buffer_add(replies->replay, replies->results, replies->result_count);
    replies->result_count = replies->type_count = 0;
    replies->data_bytes = replies->framing_bytes = 0;
}

bool replies_can_send(const struct replies *replies)
{
    return replies->sent - replies->freed < REPLY_SLOTS;
}

size_t replies_pack(struct replies *replies, Recurd__V1__TrainResponse *response,
                    const struct slots *slots)
{
    Recurd__V1__Result *results[MAX_RESULTS];
    for (size_t i = 0; i < replies->result_count; i++)
        results[i] = &replies->results[i];
    Recurd__V1__TrainResponse whole = *response;
    whole.n_results = replies->result_count;
    whole.results = results;
    whole.n_ready_microseconds = replies->result_count;
    whole.ready_microseconds = replies->ready_microseconds;
    assert(recurd__v1__train_response__get_packed_size(&whole) <= MAX_MESSAGE_BYTES);
    uint8_t *slot = slots_reply(slots, replies->sent++);
    size_t bytes = recurd__v1__train_response__pack(&whole, slot);
    const struct replay_buffer *recovered = replies->recovered;
    if (recovered && replies->result_count == 0) {
        memcpy(slot + bytes, recovered->data, recovered->bytes);
        bytes += recovered->bytes;
    }
    replies->recovered = NULL;
    replies_clear(replies);
    replies->last_sent_microseconds = monotonic_microseconds();
    return bytes;
}
