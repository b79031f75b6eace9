#include "cli/backup/backup.h"

#include "cli/backup/steps.h"
#include "server/config/settings_parser.h"

#include <stdlib.h>

static const char usage[] =
    "Usage: recurd backup TO      copy the daemon's state to a new directory, even while it runs\n"
    "       recurd restore FROM   check a backup, and copy it to an empty state directory\n\n"
    "The state directory is found as recurd serve finds it: give the same --state-dir DIR or\n"
    "--config FILE.\n\n"
    "restore revokes the backup's tokens, since any of them may have been revoked since. With\n"
    "--keep-tokens DIR it keeps those that are still good in DIR, the state directory that you\n"
    "have moved aside. To keep them all, give the backup itself as DIR.\n";

struct request {
    const char *directory;
    struct restored_tokens *tokens; /* NULL to take a backup */
};

static bool take_directory(void *owner, char *operand, struct error *error)
{
    struct request *request = owner;
    if (request->directory)
        return FAIL(error, ERROR_INVALID, NULL, "Only one directory can be named");
    request->directory = operand;
    return true;
}

static bool take_later_state(void *owner, size_t flag, char *value, struct error *error)
{
    (void)flag, (void)error;
    ((struct request *)owner)->tokens->later_state = value;
    return true;
}

/* `tokens` is NULL to take a backup. */
static int run(int count, char **arguments, struct restored_tokens *tokens)
{
    static const struct flag_spec keep_tokens = {"keep-tokens", .value = "DIR"};
    static struct settings settings;
    struct error error;
    struct request request = {.tokens = tokens};
    struct flag_group own = {&keep_tokens, tokens ? 1 : 0, take_later_state, take_directory,
                             .owner = &request};
    bool is_understood = settings_parse_with(&settings, &own, count, arguments, &error);
    const char *directory = request.directory;
    if (is_understood && settings.wants_help)
        return fputs(usage, stdout) < 0;
    if (!is_understood)
        fprintf(stderr, "%s.\n", error.statement);
    if (!is_understood || !directory || !*directory) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    umask(0077);
    struct state_directory state = {.settings = &settings, .lock = -1};
    struct archive archive = {0};
    bool ok = state_locate(&state, &error) &&
              (tokens ? backup_restore(&state, directory, &archive, tokens, &error)
                      : backup_take(&state, directory, &archive, &error));
    if (ok)
        printf("%s %s: %zu file%s, %s.\n", tokens ? "Restored" : "Backed up", state.directory,
               archive.count, archive.count == 1 ? "" : "s", text_bytes(archive.bytes).text);
    else
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
    archive_free(&archive);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int backup_main(int count, char **arguments)
{
    return run(count, arguments, NULL);
}

int restore_main(int count, char **arguments)
{
    struct restored_tokens tokens = {0};
    int status = run(count, arguments, &tokens);
    if (status == EXIT_SUCCESS && tokens.revoked_count > 0)
        printf("Tokens revoked: %d. %s\n", tokens.revoked_count,
               tokens.later_state ? "They are no longer good in the state that you named."
                                  : "Make new ones with \"recurd token create\", or restore again "
                                    "with --keep-tokens, which --help explains.");
    return status;
}
