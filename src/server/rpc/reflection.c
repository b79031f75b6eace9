/* gRPC's standard reflection service. It answers from the descriptors that protoc wrote for the
 * build, comments included, and keeps nothing between requests. */
#include "server/rpc/methods.h"

#include "grpc/reflection/v1/reflection.pb-c.h"
#include "recurd/store/v1/outline.pb-c.h"

#include <string.h>

#define MAX_FILES 32
#define MAX_SERVICES 8
/* A response repeats its request. */
#define MAX_REQUEST_BYTES (4 * KIB)
/* A client keeps this call open while it makes the one that it has asked about. */
#define CONTENDED_IDLE_MILLISECONDS 100
#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define TELLS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

__asm__(".section .rodata\n"
        "recurd_descriptors:\n"
        ".incbin \"" RECURD_DESCRIPTORS "\"\n"
        "recurd_descriptors_end:\n"
        ".previous\n");
__attribute__((visibility("hidden"))) extern const uint8_t recurd_descriptors[],
    recurd_descriptors_end[];

/* One request's. Points into itself and into the pool. */
struct reflection {
    struct pool pool;
    size_t file_count;
    ProtobufCBinaryData *packed;
    Recurd__Store__V1__FileOutline *files[MAX_FILES];

    Grpc__Reflection__V1__ServerReflectionResponse response;
    Grpc__Reflection__V1__FileDescriptorResponse found;
    ProtobufCBinaryData found_files[MAX_FILES];
    Grpc__Reflection__V1__ExtensionNumberResponse extensions;
    Grpc__Reflection__V1__ListServiceResponse list;
    Grpc__Reflection__V1__ServiceResponse services[MAX_SERVICES], *service_pointers[MAX_SERVICES];
    struct short_text service_names[MAX_SERVICES];
    Grpc__Reflection__V1__ErrorResponse refusal;
};

static bool read_descriptors(struct reflection *reflection, struct error *error)
{
    size_t bytes = (uintptr_t)recurd_descriptors_end - (uintptr_t)recurd_descriptors;
    const Recurd__Store__V1__PackedFiles *set =
        message_unpack(&recurd__store__v1__packed_files__descriptor, recurd_descriptors, bytes,
                       &reflection->pool, error);
    if (!set)
        return false;
    reflection->packed = set->files;
    reflection->file_count = LESSER(set->n_files, MAX_FILES);
    for (size_t i = 0; i < reflection->file_count; i++) {
        reflection->files[i] =
            message_unpack(&recurd__store__v1__file_outline__descriptor, set->files[i].data,
                           set->files[i].len, &reflection->pool, error);
        if (!reflection->files[i])
            return false;
    }
    return true;
}

/* What follows "PREFIX.", or NULL. */
static const char *after_name(const char *symbol, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(symbol, prefix, length) == 0 && symbol[length] == '.' ? symbol + length + 1
                                                                         : NULL;
}

static bool defines(Recurd__Store__V1__Definition *const *list, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        const char *member = after_name(name, list[i]->name);
        for (size_t k = 0; member && k < list[i]->n_members; k++)
            if (strcmp(member, list[i]->members[k]->name) == 0)
                return true;
        if (strcmp(name, list[i]->name) == 0)
            return true;
    }
    return false;
}

/* Both give the count of files if there is none. */
static size_t find_symbol(const struct reflection *reflection, const char *symbol)
{
    size_t i = 0;
    for (; i < reflection->file_count; i++) {
        const Recurd__Store__V1__FileOutline *file = reflection->files[i];
        const char *name = after_name(symbol, file->package_name);
        if (name && (defines(file->messages, file->n_messages, name) ||
                     defines(file->enums, file->n_enums, name) ||
                     defines(file->services, file->n_services, name)))
            break;
    }
    return i;
}

static size_t find_file(const struct reflection *reflection, const char *name)
{
    size_t i = 0;
    while (i < reflection->file_count && strcmp(reflection->files[i]->name, name) != 0)
        i++;
    return i;
}

static void refuse(struct reflection *reflection, enum error_code code, const char *reason)
{
    grpc__reflection__v1__error_response__init(&reflection->refusal);
    reflection->refusal.error_code = (int32_t)code;
    reflection->refusal.error_message = (char *)reason;
    reflection->response.message_response_case = TELLS(ERROR_RESPONSE);
    reflection->response.error_response = &reflection->refusal;
}

/* A file follows those that it imports, so one pass backwards finds them all. */
static void tell_files(struct reflection *reflection, size_t first)
{
    if (first == reflection->file_count) {
        refuse(reflection, ERROR_NOT_FOUND, "The daemon's protocol has nothing of that name.");
        return;
    }
    Grpc__Reflection__V1__FileDescriptorResponse *found = &reflection->found;
    grpc__reflection__v1__file_descriptor_response__init(found);
    found->file_descriptor_proto = reflection->found_files;
    bool is_needed[MAX_FILES + 1] = {false};
    is_needed[first] = true;
    for (size_t i = first + 1; i-- > 0;) {
        if (!is_needed[i])
            continue;
        found->file_descriptor_proto[found->n_file_descriptor_proto++] = reflection->packed[i];
        for (size_t k = 0; k < reflection->files[i]->n_imports; k++)
            is_needed[find_file(reflection, reflection->files[i]->imports[k])] = true;
    }
    reflection->response.message_response_case = TELLS(FILE_DESCRIPTOR_RESPONSE);
    reflection->response.file_descriptor_response = found;
}

