/* What the handlers share about published models. A caller predicts with an instance of a version
 * (wire/names.h). The daemon keeps no record of instances, and checks each call that names one. */
#ifndef RECURD_SERVER_RPC_MODELS_H
#define RECURD_SERVER_RPC_MODELS_H

#include "server/rpc/methods.h"

static inline struct model_user as_model_user(const struct caller *caller)
{
    return (struct model_user){caller->user->number, caller->user->name, caller->is_admin};
}

/* Points into itself and into the version. */
struct model_message {
    Recurd__V1__Model model;
    struct model_shares shares;
    char *shared_with[MAX_MODEL_SHARES];
};

/* As the call's user may see it. NULL if that fails. */
Recurd__V1__Model *model_describe(struct call *call, struct model_message *message,
                                  struct model_version *version, struct error *error);
/* A version that the call's user may use. */
bool model_find_named(struct call *call, const Recurd__V1__ModelName *name,
                      struct model_version *version, struct error *error);

/* As lease_look_up and place_named_workspace, but the id may be an instance's too. */
bool look_up_for_steps(struct call *call, const char *id_text, struct workspace_id *id,
                       struct error *error);
struct lease *place_for_steps(struct call *call, const char *id_text, struct error *error);

/* Interrupts the calls on instances that their users may no longer use, and has the workers drop
 * those. True once no worker has such a call. */
bool models_withdraw(struct server *server);

#endif
