#ifndef RECURD_CLI_DOCTOR_DOCTOR_H
#define RECURD_CLI_DOCTOR_DOCTOR_H

/* `recurd doctor`, given the arguments that follow. Returns 1 if it found a problem. */
int doctor_main(int count, char **arguments);

#endif
