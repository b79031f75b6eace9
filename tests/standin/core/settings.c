/* The variables that size the device and make it misbehave. README.md gives their syntax. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/sim.h"

#define DEFAULT_MEMORY_BYTES ((size_t)4 << 30)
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
static char wrong_routine[8];

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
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
    long code = strtol(end + 1, &end, 10);
    if (code < 1 || code > INT_MAX || (*end && *end != ','))
        return NULL;
    fault->code = (int)code;
    return *end ? end + 1 : end;
}

static void read_faults(bool restart)
{
    const char *text = setting("RECURD_STANDIN_FAULT");
    if (!restart && strcmp(text, fault_text) == 0)
        return;
    snprintf(fault_text, sizeof fault_text, "%s", text);
    for (fault_count = 0; *text; fault_count++) {
        text = fault_count < MAX_FAULTS ? parse_fault(text, &faults[fault_count]) : NULL;
        if (!text) {
            sim_violation("RECURD_STANDIN_FAULT must list at most %d of function:nth[+]:code",
                          MAX_FAULTS);
            return;
        }
    }
}

static void read_memory(void)
{
    const char *text = setting("RECURD_STANDIN_MEMORY");
    sim.memory_bytes = DEFAULT_MEMORY_BYTES;
    if (strspn(text, "0123456789") != strlen(text))
        sim_violation("RECURD_STANDIN_MEMORY must be a number of bytes");
    else if (*text)
        sim.memory_bytes = strtoull(text, NULL, 10);
}

static void read_wrong_routine(void)
{
    const char *text = setting("RECURD_STANDIN_WRONG");
    snprintf(wrong_routine, sizeof wrong_routine, "%s", text);
    if (*text && strcmp(text, "lstm") != 0 && strcmp(text, "gru") != 0 &&
        strcmp(text, "sgemm") != 0)
        sim_violation("RECURD_STANDIN_WRONG must be lstm, gru or sgemm");
}

void sim_read_settings(bool restart)
{
    read_faults(restart);
    read_memory();
    read_wrong_routine();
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

float sim_error_factor(const char *routine)
{
    return strcmp(routine, wrong_routine) == 0 ? WRONG_FACTOR : 1.0f;
}
