#include "wire/validation.h"

#include "wire/jobs.h"

#include <string.h>

#define TEXT_ENDS(array) (memchr(array, '\0', sizeof(array)) != NULL)

static bool is_bool(const bool *value)
{
    return *(const uint8_t *)value <= 1;
}

static bool error_is_valid(const struct error *error)
{
    return (unsigned)error->code <= ERROR_UNAUTHENTICATED && TEXT_ENDS(error->statement) &&
           TEXT_ENDS(error->hint) && is_bool(&error->fits_later) && is_bool(&error->is_quota) &&
           is_bool(&error->is_of_device) && is_bool(&error->is_out_of_memory);
}

static bool report_is_valid(const struct device_report *report)
{
    bool ok = TEXT_ENDS(report->name) && TEXT_ENDS(report->description) &&
              (unsigned)report->kind <= LAST_DEVICE_KIND && report->ordinal >= ANY_GPU &&
              (report->kind == DEVICE_CPU) == (report->ordinal == ANY_GPU) &&
              (unsigned)report->later.count < MAX_GPUS && report->warning_count <= MAX_WARNINGS;
    for (uint32_t i = 0; ok && i < report->warning_count; i++)
        ok = TEXT_ENDS(report->warnings[i]);
    return ok;
}

static bool attempts_are_valid(const struct earlier_attempts *attempts)
{
    bool ok = is_bool(&attempts->has_gpu) && attempts->diagnosis.count <= MAX_FINDINGS;
    for (int kind = 0; kind < GPU_KINDS; kind++)
        for (enum feature feature = 0; ok && feature < FEATURE_COUNT; feature++)
            ok = TEXT_ENDS(attempts->faults[kind][feature]);
    for (size_t i = 0; ok && i < attempts->diagnosis.count; i++) {
        const struct finding *finding = &attempts->diagnosis.findings[i];
        ok = TEXT_ENDS(finding->topic) && is_bool(&finding->is_problem) &&
             is_bool(&finding->is_absence) && error_is_valid(&finding->text);
    }
    return ok;
}

static bool control_is_valid(const struct packet *packet, const void *payload)
{
    size_t bytes = packet->payload_bytes;
    const struct error *error = payload;
    const struct training_stats *stats = payload;
    switch (packet->kind) {
    case PACKET_REPLY:
        return packet->call != 0;
    case PACKET_FAILURE:
        return bytes == sizeof *error && error_is_valid(error) && error->code != ERROR_NONE;
    case PACKET_SLOT_FILLED:
        return bytes == 0 && packet->slot_bytes <= MAX_MESSAGE_BYTES && is_bool(&packet->waits);
    case PACKET_READY:
        return bytes == sizeof(struct device_report) && report_is_valid(payload);
    case PACKET_TRAINING_STATS:
        return bytes == sizeof *stats && TEXT_ENDS(stats->notice);
    case PACKET_LOAD:
        return bytes == sizeof(struct gpu_load);
    case PACKET_COUNTS:
        return bytes == sizeof(struct device_counts);
    case PACKET_PLAN_RESTART:
        return bytes == 0 ||
               (bytes == sizeof(struct earlier_attempts) && attempts_are_valid(payload));
    case PACKET_PING:
    case PACKET_USAGE:
    case PACKET_SAVED:
        return bytes == 0;
    default:
        return false;
    }
}

static bool ledger_is_valid(const struct packet *packet, const void *payload)
{
    size_t bytes = packet->payload_bytes;
    const struct charge *charge = payload;
    const struct job_event *event = payload;
    switch (packet->kind) {
    case PACKET_RESERVE:
    case PACKET_RELEASE:
    case PACKET_PROBE:
        return bytes == sizeof *charge && (unsigned)charge->use < USE_COUNT;
    case PACKET_DURABLE:
    case PACKET_CAP:
    case PACKET_TAKE_SOCKET:
        return bytes == 0;
    case PACKET_JOB_EVENT:
        return bytes == sizeof *event && (unsigned)event->kind <= JOB_EVENT_WARNING &&
               event->score_count <= COUNT_OF(event->scores) && error_is_valid(&event->problem);
    case PACKET_JOB_POINTS:
        return bytes % sizeof(struct step_point) == 0;
    default:
        return false;
    }
}

bool packet_is_valid(int descriptor, const struct packet *packet, const void *payload)
{
    return TEXT_ENDS(packet->workspace.text) &&
           (descriptor == CONTROL_DESCRIPTOR ? control_is_valid : ledger_is_valid)(packet, payload);
}
