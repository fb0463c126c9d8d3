#include "data/files/json_values.h"

#include <string.h>

#include "data/files/cells.h"

/* Leaves `*next` at the next byte that is not white space, or at -1 at the end. */
static int skip_space(yk_window *w, int *next)
{
    for (;;) {
        YK_TRY(yk_window_take(w, strspn(w->ahead.data, " \t\n")));
        *next = w->ahead.size ? (uint8_t)*w->ahead.data : -1;
        if (w->ahead.size || w->is_last)
            return YOKE_OK;
        YK_TRY(yk_window_widen(w));
    }
}

/* Of the first value, or 0 if it may go on. A broken one ends soon, for the parser to describe. */
static size_t value_size(yk_text text)
{
    size_t depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        if (in_string && c == '\n')
            return at;
        if (in_string && c == '\\')
            at++;
        else if (c == '"')
            in_string = !in_string;
        else if (!in_string && (c == '{' || c == '['))
            depth++;
        else if (!in_string && depth && (c == '}' || c == ']'))
            depth--;
        else if (!in_string && !depth && (c == ',' || c == ']' || c == '\n'))
            return YK_MAX(at, 1);
        if (!in_string && !depth && (c == '"' || c == '}' || c == ']'))
            return at + 1;
    }
    return 0;
}

static int take_value(yk_window *w, yk_text *value)
{
    size_t size = value_size(w->ahead);
    while (!size && !w->is_last) {
        YK_TRY(yk_window_widen(w));
        size = value_size(w->ahead);
    }
    *value = (yk_text){w->ahead.data, size ? size : w->ahead.size};
    return yk_window_take(w, value->size);
}

/* Moves to the next item; or past the array, and then `*next` is -1. */
static int reach_item(const yk_json_values *values, yk_window *w, int *next)
{
    if (*next != ']' && values->count && *next != ',')
        return yk_fail(YOKE_EINVALID, "%s, line %zu: %s", w->path, w->line,
                       *next < 0 ? "the JSON array is cut short; copy or write the file again"
                                 : "not valid JSON: a comma is missing between two records");
    if (*next == ',' || !values->count) {
        YK_TRY(yk_window_take(w, 1));
        YK_TRY(skip_space(w, next));
    }
    if (*next < 0)
        return reach_item(&(yk_json_values){.count = 1}, w, next);
    if (*next != ']')
        return YOKE_OK;
    YK_TRY(yk_window_take(w, 1));
    YK_TRY(skip_space(w, next));
    return *next < 0 ? YOKE_OK
                     : yk_fail(YOKE_EINVALID,
                               "%s, line %zu: more follows the JSON array; give one array, or an "
                               "object such as {\"messages\": [...]} on each line",
                               w->path, w->line);
}

/* Where lines are records, one that is broken does not swallow the next. */
static void choose_layout(yk_json_values *values, yk_text ahead)
{
    const char *end = memchr(ahead.data, '\n', ahead.size);
    bool is_spread = end && !value_size((yk_text){ahead.data, (size_t)(end - ahead.data)}) &&
                     end[1 + strspn(end + 1, "\n")] != '{';
    values->layout = *ahead.data == '[' ? YK_ITEMS : is_spread ? YK_OBJECTS : YK_LINES;
}

int yk_json_values_next(yk_json_values *values, yk_window *w, yk_text *value, size_t *line)
{
    for (*value = (yk_text){0}; !value->size;) {
        int next;
        YK_TRY(skip_space(w, &next));
        if (values->layout == YK_UNSEEN)
            choose_layout(values, w->ahead);
        if (values->layout == YK_ITEMS)
            YK_TRY(reach_item(values, w, &next));
        if (next < 0) {
            values->layout = YK_LINES;
            return YOKE_OK;
        }
        *line = w->line;
        YK_TRY((values->layout == YK_LINES ? yk_window_take_line : take_value)(w, value));
        /* A blank line is no record, but a blank item of an array is a broken one. */
        if (values->layout != YK_ITEMS || !yk_is_blank(*value))
            *value = yk_trim(*value);
    }
    values->count++;
    return YOKE_OK;
}

int yk_json_values_end(yk_window *w, bool *has_ended)
{
    int next;
    YK_TRY(skip_space(w, &next));
    *has_ended = next < 0;
    return YOKE_OK;
}
