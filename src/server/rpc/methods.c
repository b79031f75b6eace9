#include "server/rpc/methods.h"

const struct method *const all_methods[] = {
    workspace_methods, status_methods,  train_methods, link_methods,    upload_methods,
    health_methods,    dataset_methods, token_methods, submit_methods,  job_methods,
    fetch_methods,     watch_methods,   admin_methods, metrics_methods, reflection_methods,
    model_methods,     publish_methods, NULL};
