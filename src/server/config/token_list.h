/* The --tokens file: `USER = TOKEN` lines, for tokens that are made and kept elsewhere. */
#ifndef RECURD_SERVER_CONFIG_TOKEN_LIST_H
#define RECURD_SERVER_CONFIG_TOKEN_LIST_H

#include "base/error.h"

#include <stddef.h>

#define MAX_LISTED_TOKENS 1024
#define MAX_TOKEN_USER_BYTES 64
#define TOKEN_DIGEST_BYTES 32
#define TOKEN_USER_HINT "Use 1 to 64 letters, digits and ._@-, of which the first is not one of .@-"

/* Holds no pointer, so a reload can copy it. */
struct token_list {
    size_t count;
    struct listed_token {
        char user[MAX_TOKEN_USER_BYTES + 1];
        uint8_t sha256[TOKEN_DIGEST_BYTES];
        int64_t number; /* negative, and the same for as long as the user has this token */
    } items[MAX_LISTED_TOKENS];
};

/* Adds to the list. No error quotes anything that is in the file. */
bool token_list_read(struct token_list *list, const char *path, struct error *error);
/* NULL if there is none. */
const struct listed_token *token_list_find(const struct token_list *list, const uint8_t *sha256);
bool token_list_has_number(const struct token_list *list, int64_t number);

bool token_may_belong_to(const char *user);

#endif
