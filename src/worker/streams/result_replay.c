#include "worker/streams/result_replay.h"

#include <string.h>

void replay_buffer_open(struct replay_buffer *kept, uint64_t first_wanted)
{
    if (kept->last_sequence < first_wanted)
        kept->bytes = 0;
    kept->totals_bytes = 0;
    kept->is_open = true;
}

void replay_buffer_close(struct replay_buffer *kept)
{
    kept->is_open = false;
}

/* Each is a byte for the field's number, its length as a varint, and so many bytes. */
static size_t end_of_record(const struct replay_buffer *kept, size_t start)
{
    size_t at = start + 1, length = 0;
    for (int shift = 0; at < kept->bytes && shift < 32; shift += 7) {
        length |= (size_t)(kept->data[at] & 0x7f) << shift;
        if (!(kept->data[at++] & 0x80))
            break;
    }
    return LESSER(at + length, kept->bytes);
}

static void make_room(struct replay_buffer *kept, size_t bytes)
{
    size_t dropped = 0;
    while (dropped < kept->bytes && kept->bytes - dropped + bytes > REPLAY_BUFFER_BYTES)
        dropped = end_of_record(kept, dropped);
    if (dropped == 0)
        return;
    kept->bytes -= dropped;
    memmove(kept->data, kept->data + dropped, kept->bytes);
    kept->totals_bytes = LESSER(kept->totals_bytes, kept->bytes);
}

static void add_one(struct replay_buffer *kept, const Recurd__V1__Result *result)
{
    Recurd__V1__TrainResponse record = RECURD__V1__TRAIN_RESPONSE__INIT;
    record.n_kept_results = 1;
    record.kept_results = (Recurd__V1__Result **)&result;
    size_t bytes = recurd__v1__train_response__get_packed_size(&record);
    bool is_later_part = result->sequence == kept->last_sequence && result->n_outputs == 0;
    bool begins_totals = is_later_part && result->summed_steps > 0;
    if (begins_totals)
        kept->bytes -= kept->totals_bytes;
    if (begins_totals || !is_later_part)
        kept->totals_bytes = 0;
    kept->last_sequence = result->sequence;
    make_room(kept, bytes);
    if (bytes > REPLAY_BUFFER_BYTES)
        return;
    kept->bytes += recurd__v1__train_response__pack(&record, kept->data + kept->bytes);
    if (begins_totals || kept->totals_bytes > 0)
        kept->totals_bytes += bytes;
}

void replay_buffer_add(struct replay_buffer *kept, const Recurd__V1__Result *results, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_one(kept, &results[i]);
}
