#include "server/auth/tokens.h"
#include "server/server.h"

#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

/* No unix user or token can have this name. */
#define ANONYMOUS ":anonymous"

static const grpc_slice *find_authorization(const grpc_metadata_array *metadata)
{
    for (size_t i = 0; i < metadata->count; i++)
        if (grpc_slice_str_cmp(metadata->metadata[i].key, "authorization") == 0)
            return &metadata->metadata[i].value;
    return NULL;
}

static bool identify_by_token(struct call *call, grpc_slice header, struct error *error)
{
    static const char scheme[] = "Bearer ";
    const char *text = (const char *)GRPC_SLICE_START_PTR(header);
    size_t length = GRPC_SLICE_LENGTH(header), skipped = sizeof scheme - 1;
    if (length < skipped || strncasecmp(text, scheme, skipped) != 0)
        return FAIL(error, ERROR_UNAUTHENTICATED, "Send \"authorization: Bearer TOKEN\".",
                    "The call's authorization is not a bearer token");
    return tokens_check(call->server, text + skipped, length - skipped, &call->caller, error);
}

static bool identify_by_uid(struct call *call, struct error *error)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(call->connection->socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
        peer.uid == (uid_t)-1)
        return FAIL(error, ERROR_UNAUTHENTICATED, "Use a token.",
                    "The socket does not say which user is calling");
    call->caller =
        (struct caller){users_enter_uid(&call->server->users, peer.uid, error),
                        .is_admin = peer.uid == 0 || peer.uid == geteuid(), .is_local = true};
    return call->caller.user != NULL;
}

static bool identify_without_token(struct call *call, struct error *error)
{
    const char *certified = call->connection->certified_name;
    if (!call->server->settings.without_auth)
        return FAIL(error, ERROR_UNAUTHENTICATED,
                    "Get one with \"recurd token create\" on the daemon's machine, and set "
                    "RECURD_TOKEN. If RECURD_ADDRESS is set, that token goes to no other address.",
                    "The daemon needs a token");
    call->caller.user =
        users_enter(&call->server->users, *certified ? certified : ANONYMOUS, error);
    return call->caller.user != NULL;
}

bool identify(struct call *call, struct error *error)
{
    if (call->method->is_open_to_all)
        return true;
    const grpc_slice *header = find_authorization(&call->metadata);
    bool known = header                      ? identify_by_token(call, *header, error)
                 : call->connection->is_unix ? identify_by_uid(call, error)
                                             : identify_without_token(call, error);
    if (known)
        call->caller.is_admin |=
            settings_is_admin(&call->server->settings, call->caller.user->name);
    return known;
}

bool caller_may_touch(const struct caller *caller, uint32_t owner)
{
    return caller->is_admin || caller->user->number == owner;
}

struct user *caller_find_owner(struct server *server, const struct caller *caller, const char *id)
{
    struct user *owner = users_find_number(&server->users, owner_of(id));
    return owner ? owner : caller->user;
}

bool caller_require_admin(const struct caller *caller, const char *what, struct error *error)
{
    return caller->is_admin ||
           FAIL(error, ERROR_PERMISSION, "Ask an admin, or run this as the daemon's own user.",
                "Only an admin can %s, and \"%s\" is not one", what, caller->user->name);
}

struct user *caller_choose_user(const struct call *call, const char *name, struct error *error)
{
    if (!*name || strcmp(name, call->caller.user->name) == 0)
        return call->caller.user;
    if (!caller_require_admin(&call->caller, "act for another user", error))
        return NULL;
    struct user *user = users_find(&call->server->users, name);
    if (!user)
        error_set(error, ERROR_NOT_FOUND, "\"recurd usage\" lists the users.",
                  "The daemon has no user \"%.64s\"", name);
    return user;
}
