#include "server/auth/identity.h"

#include "server/auth/tokens.h"

#include <string.h>
#include <strings.h>
#include <sys/socket.h>

/* No unix user or token can have this name. */
#define ANONYMOUS ":anonymous"

/* False over TCP, and if the socket does not say. */
static bool find_peer(const struct credentials *credentials, uid_t *uid)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (credentials->unix_socket < 0 ||
        getsockopt(credentials->unix_socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
        return false;
    *uid = peer.uid;
    return peer.uid != (uid_t)-1;
}

static bool identify_by_token(struct users *users, const struct credentials *credentials,
                              struct caller *caller, struct error *error)
{
    static const char scheme[] = "Bearer ";
    const char *text = credentials->authorization;
    size_t length = credentials->authorization_bytes, skipped = sizeof scheme - 1;
    if (length < skipped || strncasecmp(text, scheme, skipped) != 0)
        return FAIL(error, ERROR_UNAUTHENTICATED, "Send \"authorization: Bearer TOKEN\".",
                    "The call's authorization is not a bearer token");
    uid_t uid;
    return tokens_check(users, text + skipped, length - skipped, caller, error) &&
           (!caller->user->refused_uid || !find_peer(credentials, &uid) ||
            logins_vouch(users, caller->user, uid, error));
}

static bool identify_by_uid(struct logins *logins, const struct credentials *credentials,
                            struct caller *caller, struct error *error)
{
    uid_t uid;
    if (!find_peer(credentials, &uid))
        return FAIL(error, ERROR_UNAUTHENTICATED, "Use a token.",
                    "The socket does not say which user is calling");
    *caller = (struct caller){logins_find(logins, uid, error), .is_admin = uid_is_admin(uid),
                              .is_local = true};
    return caller->user != NULL;
}

static bool identify_without_token(struct users *users, const struct credentials *credentials,
                                   struct caller *caller, struct error *error)
{
    const char *certified = credentials->certified_name;
    if (!users->settings->without_auth)
        return FAIL(error, ERROR_UNAUTHENTICATED,
                    "Get one with \"recurd token create\" on the daemon's machine, and set "
                    "RECURD_TOKEN. If RECURD_ADDRESS is set, that token goes to no other address.",
                    "The daemon needs a token");
    caller->user = users_enter(users, *certified ? certified : ANONYMOUS, error);
    return caller->user != NULL;
}

bool identify(struct logins *logins, const struct credentials *credentials, struct caller *caller,
              struct error *error)
{
    struct users *users = logins->users;
    bool known = credentials->authorization ? identify_by_token(users, credentials, caller, error)
                 : credentials->unix_socket >= 0
                     ? identify_by_uid(logins, credentials, caller, error)
                     : identify_without_token(users, credentials, caller, error);
    if (known)
        caller->is_admin |= settings_is_admin(users->settings, caller->user->name);
    return known;
}
