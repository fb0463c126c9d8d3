#include "data/files/window.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#define BOM "\xEF\xBB\xBF"

enum { LEAST_READ = 1 << 20, MOST_BYTES_FOR_A_BYTE = 12 };

/* In no UTF-8, so that an error comes when its line is reached. */
enum { UNDECODABLE = 0xFF };

static int read_raw(yk_window *w)
{
    size_t count;
    YK_TRY(yk_list_reserve(&w->raw, LEAST_READ));
    YK_TRY(yk_unpacker_read(w->source, w->raw.items + w->raw.count, LEAST_READ, &count));
    w->raw.count += count;
    w->reads++;
    w->is_last = count < LEAST_READ;
    return YOKE_OK;
}

/* Leaves in `raw` the start of a character that the read has cut. */
static int decode(yk_window *w)
{
    char *in = w->raw.items;
    YK_TRY(yk_list_reserve(&w->content,
                           w->raw.count * (w->encoding ? MOST_BYTES_FOR_A_BYTE : 1) + 64));
    if (!w->encoding) {
        size_t count = w->raw.count;
        w->raw.count = 0;
        return yk_list_append(&w->content, in, count);
    }
    char *out = w->content.items + w->content.count;
    size_t room = w->content.capacity - w->content.count - 2;
    if (iconv(w->decoder, &in, &w->raw.count, &out, &room) == (size_t)-1 &&
        (errno != EINVAL || w->is_last)) {
        *out++ = (char)UNDECODABLE;
        w->is_last = true;
    } else if (w->is_last) {
        iconv(w->decoder, NULL, NULL, &out, &room);
    }
    w->content.count = (size_t)(out - w->content.items);
    memmove(w->raw.items, in, w->raw.count);
    return YOKE_OK;
}

/* From byte `first` on. A CR may end one read, and its LF start the next. */
static void unify_line_ends(yk_window *w, size_t first)
{
    char *text = w->content.items;
    size_t kept = first;
    if (!w->follows_return && !memchr(text + first, '\r', w->content.count - first))
        return;
    for (size_t at = first; at < w->content.count; at++) {
        bool is_return = text[at] == '\r';
        if (text[at] != '\n' || !w->follows_return)
            text[kept++] = (char)(is_return ? '\n' : text[at]);
        w->follows_return = is_return;
    }
    w->content.count = kept;
}

static int take_in_raw(yk_window *w)
{
    size_t first = w->content.count;
    YK_TRY(decode(w));
    unify_line_ends(w, first);
    w->content.items[w->content.count] = '\0';
    w->ahead = (yk_text){w->content.items, w->content.count};
    return YOKE_OK;
}

int yk_window_widen(yk_window *w)
{
    if (w->ahead.size >= YK_LARGEST_RECORD)
        return yk_fail(YOKE_EINVALID,
                       "%s, line %zu: the line or record is over %d MiB; split it, or close its "
                       "quote or bracket",
                       w->path, w->line, YK_LARGEST_RECORD >> 20);
    size_t wanted = YK_MIN(2 * w->ahead.size + 1, YK_LARGEST_RECORD);
    memmove(w->content.items, w->ahead.data, w->ahead.size);
    w->content.count = w->ahead.size;
    w->ahead.data = w->content.items;
    while (!w->is_last && w->content.count < wanted) {
        YK_TRY(read_raw(w));
        YK_TRY(take_in_raw(w));
    }
    return YOKE_OK;
}

static size_t ascii_start(yk_text text)
{
    size_t at = 0;
    for (uint64_t eight; at + 8 <= text.size; at += 8) {
        memcpy(&eight, text.data + at, 8);
        if (eight & 0x8080808080808080U)
            break;
    }
    while (at < text.size && (uint8_t)text.data[at] < 0x80)
        at++;
    return at;
}

size_t yk_valid_utf8_size(yk_text text)
{
    size_t at = 0;
    while ((at += ascii_start((yk_text){text.data + at, text.size - at})) < text.size) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text.data + at,
                                                   (utf8proc_ssize_t)(text.size - at), &code);
        if (length < 0)
            break;
        at += (size_t)length;
    }
    return at;
}

