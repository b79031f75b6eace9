#ifndef RECURD_CLI_STATUS_H
#define RECURD_CLI_STATUS_H

/* `recurd status`, given the arguments that follow. Returns the exit status. */
int status_main(int count, char **arguments);

#endif
