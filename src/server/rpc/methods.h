/* The daemon's gRPC methods. Each file here holds the handlers of one subject, and a table of them
 * that methods.c lists. Handlers are the only code beside server.c that sees the whole server. */
#ifndef RECURD_SERVER_RPC_METHODS_H
#define RECURD_SERVER_RPC_METHODS_H

#include "server/server.h"

#define RECURD_METHOD(name) "/recurd.v1.RecurdService/" name
#define REQUEST_TYPE(name) &recurd__v1__##name##_request__descriptor

/* Each ends with a method that has no path. */
extern const struct method workspace_methods[], status_methods[], train_methods[], link_methods[],
    upload_methods[], health_methods[], dataset_methods[], token_methods[], submit_methods[],
    job_methods[], fetch_methods[], watch_methods[], admin_methods[], metrics_methods[],
    reflection_methods[], model_methods[], publish_methods[];

/* All those tables, and then NULL. */
extern const struct method *const all_methods[];

#endif
