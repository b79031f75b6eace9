/* PublishModel. The workspace's worker writes the file and answers with the signature, and then the
 * version is entered. */
#include "base/log.h"
#include "server/rpc/models.h"
#include "server/rpc/worker_calls.h"
#include "server/workers/placement.h"
#include "server/workers/quotas.h"

#include <string.h>
#include <unistd.h>

#define MAX_REQUEST_ID_BYTES 64

struct publication {
    struct worker_request request;
    uint64_t key;
    char name[MAX_MODEL_NAME_BYTES + 1], request_id[MAX_REQUEST_ID_BYTES + 1];
};

static bool respond(struct call *call, struct model_version *version, struct error *error)
{
    struct model_message described;
    Recurd__V1__PublishModelResponse response = RECURD__V1__PUBLISH_MODEL_RESPONSE__INIT;
    response.model = model_describe(call, &described, version, error);
    if (response.model)
        call_respond_when_durable(call, &response);
    return response.model != NULL;
}

/* Answers a call that is a repetition, and refuses one that finds no room for a version. */
static bool answer_or_go_on(struct call *call, struct error *error)
{
    const struct publication *publication = call->state;
    struct models *models = &call->server->models;
    struct model_user owner = as_model_user(&call->caller);
    struct model_version earlier;
    return models_find_published(models, owner, publication->name, publication->request_id,
                                 &earlier, error) &&
           (earlier.number ? respond(call, &earlier, error)
                           : models_have_room(models, owner, error));
}

static bool enter_version(struct call *call, const uint8_t *signature, size_t bytes,
                          struct error *error)
{
    const struct publication *publication = call->state;
    struct server *server = call->server;
    struct stat file = {0};
    stat(model_path(&server->settings.worker, publication->key).text, &file);
    struct new_version version = {publication->name, publication->request_id,
                                  publication->key,  (uint64_t)file.st_size,
                                  signature,         bytes};
    return quotas_admit_stored(&server->leases, &server->datasets, call->caller.user, version.bytes,
                               "The published model", error) &&
           models_add(&server->models, &version, error);
}

static bool announce(struct call *call, struct error *error)
{
    const char *name = ((const struct publication *)call->state)->name;
    const char *owner = call->caller.user->name;
    struct model_version version;
    log_event(LOG_INFO, "A model was published.", "user", owner, "model", name, NULL);
    return models_find(&call->server->models, as_model_user(&call->caller), owner, name, 0,
                       &version, error) &&
           respond(call, &version, error);
}

/* A client that has gone meanwhile gets no version. */
static void written(void *owner, const struct error *failure, const uint8_t *signature,
                    size_t bytes)
{
    struct call *call = owner;
    struct server *server = call->server;
    struct error error = failure ? *failure : (struct error){0};
    bool is_entered = !failure && !call->finished && answer_or_go_on(call, &error) &&
                      !call_is_answered(call) && enter_version(call, signature, bytes, &error);
    if (is_entered) {
        announce(call, &error);
    } else {
        struct snapshot_path path =
            model_path(&server->settings.worker, ((struct publication *)call->state)->key);
        unlink(path.text);
        state_remove_partial(path);
    }
    if (!call_is_answered(call))
        call_finish(call, &error);
    tmpfs_recount(&server->tmpfs);
    worker_call_end(call);
}

static bool publish_model(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__PublishModelRequest *request = message;
    struct publication *publication = call->state;
    struct server *server = call->server;
    if (!text_copy(publication->name, sizeof publication->name, request->name) || !*request->name ||
        !text_is_printable(request->name) || strchr(request->name, '/'))
        return FAIL(error, ERROR_INVALID,
                    "Use 1 to 128 bytes of UTF-8, without slashes or control characters.",
                    "\"%.140s\" cannot be a model's name", request->name);
    if (!text_copy(publication->request_id, sizeof publication->request_id, request->request_id))
        return FAIL(error, ERROR_INVALID, "Give at most 64 bytes.", "The request's id is too long");
    if (!answer_or_go_on(call, error))
        return false;
    if (call_is_answered(call))
        return true;
    if (!models_draw_key(&server->models, call->caller.user->number, &publication->key, error))
        return false;
    struct lease *lease =
        place_named_workspace(&server->devices, &call->caller, request->workspace_id, error);
    struct packet packet = {PACKET_PUBLISH, (uint32_t)call->calls->message_bytes,
                            .step = publication->key};
    publication->request.on_end = written;
    return lease && worker_call_start(call, lease, packet, call->calls->message, error);
}

const struct method publish_methods[] = {
    {RECURD_METHOD("PublishModel"), REQUEST_TYPE(publish_model), publish_model,
     .state_bytes = sizeof(struct publication), .cancelled = worker_call_cancelled},
    {0},
};
