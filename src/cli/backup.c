#include "cli/backup.h"

#include "cli/backup_steps.h"

#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: recurd backup TO      copy the daemon's state to a new directory, even while it runs\n"
    "       recurd restore FROM   check a backup, and copy it to an empty state directory\n\n"
    "The state directory is found as recurd serve finds it: give the same --state-dir DIR or\n"
    "--config FILE.\n\n"
    "restore revokes the backup's tokens, since any of them may have been revoked since. With\n"
    "--keep-tokens DIR it keeps those that are still good in DIR, the state directory that you\n"
    "have moved aside. To keep them all, give the backup itself as DIR.\n";

/* Takes the one argument that is not a flag or a flag's value out of the list. */
static const char *take_directory(int *count, char **arguments)
{
    for (int i = 0; i < *count; i++) {
        const char *argument = arguments[i];
        if (argument[0] != '-') {
            for (--*count; i < *count; i++)
                arguments[i] = arguments[i + 1];
            return *argument ? argument : NULL;
        }
        i += !strchr(argument, '=') && strcmp(argument, "--help") != 0;
    }
    return NULL;
}

/* Takes the flag and its value out of the list. Without a value it is left, to be refused. */
static const char *take_later_state(int *count, char **arguments)
{
    static const char flag[] = "--keep-tokens";
    for (int i = 0; i < *count; i++) {
        int words = strcmp(arguments[i], flag) == 0 ? 2 : 1;
        bool is_joined =
            strncmp(arguments[i], flag, strlen(flag)) == 0 && arguments[i][strlen(flag)] == '=';
        if ((words == 1 && !is_joined) || i + words > *count)
            continue;
        const char *value = is_joined ? arguments[i] + sizeof flag : arguments[i + 1];
        for (*count -= words; i < *count; i++)
            arguments[i] = arguments[i + words];
        return value;
    }
    return NULL;
}

/* `tokens` is NULL to take a backup. */
static int run(int count, char **arguments, struct restored_tokens *tokens)
{
    static struct settings settings;
    struct error error;
    const char *directory = take_directory(&count, arguments);
    bool is_understood = settings_parse(&settings, count, arguments, &error);
    if (is_understood && settings.wants_help)
        return fputs(usage, stdout) < 0;
    if (!is_understood)
        fprintf(stderr, "%s.\n", error.statement);
    if (!is_understood || !directory) {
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
    struct restored_tokens tokens = {.later_state = take_later_state(&count, arguments)};
    int status = run(count, arguments, &tokens);
    if (status == EXIT_SUCCESS && tokens.revoked_count > 0)
        printf("Tokens revoked: %d. %s\n", tokens.revoked_count,
               tokens.later_state ? "They are no longer good in the state that you named."
                                  : "Make new ones with \"recurd token create\", or restore again "
                                    "with --keep-tokens, which --help explains.");
    return status;
}