/* NULL without a BOM. */
static const char *encoding_by_mark(const yk_bytes *start)
{
    static const struct {
        yk_text mark;
        const char *encoding;
    } marks[] = {{{BOM, 3}, "UTF-8"},
                 {{"\xFF\xFE\0\0", 4}, "UTF-32LE"},
                 {{"\0\0\xFE\xFF", 4}, "UTF-32BE"},
                 {{"\xFF\xFE", 2}, "UTF-16LE"},
                 {{"\xFE\xFF", 2}, "UTF-16BE"}};
    for (size_t i = 0; i < YK_COUNT(marks); i++)
        if (start->count >= marks[i].mark.size &&
            !memcmp(start->items, marks[i].mark.data, marks[i].mark.size))
            return marks[i].encoding;
    return NULL;
}

static int open_decoder(yk_window *w, const char *encoding)
{
    /* iconv takes "" for the locale's encoding, and drops bad bytes after a name with //IGNORE. */
    if (*encoding && !strchr(encoding, '/')) {
        iconv_t decoder = iconv_open("UTF-8", encoding);
        w->decoder = (intptr_t)decoder == -1 ? NULL : decoder;
    }
    w->encoding = encoding;
    return w->decoder ? YOKE_OK
                      : yk_fail(YOKE_EINVALID,
                                "--encoding %s is unknown; give a name from `iconv -l`, such as "
                                "cp1252 or latin1",
                                encoding);
}

/* Two things are valid UTF-8, and would be learnt as if they were the data. */
static int refuse_false_text(const yk_window *w, bool has_encoding)
{
    static const char pointer[] = "version https://git-lfs";
    const char *text = w->ahead.data, *end = text + w->ahead.size;
    const char *line_end = memchr(text, '\n', w->ahead.size);
    if (!strncmp(text, pointer, strlen(pointer)))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is a Git LFS pointer; fetch the data with `git lfs pull`", w->path);
    /* In UTF-16, a NUL is half of each ASCII character, such as the line break. */
    bool has_nul = memchr(text, '\0', YK_MIN(w->ahead.size, 2)) ||
                   (line_end && line_end > text && !line_end[-1]) ||
                   (line_end && line_end + 1 < end && !line_end[1]);
    if (has_nul && !has_encoding)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is UTF-16 or binary data; if it is text, add --encoding utf-16le, "
                       "utf-16be or utf-8",
                       w->path);
    return YOKE_OK;
}

int yk_window_open(yk_window *w, yk_unpacker *source, const char *path, const char *encoding)
{
    *w = (yk_window){.path = path, .line = 1, .source = source};
    YK_TRY(read_raw(w));
    const char *marked = encoding_by_mark(&w->raw);
    encoding = marked ? marked : encoding;
    if (encoding && strcasecmp(encoding, "UTF-8") != 0)
        YK_TRY(open_decoder(w, encoding));
    YK_TRY(take_in_raw(w));
    YK_TRY(refuse_false_text(w, encoding != NULL));
    return yk_window_take(w, strncmp(w->ahead.data, BOM, 3) ? 0 : 3);
}

void yk_window_close(yk_window *w)
{
    if (w->decoder)
        iconv_close(w->decoder);
    free(w->raw.items);
    free(w->content.items);
    *w = (yk_window){0};
}

int yk_window_take(yk_window *w, size_t size)
{
    size_t valid = yk_valid_utf8_size((yk_text){w->ahead.data, size});
    const char *line = w->ahead.data, *end = line + valid;
    for (const char *found; (found = memchr(line, '\n', (size_t)(end - line))); line = found + 1)
        w->line++;
    w->ahead = (yk_text){end, w->ahead.size - valid};
    if (valid == size)
        return YOKE_OK;
    if (w->encoding)
        return yk_fail(YOKE_EINVALID,
                       "%s, line %zu: not valid %s; name the right one with --encoding", w->path,
                       w->line, w->encoding);
    return yk_fail(YOKE_EINVALID,
                   "%s, line %zu: byte %zu (0x%02X) is not valid UTF-8; name the file's encoding, "
                   "as with --encoding cp1252, or if it is binary, save the data as text",
                   w->path, w->line, (size_t)(end - line) + 1, (uint8_t)*end);
}

int yk_window_take_line(yk_window *w, yk_text *line)
{
    const char *end = memchr(w->ahead.data, '\n', w->ahead.size);
    while (!end && !w->is_last) {
        YK_TRY(yk_window_widen(w));
        end = memchr(w->ahead.data, '\n', w->ahead.size);
    }
    *line = (yk_text){w->ahead.data, end ? (size_t)(end + 1 - w->ahead.data) : w->ahead.size};
    return yk_window_take(w, line->size);
}
