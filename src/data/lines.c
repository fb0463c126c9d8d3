#include "data/lines.h"

#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "base/file.h"

enum { WINDOW_SIZE = 4 << 20 };

static int refuse_other_formats(const yk_bytes *start, const char *path)
{
    static const struct {
        const char *signature, *kind, *remedy;
    } formats[] = {
        {"\xFF\xFE", "UTF-16", "save it as UTF-8"},
        {"\xFE\xFF", "UTF-16", "save it as UTF-8"},
        {"\x1F\x8B", "gzipped", "unpack it with gunzip"},
        {"PK\x03\x04", "a zip archive or an Office document", "save its text as a UTF-8 file"},
        {"%PDF-", "a PDF", "save its text as a UTF-8 file"},
        {"PAR1\x15", "a Parquet file", "write it as JSON Lines, as with Dataset.to_json()"},
        {"ARROW1", "an Arrow file", "write it as JSON Lines, as with Dataset.to_json()"},
    };
    for (size_t i = 0; i < YK_COUNT(formats); i++)
        if (!strncmp(start->items, formats[i].signature, strlen(formats[i].signature)))
            return yk_fail(YOKE_EUNSUPPORTED, "%s is %s; %s", path, formats[i].kind,
                           formats[i].remedy);
    /* UTF-16 without a BOM can be valid UTF-8, with NUL for every other byte. */
    size_t checked = YK_MIN(start->count, 256), nuls = 0;
    for (size_t i = 0; i < checked; i++)
        nuls += start->items[i] == '\0';
    if (4 * nuls > checked)
        return yk_fail(YOKE_EUNSUPPORTED, "%s is UTF-16 or binary data; save it as UTF-8", path);
    return YOKE_OK;
}

/* From byte `first` on. A CR may end one read, and its LF start the next. */
static void unify_line_ends(yk_lines *lines, size_t first)
{
    char *text = lines->content.items;
    size_t kept = first;
    if (!lines->follows_return && !memchr(text + first, '\r', lines->content.count - first))
        return;
    for (size_t at = first; at < lines->content.count; at++) {
        bool is_return = text[at] == '\r';
        if (text[at] != '\n' || !lines->follows_return)
            text[kept++] = (char)(is_return ? '\n' : text[at]);
        lines->follows_return = is_return;
    }
    lines->content.count = kept;
}

/* Makes the window longer by a line at least, unless the file has ended. */
static int read_more(yk_lines *lines)
{
    yk_bytes *content = &lines->content;
    const char *last;
    do {
        size_t first = content->count;
        YK_TRY(yk_list_reserve(content, WINDOW_SIZE + 1));
        content->count += fread(content->items + first, 1, WINDOW_SIZE, lines->file);
        content->items[content->count] = '\0';
        if (ferror(lines->file))
            return yk_fail_errno("cannot read %s", lines->path);
        if (lines->bytes_read == 0)
            YK_TRY(refuse_other_formats(content, lines->path));
        lines->bytes_read += (int64_t)(content->count - first);
        unify_line_ends(lines, first);
        last = memrchr(content->items + first, '\n', content->count - first);
        if (feof(lines->file))
            lines->size = content->count;
        else if (last)
            lines->size = (size_t)(last + 1 - content->items);
    } while (!last && !feof(lines->file));
    return YOKE_OK;
}

int yk_lines_open(yk_lines *lines, const char *path)
{
    struct stat info;
    *lines = (yk_lines){.path = path};
    if (yk_is_folder(path))
        return yk_fail(YOKE_EINVALID, "%s is a folder; give one text or JSON Lines file", path);
    if (!(lines->file = fopen(path, "rbe")) || fstat(fileno(lines->file), &info) != 0)
        return yk_fail_errno("cannot open %s", path);
    lines->file_size = S_ISREG(info.st_mode) ? info.st_size : 0;
    lines->meter = yk_meter_start("tokenize", 0, lines->file_size, true);
    size_t blank;
    do {
        blank = lines->size;
        YK_TRY(read_more(lines));
        lines->at = strncmp(lines->content.items, "\xEF\xBB\xBF", 3) ? 0 : 3;
        blank = YK_MAX(blank, lines->at);
    } while (!feof(lines->file) &&
             yk_is_blank((yk_text){lines->content.items + blank, lines->size - blank}));
    return YOKE_OK;
}

void yk_lines_close(yk_lines *lines)
{
    yk_meter_finish(&lines->meter);
    if (lines->file)
        fclose(lines->file);
    free(lines->content.items);
}

bool yk_lines_next(yk_lines *lines, yk_text *line)
{
    if (lines->at == lines->size)
        return false;
    const char *start = lines->content.items + lines->at;
    const char *end = memchr(start, '\n', lines->size - lines->at);
    *line = (yk_text){start, end ? (size_t)(end - start) + 1 : lines->size - lines->at};
    lines->at += line->size;
    lines->number++;
    return true;
}

int yk_lines_advance(yk_lines *lines)
{
    yk_bytes *content = &lines->content;
    content->count -= lines->size;
    memmove(content->items, content->items + lines->size, content->count);
    lines->size = lines->at = 0;
    if (feof(lines->file))
        return YOKE_OK;
    yk_meter_update(&lines->meter, lines->bytes_read,
                    yk_show_bytes((double)lines->bytes_read).text);
    return read_more(lines);
}

bool yk_is_blank(yk_text text)
{
    for (size_t at = 0; at < text.size;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text.data + at,
                                                   (utf8proc_ssize_t)(text.size - at), &code);
        if (length < 0)
            return false;
        const utf8proc_property_t *is = utf8proc_get_property(code);
        if (is->category != UTF8PROC_CATEGORY_ZS && is->bidi_class != UTF8PROC_BIDI_CLASS_WS &&
            is->bidi_class != UTF8PROC_BIDI_CLASS_B && is->bidi_class != UTF8PROC_BIDI_CLASS_S)
            return false;
        at += (size_t)length;
    }
    return true;
}
