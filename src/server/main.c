#include "server/main.h"

#include "server/config/settings_parser.h"
#include "server/server.h"

#include <stdlib.h>

int server_main(int count, char **arguments)
{
    static struct server server;
    struct error error;
    if (!settings_parse(&server.settings, count, arguments, &error)) {
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
        return EXIT_USAGE;
    }
    if (!server.settings.wants_help)
        return server_run(&server);
    settings_print_help(stdout);
    return EXIT_SUCCESS;
}
