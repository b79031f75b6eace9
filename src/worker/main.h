#ifndef RECURD_WORKER_MAIN_H
#define RECURD_WORKER_MAIN_H

/* The per-device process. Returns its exit status. */
int worker_main(void);

#endif
