#include "cli/output/table.h"

#include "base/util.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GAP 2
#define NARROWEST_TEXT 8

void table_column(struct table *table, enum column_kind kind, const char *title)
{
    assert(table->column_count < MAX_COLUMNS);
    table->kinds[table->column_count++] = kind;
    table_cell(table, "%s", title);
}

static bool make_room(struct table *table)
{
    if (table->cell_count < table->capacity)
        return true;
    size_t capacity = GREATER(2 * table->capacity, MAX_COLUMNS);
    char **cells = (char **)realloc((void *)table->cells, capacity * sizeof *cells);
    if (cells) {
        table->cells = cells;
        table->capacity = capacity;
    }
    return cells != NULL;
}

void table_cell(struct table *table, const char *format, ...)
{
    struct shown shown;
    va_list arguments;
    va_start(arguments, format);
    show_format(&shown, format, arguments);
    va_end(arguments);
    char *cell = make_room(table) ? strdup(shown.text) : NULL;
    if (cell)
        table->cells[table->cell_count++] = cell;
    table->lacks_memory |= !cell;
}

/* The widest text column gives way first. */
static void choose_widths(struct table *table, size_t rows, size_t width)
{
    size_t count = table->column_count, total = GAP * (count - 1), *widths = table->widths;
    for (size_t column = 0; column < count; column++) {
        for (size_t row = 0; row < rows; row++) {
            size_t cell = show_width(table->cells[row * count + column]);
            widths[column] = GREATER(widths[column], cell);
        }
        total += widths[column];
    }
    for (; total > width; total--) {
        size_t *widest = NULL;
        for (size_t column = 0; column < count; column++)
            if (table->kinds[column] == COLUMN_TEXT &&
                widths[column] > (widest ? *widest : NARROWEST_TEXT))
                widest = &widths[column];
        if (!widest)
            return;
        --*widest;
    }
}

static void print_row(const struct table *table, char *const *cells, FILE *stream)
{
    size_t owed = 0; /* spaces, which are left off at the end of the line */
    for (size_t column = 0; column < table->column_count; column++) {
        size_t room = table->widths[column];
        if (table->kinds[column] == COLUMN_NUMBER) {
            owed += room - show_width(cells[column]);
            room = show_width(cells[column]);
        }
        if (*cells[column]) {
            fprintf(stream, "%*s", (int)owed, "");
            room -= show_clipped(stream, cells[column], room);
            owed = 0;
        }
        owed += room + GAP;
    }
    fputc('\n', stream);
}

bool table_print_within(struct table *table, FILE *stream, size_t width, size_t lines)
{
    bool ok = !table->lacks_memory || show_out_of_memory();
    if (ok && lines > 0) {
        size_t rows = table->cell_count / table->column_count;
        size_t printed = rows <= lines ? rows : GREATER(lines - 1, 1);
        choose_widths(table, printed, width);
        for (size_t row = 0; row < printed; row++)
            print_row(table, table->cells + row * table->column_count, stream);
        if (printed < rows && printed < lines)
            fprintf(stream, "and %zu more\n", rows - printed);
    }
    for (size_t i = 0; i < table->cell_count; i++)
        free(table->cells[i]);
    free((void *)table->cells);
    return ok;
}

bool table_print(struct table *table)
{
    return table_print_within(table, stdout, SIZE_MAX, SIZE_MAX);
}

void table_percent(struct table *table, double fraction)
{
    table_cell(table, isnan(fraction) ? "-" : "%.0f%%", 100 * fraction);
}
