/* The machine's metrics in Prometheus's text format. Labels come from fixed lists and the devices'
 * names, so nothing of a user's is in it, and its size has a bound. */
#ifndef RECURD_SERVER_METRICS_PROMETHEUS_H
#define RECURD_SERVER_METRICS_PROMETHEUS_H

#include "server/metrics/machine.h"

#include <stdio.h>

#define PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void prometheus_write(FILE *to, const struct machine_metrics *metrics, bool is_ready);

#endif
