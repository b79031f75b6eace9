/* The variables that make the device misbehave. README.md gives their syntax. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/sim.h"

#define MAX_FAULTS 8
#define WRONG_FACTOR 1.01f

struct fault {
    char function[64];
    long nth, calls;
    bool lasting;
    int code;
};

static struct fault faults[MAX_FAULTS];
static int fault_count;
static char fault_text[1024];
static char wrong_routine[16];

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

size_t sim_number_setting(const char *name, size_t usual)
{
    const char *text = setting(name);
    SIM_REQUIRE(strspn(text, "0123456789") == strlen(text), usual, "%s must be a number", name);
    return *text ? strtoull(text, NULL, 10) : usual;
}

bool sim_read_named_file(const char *name, char *text, int room)
{
    const char *path = setting(name);
    FILE *file = *path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    bool has_line = fgets(text, room, file) != NULL;
    fclose(file);
    char *newline = has_line ? strchr(text, '\n') : NULL;
    if (newline)
        *newline = '\0';
    return has_line;
}

/* Gives the text after one "function:nth[+]:code", or NULL if it is malformed. */
static const char *parse_fault(const char *text, struct fault *fault)
{
    const char *colon = strchr(text, ':');
    size_t length = colon ? colon - text : 0;
    if (length == 0 || length >= sizeof fault->function)
        return NULL;
    *fault = (struct fault){0};
    memcpy(fault->function, text, length);
    char *end;
    fault->nth = strtol(colon + 1, &end, 10);
    fault->lasting = *end == '+';
    end += fault->lasting;
    if (fault->nth < 1 || *end != ':')
        return NULL;
    bool hangs = strncmp(end + 1, "hang", strlen("hang")) == 0;
    long code = SIM_HANG;
    if (hangs)
        end += strlen(":hang");
    else
        code = strtol(end + 1, &end, 10);
    if ((code < 1 && !hangs) || code > INT_MAX || (*end && *end != ','))
        return NULL;
    fault->code = (int)code;
    return *end ? end + 1 : end;
}

static void parse_faults(const char *text)
{
    for (fault_count = 0; *text; fault_count++) {
        text = fault_count < MAX_FAULTS ? parse_fault(text, &faults[fault_count]) : NULL;
        if (!text) {
            sim_violation("RECURD_FAKE_CUDA_FAULT must list at most %d of function:nth[+]:code",
                          MAX_FAULTS);
            return;
        }
    }
}

static void read_faults(bool restart)
{
    const char *text = setting("RECURD_FAKE_CUDA_FAULT");
    if (!restart && strcmp(text, fault_text) == 0)
        return;
    snprintf(fault_text, sizeof fault_text, "%s", text);
    parse_faults(text);
}

/* An empty file is still being written. Of several processes, the one that deletes it obeys it. */
void sim_look_for_faults(const char *call)
{
    SIM_LOCK();
    const char *name = "RECURD_FAKE_CUDA_FAULT_FILE";
    char text[sizeof fault_text];
    sim.call = call;
    if (sim_read_named_file(name, text, sizeof text) && unlink(setting(name)) == 0)
        parse_faults(text);
}

static void read_wrong_routine(void)
{
    const char *text = setting("RECURD_FAKE_CUDA_WRONG");
    snprintf(wrong_routine, sizeof wrong_routine, "%s", text);
    static const char *const known[] = {"",      "lstm",       "gru",  "convolution",
                                        "sgemm", "persistent", "graph"};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(text, known[i]) == 0)
            return;
    sim_violation(
        "RECURD_FAKE_CUDA_WRONG must be lstm, gru, convolution, sgemm, persistent or graph");
}

void sim_read_settings(bool restart)
{
    read_faults(restart);
    sim_read_gpus();
    read_wrong_routine();
}

void sim_prepare(const char *call)
{
    SIM_LOCK();
    sim.call = call;
    sim_read_settings(false);
}

/* A function may be named with or without its "_v2" or "_v8". */
static bool names(const char *function, const char *call)
{
    size_t length = strlen(function);
    return strcmp(function, "*") == 0 ||
           (strncmp(function, call, length) == 0 && (!call[length] || call[length] == '_'));
}

int sim_fault_due(const char *call)
{
    int code = 0;
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (!names(fault->function, call))
            continue;
        fault->calls++;
        if (fault->calls == fault->nth || (fault->lasting && fault->calls > fault->nth))
            code = fault->code;
    }
    return code;
}

bool sim_is_wrong(const char *routine)
{
    return strcmp(routine, wrong_routine) == 0;
}

float sim_error_factor(const char *routine)
{
    return sim_is_wrong(routine) ? WRONG_FACTOR : 1.0f;
}
