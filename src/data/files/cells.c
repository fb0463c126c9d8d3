/* RFC 4180, and tab-separated files that know nothing of quoting. */
#include "data/files/cells.h"

#include <string.h>
#include <utf8proc.h>

#include "base/number.h"
#include "base/unicode.h"

typedef struct {
    yk_cells *cells;
    const char *row, *end;
    bool is_last;
    yk_dialect dialect;
} splitter;

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && *at == ' ')
        at++;
    return at;
}

/* Whether the row's first two lines are each a whole row, if quotes are only text. */
static bool are_whole_lines(const splitter *s)
{
    const char *at = s->row;
    for (int line = 0; line < 2; line++, at += at < s->end) {
        size_t width = 1;
        for (; at < s->end && *at != '\n'; at++)
            width += *at == '\t';
        if (width != s->dialect.width)
            return false;
    }
    return true;
}

/* The first quote that is not doubled; NULL if there is none. */
static const char *closing_quote(const char *at, const char *end)
{
    at = memchr(at, '"', (size_t)(end - at));
    while (at && at + 1 < end && at[1] == '"')
        at = memchr(at + 2, '"', (size_t)(end - at - 2));
    return at;
}

static int append_unescaped(yk_bytes *bytes, const char *at, const char *end)
{
    YK_TRY(yk_list_reserve(bytes, (size_t)(end - at)));
    for (; at < end; at += 1 + (*at == '"'))
        bytes->items[bytes->count++] = *at;
    return YOKE_OK;
}

static void note(const splitter *s, yk_quoting shown)
{
    if (!s->cells->quoting)
        s->cells->quoting = shown;
}

/* Past a quoted cell, `*at` moves on, or to the text's end if more is needed. */
static int read_quoted(splitter *s, const char **at)
{
    const char *open = skip_spaces(*at, s->end);
    if (open == s->end || *open != '"')
        return YOKE_OK;
    bool may_be_text = s->dialect.separator == '\t';
    const char *close = closing_quote(open + 1, s->end);
    size_t length = (size_t)((close ? close : s->end) - open - 1);
    bool has_break = may_be_text && memchr(open + 1, '\n', length);
    bool may_be_rows =
        has_break && !memchr(s->row, '\n', (size_t)(open - s->row)) && are_whole_lines(s);
    if (may_be_rows && s->cells->quoting == YK_QUOTES_ARE_TEXT)
        return YOKE_OK;
    const char *after = close ? skip_spaces(close + 1, s->end) : s->end;
    if (after == s->end && !s->is_last) {
        *at = s->end;
    } else if (close && (after == s->end || *after == '\n' || *after == s->dialect.separator)) {
        if (may_be_rows && !s->cells->quoting)
            s->cells->problem = "a quote may enclose a line break, or be part of a text; save the "
                                "file as CSV or JSON Lines";
        else if (has_break || memchr(open + 1, '"', length))
            note(s, YK_QUOTES_ENCLOSE);
        *at = after;
        return append_unescaped(&s->cells->bytes, open + 1, close);
    } else if (!may_be_text) {
        s->cells->problem =
            close ? "text follows a closing quote; write a quote within quotes as \"\""
                  : "a quote is never closed; write a quote within quotes as \"\"";
    }
    return YOKE_OK;
}

int yk_cells_split(yk_cells *cells, yk_text text, bool is_last, yk_dialect dialect)
{
    splitter s = {.cells = cells,
                  .row = text.data,
                  .end = text.data + text.size,
                  .is_last = is_last,
                  .dialect = dialect};
    cells->bytes.count = cells->ends.count = cells->size = 0;
    cells->problem = NULL;
    cells->quoting = dialect.quoting;
    YK_TRY(yk_list_reserve(&cells->bytes, 1));
    for (const char *at = s.row;; at++) {
        if (!cells->problem)
            YK_TRY(read_quoted(&s, &at));
        const char *start = at;
        while (at < s.end && *at != '\n' && *at != dialect.separator)
            at++;
        if (!cells->quoting && memchr(start, '"', (size_t)(at - start)))
            note(&s, YK_QUOTES_ARE_TEXT);
        YK_TRY(yk_list_append(&cells->bytes, start, (size_t)(at - start)));
        if (cells->ends.count < YK_MOST_COLUMNS)
            YK_TRY(yk_list_push(&cells->ends, cells->bytes.count));
        else
            cells->problem = "the row has over 100,000 cells; check its line ends";
        if (at == s.end || *at == '\n') {
            cells->size = at < s.end ? (size_t)(at + 1 - s.row) : is_last ? text.size : 0;
            return YOKE_OK;
        }
    }
}

yk_text yk_cell(const yk_cells *cells, size_t column)
{
    size_t start = column ? cells->ends.items[column - 1] : 0;
    return (yk_text){cells->bytes.items + start, cells->ends.items[column] - start};
}

void yk_cells_release(yk_cells *cells)
{
    free(cells->bytes.items);
    free(cells->ends.items);
    *cells = (yk_cells){0};
}

/* 0 unless the text starts with white space. */
static size_t space_length(const char *text, size_t size)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)size, &code);
    if (length <= 0)
        return 0;
    return yk_is_python_space(code) || code == 0xFEFF ? (size_t)length : 0;
}

yk_text yk_trim(yk_text text)
{
    for (size_t length; (length = space_length(text.data, text.size)); text.size -= length)
        text.data += length;
    while (text.size) {
        size_t last = text.size - 1;
        while (last && (text.data[last] & 0xC0) == 0x80)
            last--;
        if (space_length(text.data + last, text.size - last) != text.size - last)
            break;
        text.size = last;
    }
    return text;
}

yk_notation yk_cell_number(yk_text cell, double *value)
{
    static const char digits[] = "0123456789", minus[] = "\xE2\x88\x92";
    char copy[64] = "", *text = copy;
    cell = yk_trim(cell);
    if (!cell.size || cell.size >= sizeof copy)
        return YK_NOT_A_NUMBER;
    memcpy(copy, cell.data, cell.size);
    if (!strncmp(text, minus, 3))
        *(text += 2) = '-';
    char *whole = text + (*text == '-' || *text == '+'), *mark = whole + strspn(whole, digits);
    bool has_comma = *mark == ',';
    if (has_comma)
        *mark = '.';
    if (text + strspn(text, "0123456789+-.eE") != copy + cell.size ||
        (*whole == '0' && mark > whole + 1) || !yk_parse_number(text, value))
        return YK_NOT_A_NUMBER;
    if (!has_comma)
        return *mark ? YK_WITH_POINT : YK_WHOLE_NUMBER;
    bool may_be_thousands = *whole != '0' && mark > whole && mark <= whole + 3 &&
                            strspn(mark + 1, digits) == 3 && !mark[4];
    return may_be_thousands ? YK_AMBIGUOUS : YK_WITH_COMMA;
}
