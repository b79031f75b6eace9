/* Sets up a device as a worker would, and prints what it found. It needs no daemon. */
#include "cli/doctor/doctor.h"

#include "cli/doctor/device.h"
#include "server/config/settings_parser.h"
#include "server/system/budget.h"
#include "server/transport/tls.h"

#include <jansson.h>
#include <openssl/ssl.h>
#include <stdlib.h>

static void print_text(const struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->count; i++) {
        const struct finding *finding = &diagnosis->findings[i];
        const char *verdict = finding->is_problem ? "PROBLEM" : finding->is_absence ? "none" : "ok";
        printf("%-8s %-14s %s.\n", verdict, finding->topic, finding->text.statement);
        if (finding->is_problem)
            printf("%-23s %s\n", "", finding->text.hint);
    }
}

static bool print_json(const struct diagnosis *diagnosis)
{
    json_t *findings = json_array();
    bool ok = true;
    for (size_t i = 0; i < diagnosis->count; i++) {
        const struct finding *finding = &diagnosis->findings[i];
        json_t *entry =
            json_pack("{s:s,s:b,s:b,s:s,s:s}", "topic", finding->topic, "is_problem",
                      finding->is_problem, "is_absence", finding->is_absence, "statement",
                      finding->text.statement, "remedy", finding->text.hint);
        ok &= json_array_append_new(findings, entry) == 0;
    }
    json_t *report = json_pack("{s:o}", "findings", findings);
    ok = ok && json_dumpf(report, stdout, JSON_INDENT(2)) == 0 && puts("") >= 0;
    json_decref(report);
    return ok;
}

static void check_tls(const struct tls_files *files, struct diagnosis *diagnosis)
{
    struct error error;
    SSL_CTX *context = tls_load(files, &error);
    if (context && tls_check_dates(context, &error))
        diagnosis_note(diagnosis, "tls", "%s and its key can be used", files->certificate);
    else
        diagnosis_problem(diagnosis, "tls", &error);
    SSL_CTX_free(context);
}

static bool take_json(void *as_json, size_t flag, char *value, struct error *error)
{
    (void)flag, (void)value, (void)error;
    *(bool *)as_json = true;
    return true;
}

int doctor_main(int count, char **arguments)
{
    static const struct flag_spec json = {.name = "json"};
    bool as_json = false;
    struct flag_group own = {&json, 1, take_json, .owner = &as_json};
    static struct settings settings;
    static struct diagnosis diagnosis;
    struct error error;
    if (!settings_parse_with(&settings, &own, count, arguments, &error)) {
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
        return EXIT_USAGE;
    }
    if (settings.wants_help)
        return puts("Usage: recurd doctor [--json] [FLAGS]\n\nSays what recurd serve would find "
                    "with "
                    "the same flags, such as --device and --host-memory.") < 0;
    /* Looking must not take a GPU's memory from those who are using it. */
    settings.worker.device.growth = GROWTH_GROW;
    static struct host_budget host;
    budget_find(&host, settings.host_memory, NULL, &error);
    diagnose_device(settings.worker.device, host.bound.bytes, settings.hang_milliseconds,
                    &diagnosis);
    if (!budget_find(&host, settings.host_memory, &diagnosis, &error))
        diagnosis_problem(&diagnosis, "host memory", &error);
    if (settings.tls.certificate)
        check_tls(&settings.tls, &diagnosis);
    bool ok = true;
    if (as_json)
        ok = print_json(&diagnosis);
    else
        print_text(&diagnosis);
    for (size_t i = 0; i < diagnosis.count; i++)
        ok &= !diagnosis.findings[i].is_problem;
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
