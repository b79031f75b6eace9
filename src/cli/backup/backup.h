/* `recurd backup` and `recurd restore` work on the state directory itself, and need no daemon. */
#ifndef RECURD_CLI_BACKUP_BACKUP_H
#define RECURD_CLI_BACKUP_BACKUP_H

/* Given the arguments that follow the command. They return the exit status. */
int backup_main(int count, char **arguments);
int restore_main(int count, char **arguments);

#endif
