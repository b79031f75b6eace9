#ifndef RECURD_CLI_CERTIFICATE_CERTIFICATE_H
#define RECURD_CLI_CERTIFICATE_CERTIFICATE_H

/* `recurd certificate`, given the arguments that follow. Returns the exit status. */
int certificate_main(int count, char **arguments);

#endif
