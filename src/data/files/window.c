#include "data/files/window.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"
#include "data/files/signatures.h"
#include "tokenizer/text.h"

enum { LEAST_READ = 1 << 20, MOST_BYTES_FOR_A_BYTE = 12 };

/* In no UTF-8, so that an error comes when its line is reached. */
enum { UNDECODABLE = 0xFF };

static int read_raw(yk_window *w)
{
    int code;
    YK_TRY(yk_list_reserve(&w->raw, LEAST_READ));
    int count = gzread(w->file, w->raw.items + w->raw.count, LEAST_READ);
    gzerror(w->file, &code);
    if (code == Z_ERRNO)
        return yk_fail_errno("cannot read %s", w->path);
    if (code == Z_MEM_ERROR)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (code || count < 0)
        return yk_fail(YOKE_EINVALID, "%s is a gzip file that is %s; copy or download it again",
                       w->path, code == Z_BUF_ERROR ? "cut short" : "damaged");
    w->raw.count += (size_t)count;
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

static bool opens(yk_window *w, const char *name)
{
    iconv_t decoder = iconv_open("UTF-8", name);
    w->decoder = (intptr_t)decoder == -1 ? NULL : decoder;
    return w->decoder != NULL;
}

/* Python's spellings, such as latin-1, often have a hyphen that iconv's lack. */
static int open_decoder(yk_window *w, const char *encoding)
{
    char bare[32] = "";
    for (size_t i = 0, length = 0; encoding[i] && length + 1 < sizeof bare; i++)
        if (encoding[i] != '-' && encoding[i] != '_')
            bare[length++] = encoding[i];
    if (!strcasecmp(bare, "utf8") || !strcasecmp(bare, "utf8sig"))
        return YOKE_OK;
    w->encoding = encoding;
    if (*bare && !strchr(encoding, '/') && (opens(w, encoding) || opens(w, bare)))
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "--encoding %s is unknown; give a name from `iconv -l`, such as cp1252",
                   encoding);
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
        bool is_whole;
        size_t length = yk_measure_sequence(text, at, &is_whole);
        if (!is_whole)
            break;
        at += length;
    }
    return at;
}

int yk_window_open(yk_window *w, const char *path, const char *encoding)
{
    bool is_input = !strcmp(path, "-");
    *w = (yk_window){.path = is_input ? "standard input" : path, .line = 1};
    int file =
        is_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return yk_fail_errno("cannot open %s", w->path);
    if (!(w->file = gzdopen(file, "rb"))) {
        close(file);
        return yk_fail(YOKE_ENOMEM, "out of memory");
    }
    gzbuffer(w->file, 1 << 17);
    YK_TRY(read_raw(w));
    const yk_text start = {w->raw.items, w->raw.count};
    const char *marked = yk_encoding_by_mark(start);
    YK_TRY(yk_refuse_other_formats(start, w->path, marked || encoding));
    if (marked || encoding)
        YK_TRY(open_decoder(w, marked ? marked : encoding));
    if (w->encoding && !marked && ascii_start(start) + (w->is_last ? 0 : 4) < start.size &&
        yk_valid_utf8_size(start) + (w->is_last ? 0 : 4) >= start.size)
        yk_log_warning("%s looks like UTF-8, and is read as %s; if so, remove --encoding", w->path,
                       encoding);
    YK_TRY(take_in_raw(w));
    return yk_window_take(w, strncmp(w->ahead.data, YK_BOM, 3) ? 0 : 3);
}

void yk_window_close(yk_window *w)
{
    if (w->file)
        gzclose(w->file);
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
                   "as with --encoding cp1252",
                   w->path, w->line, (size_t)(end - line) + 1, (uint8_t)*end);
}

int yk_window_take_line(yk_window *w, yk_text *line)
{
    const char *end;
    while (!(end = memchr(w->ahead.data, '\n', w->ahead.size)) && !w->is_last)
        YK_TRY(yk_window_widen(w));
    *line = (yk_text){w->ahead.data, end ? (size_t)(end + 1 - w->ahead.data) : w->ahead.size};
    return yk_window_take(w, line->size);
}
