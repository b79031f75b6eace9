#include "c/over_link.h"

#include "c/fields.h"
#include "c/kept_links.h"
#include "c/over_grpc.h"

#include <stdlib.h>
#include <string.h>

/* A worker ends a link that has had no call for this long. */
#define IDLE_SECONDS 0.25
#define REFUSED_SECONDS 1.0
#define STALE_SECONDS 2.0
/* A ticket's life. A proxy that does not know tickets may never answer. */
#define ATTACHING_SECONDS 2.0
#define IMPOSSIBLE_SECONDS 60.0
#define ASKING_MILLISECONDS ((int)(1000 * ASKING_SECONDS))

/* Its waits count towards those of the call. */
static struct exchange *opening_for(const struct exchange *exchange, struct kept_link *kept)
{
    kept->opening.timeout_seconds = exchange->timeout_seconds;
    kept->opening.started_at = exchange->started_at;
    kept->opening.asked_at = exchange->asked_at;
    return &kept->opening;
}

/* Closes a link that the worker has ended or refused. Gives the error of its OpenLink, if any. */
static struct recurd_error *take_outcome(const struct exchange *exchange, struct kept_link *kept)
{
    link_close(&kept->link);
    struct exchange *opening = opening_for(exchange, kept);
    recurd_free(over_grpc_read(opening));
    struct recurd_error *outcome = opening->failure;
    opening->failure = NULL;
    kept_link_close(kept);
    return outcome;
}

/* For a link that had no call. Where any other error still holds, gRPC will give it again. */
static void retire(struct exchange *exchange, struct kept_link *kept)
{
    struct recurd_error *outcome = take_outcome(exchange, kept);
    if (outcome && outcome->code == RECURD_ABORTED && !outcome->fits_later)
        failure_give(&kept->loss, outcome);
    else if (outcome && kept->opening.was_given_up)
        exchange_fail(exchange, outcome);
    else
        recurd_error_free(outcome);
}

static void remove_stale(struct exchange *exchange)
{
    struct kept_links *links = exchange->connection->links;
    double now = monotonic_seconds();
    struct kept_link *kept;
    while (!exchange->failure && (kept = kept_links_take_stale(links, now - STALE_SECONDS))) {
        if (kept->link.region && link_has_ended(&kept->link))
            retire(exchange, kept);
        kept->used_at = now;
        if (kept->link.region || kept->loss)
            kept_links_give_back(links, kept);
        else
            kept_links_remove(links, kept);
    }
}

static enum link_event attach(struct exchange *exchange, struct link *link, const char *ticket)
{
    if (!link_present_ticket(link, exchange->connection->address.path, ticket))
        return LINK_SILENT;
    double until = monotonic_seconds() + ATTACHING_SECONDS;
    enum link_event event;
    do
        event = link_map_region(link, ASKING_MILLISECONDS);
    while (event == LINK_SILENT && exchange_goes_on(exchange) && monotonic_seconds() < until);
    return event == LINK_SILENT && !exchange->failure ? LINK_GARBLED : event;
}

static void open_link(struct exchange *exchange, struct kept_link *kept)
{
    Recurd__V1__OpenLinkRequest request = RECURD__V1__OPEN_LINK_REQUEST__INIT;
    request.workspace_id = kept->workspace_id;
    /* With our own messages, since an older program has none for this. */
    kept->opening = (struct exchange){.connection = exchange->connection,
                                      .path = "/recurd.v1.RecurdService/OpenLink",
                                      .response_type = &recurd__v1__open_link_response__descriptor};
    Recurd__V1__OpenLinkResponse *response =
        (void *)over_grpc_open(opening_for(exchange, kept), &request.base, &(bool){false});
    enum link_event event = response && *response->ticket
                                ? attach(exchange, &kept->link, response->ticket)
                                : LINK_ENDED;
    recurd_free(response);
    if (event == LINK_DONE)
        return;
    if (event == LINK_ENDED)
        retire(exchange, kept);
    kept_link_close(kept);
    kept->opens_from =
        monotonic_seconds() + (event == LINK_GARBLED ? IMPOSSIBLE_SECONDS : REFUSED_SECONDS);
}

/* Readies the workspace's link for a call that is to begin with that signal, or with none. */
static void prepare(struct exchange *exchange, struct kept_link *kept, enum signal_kind kind)
{
    double now = monotonic_seconds();
    bool is_recent = now - kept->used_at < IDLE_SECONDS;
    if (kept->link.region && link_has_ended(&kept->link)) {
        retire(exchange, kept);
        /* Another client of the workspace has opened its own, and would do so again. */
        if (is_recent && kind == SIGNAL_PREDICT)
            kept->opens_from = now + REFUSED_SECONDS;
    }
    /* Opening a link takes longer than one prediction without it. */
    bool wants_link = kind == SIGNAL_REQUEST || (kind == SIGNAL_PREDICT && is_recent);
    if (wants_link && !kept->link.region && !kept->loss && !exchange->failure &&
        now >= kept->opens_from)
        open_link(exchange, kept);
    if (kind)
        kept->used_at = now;
    if (kept->loss && !exchange->failure) {
        exchange_fail(exchange, kept->loss);
        kept->loss = NULL;
    }
}

