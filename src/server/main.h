#ifndef RECURD_SERVER_MAIN_H
#define RECURD_SERVER_MAIN_H

/* `recurd serve`, given the arguments that follow. Returns the exit status. */
int server_main(int count, char **arguments);

#endif
