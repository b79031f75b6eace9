/* OpenModel, ListModels, ShareModel and DeleteModel, and who may use an instance. */
#include "server/rpc/models.h"

#include "base/log.h"
#include "base/random.h"
#include "server/workers/parking.h"
#include "server/workers/placement.h"

#include <string.h>

/* With one more version, a page still fits in a connection's own room. */
#define PAGE_BYTES (8 * KIB)

/* A change that has been made, and is answered once it has reached the workers. */
struct change {
    struct model_version latest;
    uint32_t deleted;
};

Recurd__V1__Model *model_describe(struct call *call, struct model_message *message,
                                  struct model_version *version, struct error *error)
{
    Recurd__V1__Model *model = &message->model;
    recurd__v1__model__init(model);
    model->name = version->name;
    model->owner = version->owner;
    model->version = version->version;
    model->published_at = version->published_at;
    model->size_bytes = version->bytes;
    model->is_public = version->is_public;
    if (!caller_may_touch(&call->caller, model_owner(version->key)))
        return model;
    if (!models_read_shares(&call->server->models, version->model, &message->shares, error))
        return NULL;
    model->shared_with = message->shared_with;
    for (; model->n_shared_with < message->shares.count; model->n_shared_with++)
        model->shared_with[model->n_shared_with] = message->shares.users[model->n_shared_with];
    return model;
}

bool model_find_named(struct call *call, const Recurd__V1__ModelName *name,
                      struct model_version *version, struct error *error)
{
    if (!name)
        return FAIL(error, ERROR_INVALID, "Set model.name.", "The call names no model");
    return models_find(&call->server->models, as_model_user(&call->caller),
                       *name->owner ? name->owner : call->caller.user->name, name->name,
                       name->version, version, error);
}

/* Another user's instance is left to lease_look_up, which does not find it. */
static bool is_own_instance(const struct call *call, const char *id)
{
    return is_instance(id) && owner_of(id) == call->caller.user->number;
}

static bool may_use(struct server *server, const struct caller *caller, const char *instance,
                    struct error *error)
{
    return models_check_use(&server->models, as_model_user(caller), instance_model(instance),
                            error);
}

bool look_up_for_steps(struct call *call, const char *id_text, struct workspace_id *id,
                       struct error *error)
{
    if (!is_own_instance(call, id_text))
        return lease_look_up(&call->server->leases, &call->caller, id_text, id,
                             &(struct lease *){NULL}, error);
    text_copy(id->text, sizeof id->text, id_text);
    return may_use(call->server, &call->caller, id_text, error);
}

struct lease *place_for_steps(struct call *call, const char *id_text, struct error *error)
{
    struct server *server = call->server;
    struct workspace_id id;
    if (!is_own_instance(call, id_text))
        return place_named_workspace(&server->devices, &call->caller, id_text, error);
    if (!look_up_for_steps(call, id_text, &id, error))
        return NULL;
    struct lease *lease = lease_find(&server->leases, id);
    if (!lease)
        return place_workspace(&server->devices, call->caller.user, id, error);
    lease_renew(&server->leases, lease);
    return lease;
}

bool models_withdraw(struct server *server)
{
    bool is_done = true;
    for (struct call *call = server->calls.first; call; call = call->next) {
        const struct worker_request *request = call->is_with_worker ? call->state : NULL;
        struct error reason;
        if (!request || !request->lease || !is_instance(request->lease->id.text) ||
            may_use(server, &call->caller, request->lease->id.text, &reason))
            continue;
        call_interrupt(call, &reason);
        is_done = false;
    }
    /* A lease does not say whether its user is an admin, whose instance is then loaded again. */
    for (struct lease *lease = server->leases.first, *next; is_done && lease; lease = next) {
        next = lease->next;
        if (is_instance(lease->id.text) && lease->requests == 0 &&
            !may_use(server, &(struct caller){.user = lease->owner}, lease->id.text,
                     &(struct error){0}))
            lease_park(&server->leases, lease);
    }
    return is_done;
}

static bool open_model(struct call *call, const void *request, struct error *error)
{
    struct model_version version;
    struct model_message described;
    char suffix[INSTANCE_SUFFIX_DIGITS + 1];
    size_t bytes;
    if (!model_find_named(call, ((const Recurd__V1__OpenModelRequest *)request)->model, &version,
                          error) ||
        !random_digits(suffix, INSTANCE_SUFFIX_DIGITS, error) ||
        !models_read_signature(&call->server->models, version.number, call->calls->message, &bytes,
                               error))
        return false;
    struct workspace_id id = instance_id(call->caller.user->number, version.key, suffix);
    struct pool pool = {.limit_bytes = UNPACKED_STREAM_BYTES};
    Recurd__V1__OpenModelResponse response = RECURD__V1__OPEN_MODEL_RESPONSE__INIT;
    response.workspace_id = id.text;
    response.signature = message_unpack(&recurd__v1__model_signature__descriptor,
                                        call->calls->message, bytes, &pool, error);
    response.model = response.signature ? model_describe(call, &described, &version, error) : NULL;
    if (response.model)
        call_respond(call, &response);
    pool_clear(&pool);
    return response.model != NULL;
}

