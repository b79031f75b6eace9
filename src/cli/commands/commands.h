/* The subcommands that call a daemon. Each is given the arguments that follow its name, and returns
 * the exit status. */
#ifndef RECURD_CLI_COMMANDS_COMMANDS_H
#define RECURD_CLI_COMMANDS_COMMANDS_H

int status_main(int count, char **arguments);
int health_main(int count, char **arguments);
int top_main(int count, char **arguments);
int jobs_main(int count, char **arguments);
int pause_main(int count, char **arguments);
int hold_main(int count, char **arguments);
int resume_main(int count, char **arguments);
int cancel_main(int count, char **arguments);
int delete_main(int count, char **arguments);
int token_main(int count, char **arguments);
int drain_main(int count, char **arguments);
int usage_main(int count, char **arguments);
int datasets_main(int count, char **arguments);
int models_main(int count, char **arguments);
int workspaces_main(int count, char **arguments);
int purge_main(int count, char **arguments);

#endif