static void tell_services(struct reflection *reflection)
{
    Grpc__Reflection__V1__ListServiceResponse *list = &reflection->list;
    grpc__reflection__v1__list_service_response__init(list);
    list->service = reflection->service_pointers;
    for (size_t i = 0; i < reflection->file_count; i++) {
        const Recurd__Store__V1__FileOutline *file = reflection->files[i];
        for (size_t k = 0; k < file->n_services && list->n_service < MAX_SERVICES; k++) {
            size_t place = list->n_service++;
            char *name = reflection->service_names[place].text;
            text_append(name, sizeof(struct short_text), "%s.%s", file->package_name,
                        file->services[k]->name);
            list->service[place] = &reflection->services[place];
            grpc__reflection__v1__service_response__init(list->service[place]);
            list->service[place]->name = name;
        }
    }
    reflection->response.message_response_case = TELLS(LIST_SERVICES_RESPONSE);
    reflection->response.list_services_response = list;
}

/* Nothing in the protocol is extended. */
static void tell_extensions(struct reflection *reflection, char *type)
{
    if (find_symbol(reflection, type) == reflection->file_count) {
        tell_files(reflection, reflection->file_count);
        return;
    }
    grpc__reflection__v1__extension_number_response__init(&reflection->extensions);
    reflection->extensions.base_type_name = type;
    reflection->response.message_response_case = TELLS(ALL_EXTENSION_NUMBERS_RESPONSE);
    reflection->response.all_extension_numbers_response = &reflection->extensions;
}

static void compose(struct reflection *reflection,
                    Grpc__Reflection__V1__ServerReflectionRequest *request)
{
    grpc__reflection__v1__server_reflection_response__init(&reflection->response);
    reflection->response.valid_host = request->host;
    reflection->response.original_request = request;
    switch (request->message_request_case) {
    case ASKS(FILE_BY_FILENAME):
        tell_files(reflection, find_file(reflection, request->file_by_filename));
        break;
    case ASKS(FILE_CONTAINING_SYMBOL):
        tell_files(reflection, find_symbol(reflection, request->file_containing_symbol));
        break;
    case ASKS(FILE_CONTAINING_EXTENSION):
        tell_files(reflection, reflection->file_count);
        break;
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        tell_extensions(reflection, request->all_extension_numbers_of_type);
        break;
    case ASKS(LIST_SERVICES):
        tell_services(reflection);
        break;
    default:
        refuse(reflection, ERROR_INVALID, "The request asks for nothing.");
    }
}

/* The request is in `calls->message`. The next is read once this response has gone. */
static bool answer(struct call *call, const void *unused, struct error *error)
{
    (void)unused;
    if (call->calls->message_bytes > MAX_REQUEST_BYTES)
        return FAIL(error, ERROR_INVALID, "Name one file or symbol.",
                    "A request for reflection has at most %s", text_bytes(MAX_REQUEST_BYTES).text);
    struct reflection reflection = {.pool.limit_bytes = UNPACKED_CALL_BYTES};
    Grpc__Reflection__V1__ServerReflectionRequest *request =
        message_unpack(call->method->request_type, call->calls->message, call->calls->message_bytes,
                       &reflection.pool, error);
    bool ok = request && read_descriptors(&reflection, error);
    if (ok) {
        compose(&reflection, request);
        call_send_message(call, &reflection.response);
    }
    pool_clear(&reflection.pool);
    return ok;
}

static void request_received(struct call *call, grpc_byte_buffer *message)
{
    struct error error;
    if (message)
        call->calls->message_bytes = flatten_message(message, call->calls->message);
    if (!message || !answer(call, NULL, &error))
        call_finish(call, message ? &error : NULL);
}

static void response_sent(struct call *call)
{
    if (!call->finished)
        call_receive(call);
}

/* Clients open another when they need it. */
static bool give_way(struct call *call, struct error *error)
{
    return !call->calls->waiting || call->outgoing ||
           call_now(call) - call->active_at < CONTENDED_IDLE_MILLISECONDS ||
           FAIL_FOR_NOW(error, "Make the call again.",
                        "Other calls need the room of this idle one");
}

#define REFLECTION_METHOD(version)                                                                 \
    {"/grpc.reflection." version ".ServerReflection/ServerReflectionInfo",                         \
     &grpc__reflection__v1__server_reflection_request__descriptor,                                 \
     answer,                                                                                       \
     .received = request_received,                                                                 \
     .sent = response_sent,                                                                        \
     .server_stopping = call_end_for_shutdown,                                                     \
     .poll = give_way}

const struct method reflection_methods[] = {
    REFLECTION_METHOD("v1"),
    REFLECTION_METHOD("v1alpha"),
    {0},
};
