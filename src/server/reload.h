/* SIGHUP reads the settings and the certificates again. It takes all of them, or none. */
#ifndef RECURD_SERVER_RELOAD_H
#define RECURD_SERVER_RELOAD_H

struct server;

void reload_on_hangup(struct server *server);

#endif
