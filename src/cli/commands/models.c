/* `recurd models`, and its `share`, `unshare` and `delete`. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/table.h"

#include <string.h>

/* One more than the daemon takes, which then says so. */
#define MAX_NAMED_USERS 65

/* Cuts the operand, which is NAME or OWNER/NAME. */
static Recurd__V1__ModelName model_named_by(const struct arguments *arguments)
{
    Recurd__V1__ModelName name = RECURD__V1__MODEL_NAME__INIT;
    char *slash = strrchr(arguments->operand, '/');
    name.name = slash ? slash + 1 : arguments->operand;
    name.version = (uint32_t)arguments->numbers[FLAG_VERSION];
    if (slash) {
        *slash = '\0';
        name.owner = arguments->operand;
    }
    return name;
}

struct audience {
    char text[MAX_UNESCAPED_BYTES];
};

static struct audience audience_of(const Recurd__V1__Model *model, const char *if_none)
{
    struct audience audience = {""};
    if (model->is_public || model->n_shared_with == 0)
        text_copy(audience.text, sizeof audience.text, model->is_public ? "everyone" : if_none);
    for (size_t i = 0; !model->is_public && i < model->n_shared_with; i++)
        text_append(audience.text, sizeof audience.text, "%s%s", i > 0 ? ", " : "",
                    model->shared_with[i]);
    return audience;
}

static bool print_models(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__ListModelsResponse *list = response;
    struct table table = {0};
    table_column(&table, COLUMN_TEXT, "MODEL");
    table_column(&table, COLUMN_NUMBER, "VERSION");
    table_column(&table, COLUMN_NUMBER, "SIZE");
    table_column(&table, COLUMN_FIXED, "PUBLISHED");
    table_column(&table, COLUMN_TEXT, "SHARED WITH");
    for (size_t i = 0; i < list->n_models; i++) {
        const Recurd__V1__Model *model = list->models[i];
        table_cell(&table, "%s/%s", model->owner, model->name);
        table_cell(&table, "%u", model->version);
        table_cell(&table, "%s", show_size(model->size_bytes).text);
        table_cell(&table, "%s", show_date(model->published_at).text);
        table_cell(&table, "%s", audience_of(model, "-").text);
    }
    return table_print(&table);
}

static bool list(struct invocation *invocation)
{
    Recurd__V1__ListModelsRequest request = RECURD__V1__LIST_MODELS_REQUEST__INIT;
    return print_response(invocation, call_for_all_pages(invocation, &request.base, &request.page),
                          print_models);
}

static bool print_sharing(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__Model *model = ((const Recurd__V1__ShareModelResponse *)response)->model;
    if (model)
        show_line(stdout, "The model %s/%s is shared with %s.", model->owner, model->name,
                  audience_of(model, "nobody").text);
    return true;
}

static bool change_sharing(struct invocation *invocation)
{
    const struct arguments *arguments = &invocation->arguments;
    Recurd__V1__ModelName name = model_named_by(arguments);
    Recurd__V1__ShareModelRequest request = RECURD__V1__SHARE_MODEL_REQUEST__INIT;
    char *users[MAX_NAMED_USERS], *rest = arguments->flags[FLAG_WITH];
    while (rest && request.n_users < MAX_NAMED_USERS) {
        char *user = strsep(&rest, ",");
        users[request.n_users++] = user + strspn(user, " ");
    }
    request.model = &name;
    request.users = users;
    request.everyone = arguments->flags[FLAG_EVERYONE] != NULL;
    request.revoke = strcmp(arguments->form->word, "unshare") == 0;
    return print_response(invocation, call_daemon(invocation, &request.base), print_sharing);
}

static bool print_deleted(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    show_line(stdout, "Versions deleted: %u.",
              ((const Recurd__V1__DeleteModelResponse *)response)->versions);
    return true;
}

static bool delete_versions(struct invocation *invocation)
{
    Recurd__V1__ModelName name = model_named_by(&invocation->arguments);
    Recurd__V1__DeleteModelRequest request = RECURD__V1__DELETE_MODEL_REQUEST__INIT;
    request.model = &name;
    request.all_versions = invocation->arguments.flags[FLAG_ALL_VERSIONS] != NULL;
    return print_response(invocation, call_daemon(invocation, &request.base), print_deleted);
}

int models_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(JSON), USUAL_TIMEOUT_SECONDS, list,
         "Lists each version of the published models that you may use."},
        {"share", "NAME", TAKES(WITH) | TAKES(EVERYONE) | TAKES(JSON), 0, change_sharing,
         "Lets others predict with a model. An admin can write OWNER/NAME."},
        {"unshare", "NAME", TAKES(WITH) | TAKES(EVERYONE) | TAKES(JSON), 0, change_sharing,
         "Takes that back at once. With --everyone, the model becomes private."},
        {"delete", "NAME", TAKES(VERSION) | TAKES(ALL_VERSIONS) | TAKES(JSON), 0, delete_versions,
         "Deletes one version of a model, or all."},
        {0},
    };
    return invoke("models", forms, count, arguments);
}