static bool is_method(const struct exchange *exchange, const char *name)
{
    return strcmp(strrchr(exchange->path, '/') + 1, name) == 0;
}

/* SIGNAL_NONE for a call that no link can carry. */
static enum signal_kind first_signal(const struct exchange *exchange)
{
    if (is_method(exchange, "Predict"))
        return SIGNAL_PREDICT;
    return is_method(exchange, "Train") && exchange->sends_more ? SIGNAL_REQUEST : SIGNAL_NONE;
}

/* The first of these after a worker's death is told what the workspace has lost. */
static bool uses_workspace(const struct exchange *exchange)
{
    static const char *const methods[] = {"Predict",     "Train",       "CreateVariables",
                                          "CreateGraph", "DeleteGraph", "SubmitJob",
                                          "PublishModel"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (is_method(exchange, methods[i]))
            return true;
    return false;
}

static void forget(struct kept_links *links, const char *workspace_id)
{
    struct kept_link *kept = kept_links_take(links, workspace_id, false);
    if (kept)
        kept_links_remove(links, kept);
}

ProtobufCMessage *over_link_open(struct exchange *exchange, const ProtobufCMessage *request)
{
    struct kept_links *links = exchange->connection->links;
    char **workspace_id = links ? (char **)find_field(request, "workspace_id") : NULL;
    if (!workspace_id || !*workspace_id || !**workspace_id)
        return NULL;
    if (is_method(exchange, "DeleteWorkspace"))
        forget(links, *workspace_id);
    if (!uses_workspace(exchange))
        return NULL;
    remove_stale(exchange);
    enum signal_kind kind = first_signal(exchange);
    struct kept_link *kept = kept_links_take(links, *workspace_id, kind != SIGNAL_NONE);
    if (!kept)
        return NULL;
    prepare(exchange, kept, kind);
    if (!kind || !kept->link.region || exchange->failure) {
        kept_links_give_back(links, kept);
        return NULL;
    }
    exchange->link = kept;
    link_send(&kept->link, kind, request, (ProtobufCBinaryData){0});
    return over_link_read(exchange);
}

bool over_link_write(struct exchange *exchange, const ProtobufCMessage *request,
                     ProtobufCBinaryData attached)
{
    struct link *link = &exchange->link->link;
    if (link_is_closing(link))
        return false;
    link_send(link, SIGNAL_REQUEST, request, attached);
    return true;
}

void over_link_stop_writing(struct exchange *exchange)
{
    link_end_stream(&exchange->link->link);
}

static void give_back(struct exchange *exchange)
{
    exchange->link->used_at = monotonic_seconds();
    kept_links_give_back(exchange->connection->links, exchange->link);
    exchange->link = NULL;
}

void over_link_cancel(struct exchange *exchange)
{
    if (!exchange->link)
        return;
    kept_link_close(exchange->link);
    give_back(exchange);
}

/* If OpenLink succeeds, a call that had no response was not begun. */
static void note_end(struct exchange *exchange)
{
    bool was_answered = exchange->link->link.responses > 0;
    struct recurd_error *outcome = take_outcome(exchange, exchange->link);
    give_back(exchange);
    if (!outcome && was_answered)
        outcome = failure_new(RECURD_ABORTED, "Read its results sooner. What was applied is kept.",
                              "The call's results lay unread, and the daemon needed their room");
    if (outcome)
        exchange_fail(exchange, outcome);
}

ProtobufCMessage *over_link_read(struct exchange *exchange)
{
    ProtobufCBinaryData packed = {0};
    enum link_event event = LINK_SILENT;
    while (event == LINK_SILENT && exchange_goes_on(exchange))
        event = link_next_event(&exchange->link->link, ASKING_MILLISECONDS, &packed);
    if (event == LINK_DONE)
        give_back(exchange);
    else if (event == LINK_ENDED)
        note_end(exchange);
    else if (event == LINK_GARBLED)
        exchange_fail_as_foreign(exchange, "sent a signal that cannot be followed");
    else if (event == LINK_NO_MEMORY)
        exchange_fail(exchange, failure_out_of_memory());
    ProtobufCMessage *response = event == LINK_RESPONSE ? exchange_unpack(exchange, packed) : NULL;
    free(packed.data);
    if (exchange->failure)
        over_link_cancel(exchange);
    return response;
}
