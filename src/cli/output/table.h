/* Columns that line up, whatever is in them. */
#ifndef RECURD_CLI_OUTPUT_TABLE_H
#define RECURD_CLI_OUTPUT_TABLE_H

#include "cli/output/show.h"

/* Enough for a history with every score of both passes. */
#define MAX_COLUMNS 72

enum column_kind {
    COLUMN_FIXED,
    COLUMN_NUMBER, /* set to the right */
    COLUMN_TEXT,   /* may be cut to make the table fit */
};

/* Starts as zeros. Its titles come first, and then its cells, row by row. */
struct table {
    size_t column_count, widths[MAX_COLUMNS];
    enum column_kind kinds[MAX_COLUMNS];
    size_t cell_count, capacity;
    char **cells;
    bool lacks_memory;
};

void table_column(struct table *table, enum column_kind kind, const char *title);
__attribute__((format(printf, 2, 3))) void table_cell(struct table *table, const char *format, ...);
/* A cell for a fraction, which may be NaN. */
void table_percent(struct table *table, double fraction);

/* Both print the table and free it. */
bool table_print(struct table *table);
/* In at most `lines` lines, the last of which counts what is left out. A line exceeds `width` only
 * if its text columns can be cut no further. */
bool table_print_within(struct table *table, FILE *stream, size_t width, size_t lines);

#endif
