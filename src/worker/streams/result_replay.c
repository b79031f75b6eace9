#include "worker/streams/result_replay.h"

#include <string.h>

void replay_buffer_open(struct replay_buffer *buffer, uint64_t first_wanted)
{
    if (buffer->last_sequence < first_wanted)
        buffer->bytes = 0;
    buffer->totals_bytes = 0;
    buffer->is_open = true;
}

void replay_buffer_close(struct replay_buffer *buffer)
{
    buffer->is_open = false;
}

/* Each is a byte for the field's number, its length as a varint, and so many bytes. */
static size_t end_of_record(const struct replay_buffer *buffer, size_t start)
{
    size_t at = start + 1, length = 0;
    for (int shift = 0; at < buffer->bytes && shift < 32; shift += 7) {
        length |= (size_t)(buffer->data[at] & 0x7f) << shift;
        if (!(buffer->data[at++] & 0x80))
            break;
    }
    return LESSER(at + length, buffer->bytes);
}

static void make_room(struct replay_buffer *buffer, size_t bytes)
{
    size_t dropped = 0;
    while (dropped < buffer->bytes && buffer->bytes - dropped + bytes > REPLAY_BUFFER_BYTES)
        dropped = end_of_record(buffer, dropped);
    if (dropped == 0)
        return;
    buffer->bytes -= dropped;
    memmove(buffer->data, buffer->data + dropped, buffer->bytes);
    buffer->totals_bytes = LESSER(buffer->totals_bytes, buffer->bytes);
}

static void add_one(struct replay_buffer *buffer, const Recurd__V1__Result *result)
{
    Recurd__V1__TrainResponse record = RECURD__V1__TRAIN_RESPONSE__INIT;
    record.n_kept_results = 1;
    record.kept_results = (Recurd__V1__Result **)&result;
    size_t bytes = recurd__v1__train_response__get_packed_size(&record);
    bool is_later_part = result->sequence == buffer->last_sequence && result->n_outputs == 0;
    bool begins_totals = is_later_part && result->summed_steps > 0;
    if (begins_totals)
        buffer->bytes -= buffer->totals_bytes;
    if (begins_totals || !is_later_part)
        buffer->totals_bytes = 0;
    buffer->last_sequence = result->sequence;
    make_room(buffer, bytes);
    if (bytes > REPLAY_BUFFER_BYTES)
        return;
    buffer->bytes += recurd__v1__train_response__pack(&record, buffer->data + buffer->bytes);
    if (begins_totals || buffer->totals_bytes > 0)
        buffer->totals_bytes += bytes;
}

void replay_buffer_add(struct replay_buffer *buffer, const Recurd__V1__Result *results,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_one(buffer, &results[i]);
}
