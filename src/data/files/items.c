#include "data/files/items.h"

#include <sys/stat.h>

#include "base/log.h"
#include "data/files/classes.h"

static bool starts_with_json(yk_text start)
{
    json_auto_t *record = NULL;
    size_t lines = 0;
    const char *text = start.data + strspn(start.data, " \t\n"), *next = text + (*text != '\0');
    bool is_spread = *text == '{' && *next == '\n';
    next += strspn(next, " \t\n");
    if (*text == '[' && *next == '{')
        return next[1 + strspn(next + 1, " \t\n")] == '"';
    if (*text != '{' || *next != '"')
        return false;
    size_t length = strcspn(text, "\n");
    return is_spread || !text[length] || !yk_record_parse((yk_text){text, length}, &record, &lines);
}

/* By --file_format, else by its name, else by its start. */
static int choose_kind(yk_items *items, const char *path, yk_table_header *header)
{
    const yoke_options *options = items->options;
    const yk_window *w = &items->window;
    bool is_chosen = !YK_CHOSEN(options, file_format, "auto");
    items->kind = !is_chosen                                ? yk_kind_of_name(path)
                  : YK_CHOSEN(options, file_format, "text") ? YK_PLAIN
                  : YK_CHOSEN(options, file_format, "json") ? YK_JSON
                                                            : YK_CSV;
    if (items->kind == YK_JSON || (is_chosen && items->kind == YK_PLAIN))
        return YOKE_OK;
    YK_TRY(yk_header_find(w->ahead, items->kind == YK_TSV ? '\t' : ',', options, header));
    if (items->kind == YK_CSV || items->kind == YK_TSV)
        return YOKE_OK;
    bool is_json = starts_with_json(w->ahead), wants_columns = yk_names_columns(options);
    bool is_table = header->known > (header->offset > 0) && header->dialect.width > 1;
    if (items->kind == YK_PLAIN && !wants_columns && (is_json || is_table))
        yk_log_warning("%s is read as plain text, though it starts like %s; to read its records, "
                       "add --file_format %s",
                       w->path, is_json ? "JSON" : "a table", is_json ? "json" : "csv");
    else if (is_json || is_table || (wants_columns && header->known))
        items->kind = is_json ? YK_JSON : YK_CSV;
    else
        items->kind = YK_PLAIN;
    return YOKE_OK;
}

static int read_json(yk_items *items, yk_item *item)
{
    yk_json_values *values = &items->values;
    if (items->unwrapped) {
        json_t *record = json_array_get(items->unwrapped, items->unwrapped_given++);
        item->place.line = 0;
        item->place.record = items->unwrapped_given;
        if (record && !json_is_object(record))
            return yk_blame(item->place, yk_fail(YOKE_EINVALID, "a record must be a JSON object"));
        item->record = json_incref(record);
        return YOKE_OK;
    }
    YK_TRY(yk_json_values_next(values, &items->window, &item->text, &item->place.line));
    item->place.record = values->layout == YK_ITEMS ? values->count : 0;
    bool is_whole_file = values->count == 1 && values->layout != YK_ITEMS && item->text.size &&
                         items->window.is_last && yk_is_blank(items->window.ahead);
    if (!is_whole_file)
        return YOKE_OK;
    int status = yk_item_parse(item);
    YK_TRY(yk_blame(item->place, status));
    YK_TRY(yk_unwrap_records(item->record, item->place.path, &items->unwrapped));
    if (!items->unwrapped)
        return YOKE_OK;
    json_decref(item->record);
    *item = (yk_item){.place = item->place};
    return read_json(items, item);
}

static int read_classified(yk_items *items, yk_item *item)
{
    yk_window *w = &items->window;
    if (items->file_is_given)
        return YOKE_OK;
    items->file_is_given = true;
    while (!w->is_last)
        YK_TRY(yk_window_widen(w));
    yk_text text = w->ahead, label = yk_class_of(&items->paths, &items->origins, items->opened - 1);
    YK_TRY(yk_window_take(w, text.size));
    text.size -= text.size && text.data[text.size - 1] == '\n';
    item->record = json_object();
    YK_TRY(yk_json_put(item->record, "text", json_stringn_nocheck(text.data, text.size)));
    return yk_json_put(item->record, "label", json_stringn_nocheck(label.data, label.size));
}

/* From the open file. At its end the item has neither text nor a record. */
static int read_item(yk_items *items, yk_item *item)
{
    yk_window *w = &items->window;
    *item = (yk_item){.place = {w->path, w->line, .is_among_others = items->paths.count > 1}};
    if (items->are_classes)
        return read_classified(items, item);
    if (items->kind == YK_JSON)
        return read_json(items, item);
    if (items->kind != YK_PLAIN) {
        item->place.separator = items->table.dialect.separator;
        return yk_table_next(&items->table, w, &item->record, &item->place.line);
    }
    YK_TRY(yk_window_take_line(w, &item->text));
    /* The next file's first line must not run on from this one. The window has room for it. */
    if (item->text.size && item->text.data[item->text.size - 1] != '\n' &&
        items->opened < items->paths.count)
        ((char *)item->text.data)[item->text.size++] = '\n';
    return YOKE_OK;
}

