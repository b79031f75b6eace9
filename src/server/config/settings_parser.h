/* Reads the settings. Flags beat the environment, which beats the --config file. */
#ifndef RECURD_SERVER_CONFIG_SETTINGS_PARSER_H
#define RECURD_SERVER_CONFIG_SETTINGS_PARSER_H

#include "base/flags.h"
#include "server/config/settings.h"

#include <stdio.h>

/* The arguments must outlive the settings. */
bool settings_parse(struct settings *settings, int count, char **arguments, struct error *error);
/* For a subcommand that has `more` flags or operands beside those of `serve`. */
bool settings_parse_with(struct settings *settings, const struct flag_group *more, int count,
                         char **arguments, struct error *error);
/* Takes over what can change while the daemon runs, and logs any other change. */
void settings_adopt(struct settings *settings, const struct settings *fresh);
/* Changes when the config file, the tokens or a TLS file is written or replaced. */
uint32_t settings_stamp_files(const struct settings *settings);
void settings_print_help(FILE *to);

#endif
