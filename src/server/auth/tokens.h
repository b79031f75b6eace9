/* Remote users' tokens. One reads recurd_ID_SECRET; the database holds its id and its SHA-256. */
#ifndef RECURD_SERVER_AUTH_TOKENS_H
#define RECURD_SERVER_AUTH_TOKENS_H

#include "server/auth/caller.h"
#include "wire/messages.h"

#define TOKEN_PREFIX "recurd_"
#define TOKEN_ID_DIGITS 12
/* 256 random bits, so a fast hash is enough. */
#define TOKEN_SECRET_DIGITS 64
#define TOKEN_LENGTH (sizeof TOKEN_PREFIX - 1 + TOKEN_ID_DIGITS + 1 + TOKEN_SECRET_DIGITS)

struct new_token {
    char id[TOKEN_ID_DIGITS + 1], text[TOKEN_LENGTH + 1];
};

/* Draws a token and stores it on the terms in `token`, whose id then points into `made`. */
bool tokens_create(struct users *users, const struct user *user, Recurd__V1__Token *token,
                   struct new_token *made, struct error *error);

/* The text is not terminated, and no error quotes it. */
bool tokens_check(struct users *users, const char *text, size_t length, struct caller *caller,
                  struct error *error);
/* For a call that is under way. False if its token has expired, or has left the --tokens file. */
bool tokens_still_hold(const struct users *users, const struct caller *caller, struct error *error);

/* Revokes the user's tokens, in the --tokens file too, but for the one with `spared_number`. */
bool tokens_revoke_all_of(struct users *users, const struct user *user, int64_t spared_number,
                          uint32_t *revoked, struct error *error);
bool fail_as_revoked(struct error *error);

#endif