static void close_file(yk_items *items)
{
    items->bytes_before += items->window.file ? gzoffset(items->window.file) : 0;
    yk_window_close(&items->window);
    yk_table_close(&items->table);
    json_decref(items->unwrapped);
    items->unwrapped = NULL;
    items->unwrapped_given = 0;
    items->file_is_given = false;
    items->values = (yk_json_values){0};
}

static int open_next_file(yk_items *items)
{
    const char *path = items->paths.items[items->opened++];
    yk_table_header header;
    close_file(items);
    YK_TRY(yk_window_open(&items->window, path, items->options->encoding));
    if (items->are_classes)
        return YOKE_OK;
    YK_TRY(choose_kind(items, path, &header));
    if (items->opened == 1)
        items->has_records = items->kind != YK_PLAIN;
    if (items->has_records != (items->kind != YK_PLAIN))
        return yk_fail(YOKE_EINVALID, "%s holds %s, and %s does not; give files of one kind", path,
                       items->has_records ? "plain text" : "records", items->paths.items[0]);
    bool is_table = items->kind == YK_CSV || items->kind == YK_TSV;
    return is_table ? yk_table_open(&items->table, &items->window, header, items->options)
                    : YOKE_OK;
}

int yk_items_next(yk_items *items, yk_item *item)
{
    if (items->held.place.path) {
        *item = items->held;
        items->held = (yk_item){0};
        return YOKE_OK;
    }
    for (;;) {
        size_t reads = items->window.reads;
        YK_TRY(read_item(items, item));
        if (items->window.reads != reads) {
            int64_t done = items->bytes_before + YK_MAX(gzoffset(items->window.file), 0);
            yk_meter_update(&items->meter, done, yk_show_bytes((double)done).text);
        }
        if (item->text.size || item->record)
            return YOKE_OK;
        *item = (yk_item){0};
        if (items->opened == items->paths.count)
            return YOKE_OK;
        YK_TRY(open_next_file(items));
    }
}

int yk_item_parse(yk_item *item)
{
    return item->record ? YOKE_OK : yk_record_parse(item->text, &item->record, &item->place.line);
}

static int open_items(yk_items *items, const char *value)
{
    int64_t total = 0;
    YK_TRY(yk_paths_trace(value, &items->paths, &items->origins));
    for (size_t i = 0; i < items->paths.count; i++) {
        struct stat info = {0};
        const char *path = items->paths.items[i];
        if (strcmp(path, "-") != 0 && stat(path, &info) != 0)
            return yk_fail_errno("cannot open %s", path);
        total += S_ISREG(info.st_mode) ? info.st_size : 0;
        /* Before the JSON that `datasets` saves beside it is mistaken for the data. */
        if (yk_kind_of_name(path) == YK_COLUMNAR) {
            YK_TRY(yk_window_open(&items->window, path, NULL));
            close_file(items);
        }
    }
    if (items->are_classes)
        YK_TRY(yk_classes_check(&items->paths, &items->origins));
    items->meter = yk_meter_start("tokenize", 0, total, true);
    YK_TRY(open_next_file(items));
    yk_item first = {0};
    int status = items->has_records ? yk_items_next(items, &first) : YOKE_OK;
    if (!status && first.place.path && (status = yk_item_parse(&first)))
        yk_blame(first.place, status);
    items->held = first;
    YK_TRY(status);
    items->first = first.record ? json_incref(first.record) : json_pack("{ss}", "text", "");
    return items->first ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yk_items_open(yk_items *items, const char *value, const yoke_options *options)
{
    *items = (yk_items){.options = options};
    return open_items(items, value);
}

int yk_items_open_classes(yk_items *items, const char *value, const yoke_options *options)
{
    *items = (yk_items){.options = options, .has_records = true, .are_classes = true};
    return open_items(items, value);
}

bool yk_items_are_class_folders(const yk_items *items)
{
    if (items->has_records && !items->are_classes)
        return false;
    for (size_t i = 0; i < items->paths.count; i++)
        if (yk_kind_of_name(items->paths.items[i]) != YK_PLAIN)
            return false;
    return yk_classes_are_several(&items->paths, &items->origins);
}

void yk_items_close(yk_items *items)
{
    yk_meter_finish(&items->meter);
    close_file(items);
    json_decref(items->held.record);
    json_decref(items->first);
    yk_paths_release(&items->paths);
    free(items->origins.roots.items);
}
