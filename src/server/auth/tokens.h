/* Remote users' tokens. One reads recurd_ID_SECRET; the database holds its id and its SHA-256. */
#ifndef RECURD_SERVER_AUTH_TOKENS_H
#define RECURD_SERVER_AUTH_TOKENS_H

#include "server/auth/identity.h"

/* The text is not terminated, and no error quotes it. */
bool tokens_check(struct server *server, const char *text, size_t length, struct caller *caller,
                  struct error *error);
/* Ends the calls whose tokens have run out since they began. */
void tokens_end_expired_calls(struct server *server);
/* Likewise for tokens that a reload has found gone from the --tokens file. */
void tokens_end_unlisted_calls(struct server *server);

/* Revokes the user's tokens, in the --tokens file too, but for the one with `spared_number`. */
bool tokens_revoke_all_of(struct server *server, const struct user *user, int64_t spared_number,
                          uint32_t *revoked, struct error *error);
/* Ends the calls that were made with those. */
void tokens_end_calls_of(struct server *server, const struct user *user, int64_t spared_number);

#endif
