#include "data/files/table.h"

#include "base/log.h"
#include "base/printable.h"

enum { LONGEST_LIKELY_NAME = 60 };

static size_t filled_width(const yk_cells *cells)
{
    size_t width = cells->ends.count;
    while (width && yk_is_blank(yk_cell(cells, width - 1)))
        width--;
    return width;
}

/* The next row that is not empty. At the end it has no cells. */
static int read_row(yk_table *table, yk_window *w, yk_cells *cells, size_t *line)
{
    while (w->ahead.size || !w->is_last) {
        *line = w->line;
        YK_TRY(yk_cells_split(cells, w->ahead, w->is_last, table->dialect));
        YK_TRY(cells->size ? yk_window_take(w, cells->size) : yk_window_widen(w));
        if (cells->size && cells->problem)
            return yk_fail(YOKE_EINVALID, "%s, line %zu: %s", w->path, *line, cells->problem);
        if (cells->size)
            table->dialect.quoting = cells->quoting;
        if (cells->size && filled_width(cells))
            return YOKE_OK;
    }
    cells->ends.count = 0;
    return YOKE_OK;
}

static yk_printable_text shown(yk_text text)
{
    char start[100];
    snprintf(start, sizeof start, "%.*s", (int)YK_MIN(text.size, sizeof start), text.data);
    return yk_printable(start);
}

static int add_column(yk_table *table, yk_text name, const yoke_options *options, json_t *seen)
{
    YK_AUTO_FREE char *key = NULL;
    bool is_known;
    YK_TRY(yk_column_key(name, options, &key, &is_known));
    YK_TRY(yk_list_push(&table->columns, (yk_column){0}));
    if (json_object_get(seen, key) && is_known)
        return yk_fail(YOKE_EINVALID, "two columns are named \"%s\"; rename one",
                       yk_printable(key).text);
    if (!*key || json_object_get(seen, key))
        return YOKE_OK;
    YK_TRY(yk_json_put_bytes(seen, key, json_true()));
    table->columns.items[table->columns.count - 1] =
        (yk_column){.key = key, .kind = yk_cell_kind_of(key, options)};
    key = NULL;
    return YOKE_OK;
}

/* Without any known name, the row may well be data. */
static int doubt_header(const yk_table *table, const yk_window *w, size_t line)
{
    for (size_t i = 0; i < table->header.ends.count; i++) {
        double number;
        yk_text name = yk_cell(&table->header, i);
        if (name.size > LONGEST_LIKELY_NAME || yk_cell_number(name, &number))
            return yk_fail(YOKE_EINVALID,
                           "%s, line %zu: \"%s\" looks like data, and not a column's name; add a "
                           "header such as text,label, or give --text_column",
                           w->path, line, shown(name).text);
    }
    if (!table->columns.items[0].key) /* above pandas' index */
        return YOKE_OK;
    yk_log_warning("%s: line %zu, which starts with \"%s\", is taken as the header; if it is data, "
                   "add a header such as text,label",
                   w->path, line, shown(yk_cell(&table->header, 0)).text);
    return YOKE_OK;
}

int yk_table_open(yk_table *table, yk_window *w, yk_table_header header,
                  const yoke_options *options)
{
    json_auto_t *seen = json_object();
    const yk_text title = yk_trim((yk_text){w->ahead.data, header.offset});
    size_t line = 0;
    table->options = options;
    table->dialect = header.dialect;
    YK_TRY(yk_window_take(w, header.offset));
    if (strspn(title.data, ",;\t\n \"") < title.size && strncmp(title.data, "sep=", 4) != 0)
        yk_log_warning("%s: the header is on line %zu, and what lies above it is left out", w->path,
                       w->line);
    YK_TRY(read_row(table, w, &table->header, &line));
    for (size_t i = 0, width = filled_width(&table->header); i < width; i++) {
        int status = add_column(table, yk_cell(&table->header, i), options, seen);
        if (status) {
            yk_error_prefix("%s, line %zu", w->path, line);
            return status;
        }
    }
    return header.known || !table->columns.count ? YOKE_OK : doubt_header(table, w, line);
}

void yk_table_close(yk_table *table)
{
    for (size_t i = 0; i < table->columns.count; i++)
        free(table->columns.items[i].key);
    free(table->columns.items);
    yk_cells_release(&table->header);
    yk_cells_release(&table->row);
    *table = (yk_table){0};
}

int yk_table_note_spellings(const yk_table *table, json_t *spellings)
{
    for (size_t i = 0; i < table->columns.count; i++) {
        const char *key = table->columns.items[i].key;
        yk_text name = yk_trim(yk_cell(&table->header, i));
        if (key && !json_object_get(spellings, key))
            YK_TRY(yk_json_put_bytes(spellings, key, json_stringn_nocheck(name.data, name.size)));
    }
    return YOKE_OK;
}

/* As where files were joined. */
static bool repeats_header(const yk_table *table)
{
    for (size_t i = 0; i < table->columns.count; i++) {
        yk_text a = yk_trim(yk_cell(&table->row, i)), b = yk_trim(yk_cell(&table->header, i));
        if (a.size != b.size || memcmp(a.data, b.data, a.size) != 0)
            return false;
    }
    return table->columns.count > 1;
}

static int make_record(const yk_table *table, json_t *record)
{
    for (size_t i = 0; i < table->columns.count; i++) {
        const yk_column *column = &table->columns.items[i];
        json_t *value;
        if (!column->key)
            continue;
        YK_TRY(yk_cell_value(yk_cell(&table->row, i), column->key, column->kind, &value));
        YK_TRY(yk_json_put_bytes(record, column->key, value));
    }
    return yk_list_words(record, table->options);
}

static int check_width(const yk_table *table)
{
    size_t count = table->row.ends.count, wanted = table->columns.count;
    if (count >= wanted && filled_width(&table->row) <= wanted)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, "the row has %zu cell%s, and the header %zu; %s", count,
                   count == 1 ? "" : "s", wanted,
                   count < wanted ? "fill it in, or put quotes around a text that has line breaks"
                                  : "put quotes around a text that has the separator in it");
}

int yk_table_next(yk_table *table, yk_window *w, json_t **record, size_t *line)
{
    for (*record = NULL;;) {
        YK_TRY(read_row(table, w, &table->row, line));
        if (!table->row.ends.count)
            return YOKE_OK;
        int status = check_width(table);
        if (!status && repeats_header(table)) {
            if (!table->has_repeated_header)
                yk_log_warning("%s: line %zu repeats the header; such lines are left out", w->path,
                               *line);
            table->has_repeated_header = true;
            continue;
        }
        if (!status)
            status = make_record(table, *record = json_object());
        if (status)
            yk_error_prefix("%s, line %zu", w->path, *line);
        return status;
    }
}
