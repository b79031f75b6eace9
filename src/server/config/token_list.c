#include "server/config/token_list.h"

#include "base/permissions.h"
#include "base/text.h"
#include "server/config/config_file.h"
#include "server/config/sha256.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <string.h>

#define MIN_TOKEN_BYTES 32
#define MAX_TOKEN_BYTES 256
/* A name with this many hexadecimal digits in a row is taken for a token. */
#define SECRET_RUN 32

static const char form_hint[] = "Write USER = TOKEN on each line.";
static const char token_hint[] = "Make one with \"openssl rand -hex 32\".";

static bool consists_of(const char *text, const char *punctuation)
{
    while (*text && (isalnum((unsigned char)*text) || strchr(punctuation, *text)))
        text++;
    return !*text;
}

bool token_may_belong_to(const char *user)
{
    return strlen(user) <= MAX_TOKEN_USER_BYTES && !strchr(".@-", user[0]) &&
           consists_of(user, "._@-");
}

/* Names are shown and logged, so two columns that were swapped must not pass. */
static bool looks_secret(const char *name)
{
    for (; *name; name++)
        if (strspn(name, "0123456789abcdefABCDEF") >= SECRET_RUN)
            return true;
    return false;
}

static bool check_entry(const char *user, const char *token, struct error *error)
{
    if (looks_secret(user))
        return FAIL(error, ERROR_INVALID, form_hint, "It starts with a token, not a user's name");
    if (!token_may_belong_to(user))
        return FAIL(error, ERROR_INVALID, TOKEN_USER_HINT, "It does not start with a user's name");
    if (!consists_of(token, "-._~+/="))
        return FAIL(error, ERROR_INVALID, form_hint,
                    "The token has a character other than letters, digits and -._~+/=");
    return (strlen(token) >= MIN_TOKEN_BYTES && strlen(token) <= MAX_TOKEN_BYTES) ||
           FAIL(error, ERROR_INVALID, token_hint,
                "The token has %zu characters, and needs %d to %d", strlen(token), MIN_TOKEN_BYTES,
                MAX_TOKEN_BYTES);
}

static bool give_number(struct listed_token *token, struct error *error)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!sha256_of(token, offsetof(struct listed_token, sha256) + sizeof token->sha256, digest,
                   error))
        return false;
    memcpy(&token->number, digest, sizeof token->number);
    token->number |= INT64_MIN;
    return true;
}

static bool read_entry(void *owner, char *user, char *value, struct error *error)
{
    struct token_list *list = owner;
    if (!value)
        return FAIL(error, ERROR_INVALID, form_hint, "It has one word only");
    const char *token = config_next_item(&value, false, error);
    if (!token)
        return FAIL(error, ERROR_INVALID, "Use a pair of straight quotes, or none.",
                    "The quotes around the token cannot be read");
    if (!check_entry(user, token, error))
        return false;
    struct listed_token entry = {0};
    text_copy(entry.user, sizeof entry.user, user);
    if (!sha256_of(token, strlen(token), entry.sha256, error) || !give_number(&entry, error))
        return false;
    const struct listed_token *earlier = token_list_find(list, entry.sha256);
    if (earlier)
        return earlier->number == entry.number ||
               FAIL(error, ERROR_INVALID, token_hint,
                    "An earlier line gives another user this token");
    if (list->count == MAX_LISTED_TOKENS)
        return FAIL(error, ERROR_INVALID, "Remove some.", "There are more than %d tokens",
                    MAX_LISTED_TOKENS);
    list->items[list->count++] = entry;
    return true;
}

static bool refuse_line(void *owner, char *line, struct error *error)
{
    (void)owner;
    (void)line;
    return FAIL(error, ERROR_INVALID, form_hint, "It does not start with a user's name");
}

bool token_list_read(struct token_list *list, const char *path, struct error *error)
{
    static const struct config_reader reader = {"Check --tokens.", refuse_line, read_entry,
                                                refuse_line};
    return permissions_check_path(path, error) && config_read(path, &reader, list, error);
}

const struct listed_token *token_list_find(const struct token_list *list, const uint8_t *sha256)
{
    for (const struct listed_token *at = list->items; at < list->items + list->count; at++)
        if (CRYPTO_memcmp(at->sha256, sha256, sizeof at->sha256) == 0)
            return at;
    return NULL;
}

bool token_list_has_number(const struct token_list *list, int64_t number)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].number == number)
            return true;
    return false;
}
