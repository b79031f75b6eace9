#include "wire/names.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789abcdef");
}

uint32_t owner_of(const char *name)
{
    char digits[OWNER_DIGITS + 1];
    text_copy(digits, sizeof digits, name);
    return count_digits(digits) == OWNER_DIGITS ? (uint32_t)strtoul(digits, NULL, 16) : NO_OWNER;
}

struct workspace_id owner_id(uint32_t owner)
{
    struct workspace_id id = {""};
    text_append(id.text, sizeof id.text, "%08x", owner);
    return id;
}

bool workspace_id_parse(struct workspace_id *id, const char *text, const char *suffix)
{
    if (count_digits(text) != WORKSPACE_ID_DIGITS ||
        strcmp(text + WORKSPACE_ID_DIGITS, suffix) != 0)
        return false;
    text_copy(id->text, sizeof id->text, text);
    return true;
}

bool dataset_name_make(struct dataset_name *name, uint32_t owner, const char *id)
{
    name->text[0] = '\0';
    return count_digits(id) == DATASET_ID_DIGITS &&
           text_append(name->text, sizeof name->text, "%s-%s", owner_id(owner).text, id);
}

const char *dataset_name_skip(const char *text)
{
    bool is_name = count_digits(text) == OWNER_DIGITS && text[OWNER_DIGITS] == '-' &&
                   count_digits(text + OWNER_DIGITS + 1) == DATASET_ID_DIGITS;
    return is_name ? text + OWNER_DIGITS + 1 + DATASET_ID_DIGITS : NULL;
}

uint64_t model_key_of_file(const char *name)
{
    if (count_digits(name) != MODEL_KEY_DIGITS)
        return NO_MODEL;
    const char *suffix = name + MODEL_KEY_DIGITS;
    return strcmp(suffix, SNAPSHOT_SUFFIX) == 0 ||
                   strcmp(suffix, SNAPSHOT_SUFFIX PARTIAL_SUFFIX) == 0
               ? strtoull(name, NULL, 16)
               : NO_MODEL;
}

struct workspace_id instance_id(uint32_t user, uint64_t key, const char *suffix)
{
    struct workspace_id id = owner_id(user);
    text_append(id.text, sizeof id.text, "m%016" PRIx64 "%s", key, suffix);
    return id;
}

uint64_t instance_model(const char *id)
{
    if (count_digits(id) != OWNER_DIGITS || id[OWNER_DIGITS] != 'm' ||
        count_digits(id + OWNER_DIGITS + 1) != MODEL_KEY_DIGITS + INSTANCE_SUFFIX_DIGITS ||
        id[WORKSPACE_ID_DIGITS] != '\0')
        return NO_MODEL;
    char digits[MODEL_KEY_DIGITS + 1];
    text_copy(digits, sizeof digits, id + OWNER_DIGITS + 1);
    return strtoull(digits, NULL, 16);
}