/* Packed messages join into one, so a page is packed a version at a time. */
static bool list_models(struct call *call, const void *request, struct error *error)
{
    struct query query = models_list(&call->server->models, as_model_user(&call->caller),
                                     ((const Recurd__V1__ListModelsRequest *)request)->page);
    size_t bytes = 0;
    bool ok = true;
    for (struct model_version version; ok && model_version_next(&query, &version);) {
        struct model_message described;
        Recurd__V1__Model *model = model_describe(call, &described, &version, error);
        Recurd__V1__ListModelsResponse part = RECURD__V1__LIST_MODELS_RESPONSE__INIT;
        ok = model != NULL;
        part.models = &model;
        part.n_models = ok && bytes < PAGE_BYTES;
        part.next_page = part.n_models ? 0 : (uint64_t)version.number;
        bytes += recurd__v1__list_models_response__pack(&part, call->calls->message + bytes);
        if (part.next_page)
            break;
    }
    if (!query_end(&query, error) || !ok)
        return false;
    call_send(call, call->calls->message, bytes);
    call_finish(call, NULL);
    return true;
}

/* For a call that changes the model, which only its owner or an admin may. */
static bool find_to_change(struct call *call, const Recurd__V1__ModelName *name,
                           struct error *error)
{
    call->is_working = true;
    return (!name || caller_choose_user(&call->caller, &call->server->users, name->owner, error)) &&
           model_find_named(call, name, &((struct change *)call->state)->latest, error);
}

static void log_change(const struct call *call, const char *message)
{
    const struct model_version *version = &((const struct change *)call->state)->latest;
    log_event(LOG_INFO, message, "user", version->owner, "model", version->name, "by",
              call->caller.user->name, NULL);
}

static bool check_sharing(const Recurd__V1__ShareModelRequest *request, struct error *error)
{
    if (request->model->version != 0)
        return FAIL(error, ERROR_INVALID, "Leave the version out.",
                    "A model's versions are shared all together");
    if (request->n_users == 0 && !request->everyone)
        return FAIL(error, ERROR_INVALID, "Name some users, or everyone.", "The call names nobody");
    if (request->n_users > MAX_MODEL_SHARES)
        return FAIL(error, ERROR_INVALID, "Name fewer, or everyone.",
                    "The call names %zu users, and the limit is %d", request->n_users,
                    MAX_MODEL_SHARES);
    for (size_t i = 0; i < request->n_users; i++) {
        const char *user = request->users[i];
        if (!*user || strlen(user) > MAX_USER_NAME_BYTES || !text_is_printable(user))
            return FAIL(error, ERROR_INVALID, "Use 1 to 64 bytes of plain text.",
                        "\"%.80s\" cannot be a user's name", user);
    }
    return true;
}

static bool conclude_sharing(struct call *call, struct error *error)
{
    if (!models_withdraw(call->server))
        return true;
    struct model_message described;
    Recurd__V1__ShareModelResponse response = RECURD__V1__SHARE_MODEL_RESPONSE__INIT;
    response.model =
        model_describe(call, &described, &((struct change *)call->state)->latest, error);
    if (response.model)
        call_respond_when_durable(call, &response);
    return response.model != NULL;
}

static bool share_model(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__ShareModelRequest *request = message;
    struct model_version *latest = &((struct change *)call->state)->latest;
    struct share_change change = {latest, request->users, request->n_users, request->everyone,
                                  request->revoke};
    if (!find_to_change(call, request->model, error) || !check_sharing(request, error) ||
        !models_change_shares(&call->server->models, &change, error))
        return false;
    if (request->everyone)
        latest->is_public = !request->revoke;
    log_change(call, request->revoke ? "A model was taken back." : "A model was shared.");
    return conclude_sharing(call, error);
}

static bool conclude_deleting(struct call *call, struct error *error)
{
    (void)error;
    Recurd__V1__DeleteModelResponse response = RECURD__V1__DELETE_MODEL_RESPONSE__INIT;
    response.versions = ((struct change *)call->state)->deleted;
    if (models_withdraw(call->server))
        call_respond_when_durable(call, &response);
    return true;
}

static bool delete_model(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__DeleteModelRequest *request = message;
    struct change *change = call->state;
    if (!find_to_change(call, request->model, error))
        return false;
    if (request->all_versions == (request->model->version != 0))
        return FAIL(error, ERROR_INVALID, "Give either a version, or all versions.",
                    "It is not clear which versions of \"%s\" to delete", change->latest.name);
    if (!models_delete(&call->server->models, model_owner(change->latest.key), change->latest.model,
                       request->model->version, &change->deleted, error)) {
        models_withdraw(call->server);
        return false;
    }
    log_change(call, request->all_versions ? "A model was deleted."
                                           : "A version of a model was deleted.");
    return conclude_deleting(call, error);
}

const struct method model_methods[] = {
    {RECURD_METHOD("OpenModel"), REQUEST_TYPE(open_model), .start = open_model},
    {RECURD_METHOD("ListModels"), REQUEST_TYPE(list_models), list_models, .is_reserved = true},
    {RECURD_METHOD("ShareModel"), REQUEST_TYPE(share_model), share_model, .is_reserved = true,
     .state_bytes = sizeof(struct change), .poll = conclude_sharing},
    {RECURD_METHOD("DeleteModel"), REQUEST_TYPE(delete_model), delete_model, .is_reserved = true,
     .state_bytes = sizeof(struct change), .poll = conclude_deleting},
    {0},
};
