#include "wire/validation.h"

#include "wire/jobs.h"

#include <string.h>

#define TEXT_ENDS(array) (memchr(array, '\0', sizeof(array)) != NULL)

static bool is_bool(const bool *value)
{
    return *(const uint8_t *)value <= 1;
}

static bool error_is_sound(const struct error *error)
{
    return (unsigned)error->code <= ERROR_UNAUTHENTICATED && TEXT_ENDS(error->statement) &&
           TEXT_ENDS(error->hint) && is_bool(&error->fits_later) && is_bool(&error->is_quota) &&
           is_bool(&error->is_of_device) && is_bool(&error->is_out_of_memory);
}

static bool report_is_sound(const struct device_report *report)
{
    bool ok = TEXT_ENDS(report->name) && TEXT_ENDS(report->description) &&
              (unsigned)report->kind <= DEVICE_OPENCL && report->ordinal >= ANY_CARD &&
              (report->kind == DEVICE_CPU) == (report->ordinal == ANY_CARD) &&
              (unsigned)report->later.count < MAX_CARDS && report->warning_count <= MAX_WARNINGS;
    for (uint32_t i = 0; ok && i < report->warning_count; i++)
        ok = TEXT_ENDS(report->warnings[i]);
    return ok;
}

static bool attempts_are_sound(const struct earlier_attempts *attempts)
{
    bool ok = is_bool(&attempts->has_card) && attempts->diagnosis.count <= MAX_FINDINGS;
    for (enum path path = 0; ok && path < PATH_COUNT; path++)
        ok = TEXT_ENDS(attempts->faults[path]);
    for (size_t i = 0; ok && i < attempts->diagnosis.count; i++) {
        const struct finding *finding = &attempts->diagnosis.findings[i];
        ok = TEXT_ENDS(finding->topic) && is_bool(&finding->is_problem) &&
             is_bool(&finding->is_absence) && error_is_sound(&finding->text);
    }
    return ok;
}

static bool control_is_sound(const struct packet *packet, const void *payload)
{
    size_t bytes = packet->payload_bytes;
    const struct error *error = payload;
    const struct figures *figures = payload;
    switch (packet->kind) {
    case PACKET_REPLY:
        return packet->call != 0;
    case PACKET_FAILURE:
        return bytes == sizeof *error && error_is_sound(error) && error->code != ERROR_NONE;
    case PACKET_SLOT_FILLED:
        return bytes == 0 && packet->slot_bytes <= MAX_MESSAGE_BYTES && is_bool(&packet->waits);
    case PACKET_READY:
        return bytes == sizeof(struct device_report) && report_is_sound(payload);
    case PACKET_FIGURES:
        return bytes == sizeof *figures && TEXT_ENDS(figures->notice);
    case PACKET_LOAD:
        return bytes == sizeof(struct card_load);
    case PACKET_COUNTS:
        return bytes == sizeof(struct device_counts);
    case PACKET_PLAN_RESTART:
        return bytes == 0 ||
               (bytes == sizeof(struct earlier_attempts) && attempts_are_sound(payload));
    case PACKET_PING:
    case PACKET_USAGE:
    case PACKET_SAVED:
        return bytes == 0;
    default:
        return false;
    }
}

static bool ledger_is_sound(const struct packet *packet, const void *payload)
{
    size_t bytes = packet->payload_bytes;
    const struct charge *charge = payload;
    const struct job_news *news = payload;
    switch (packet->kind) {
    case PACKET_RESERVE:
    case PACKET_RELEASE:
    case PACKET_PROBE:
        return bytes == sizeof *charge && (unsigned)charge->use < USE_COUNT;
    case PACKET_DURABLE:
    case PACKET_CAP:
        return bytes == 0;
    case PACKET_JOB_NEWS:
        return bytes == sizeof *news && (unsigned)news->kind <= NEWS_WARNING &&
               news->score_count <= COUNT_OF(news->scores) && error_is_sound(&news->trouble);
    case PACKET_JOB_POINTS:
        return bytes % sizeof(struct step_point) == 0;
    default:
        return false;
    }
}

bool packet_is_sound(int descriptor, const struct packet *packet, const void *payload)
{
    return TEXT_ENDS(packet->workspace.text) &&
           (descriptor == CONTROL_DESCRIPTOR ? control_is_sound : ledger_is_sound)(packet, payload);
}
