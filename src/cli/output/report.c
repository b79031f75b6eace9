#include "cli/output/report.h"

#include <stdio.h>

bool report_print(json_t *report)
{
    if (!report)
        fputs("The answer cannot be written as JSON. Ask for it as text.\n", stderr);
    bool ok = report && json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0 &&
              puts("") >= 0;
    json_decref(report);
    return ok;
}
