/* The unread start of a file, decoded, with no BOM and with LF for every line end. */
#ifndef YK_DATA_FILES_WINDOW_H
#define YK_DATA_FILES_WINDOW_H

#include <iconv.h>

#include "data/files/unpack.h"
#include "tokenizer/tokenizer.h"

enum { YK_LARGEST_RECORD = 512 << 20 };

typedef struct {
    const char *path; /* for messages */
    yk_text ahead;    /* a NUL follows it. It may end within a character */
    size_t line;      /* that it starts on, from 1 */
    bool is_last;     /* it reaches the file's end */

    yk_unpacker *source;
    const char *encoding; /* NULL for UTF-8 */
    iconv_t decoder;
    yk_bytes raw, content;
    bool follows_return;
    size_t reads;
} yk_window;

/* On the source's current file, which is named `path`. A BOM overrules `encoding`, which may be
 * NULL. Close it even after a failure. */
int yk_window_open(yk_window *window, yk_unpacker *source, const char *path, const char *encoding);
void yk_window_close(yk_window *window);

/* Doubles it, so that a reader which then starts over still takes linear time. Earlier texts end.
 */
int yk_window_widen(yk_window *window);

/* Moves past `size` bytes, which must be whole characters. An error names the line. */
int yk_window_take(yk_window *window, size_t size);

/* The next line with its LF, if it has one. Empty at the file's end. */
int yk_window_take_line(yk_window *window, yk_text *line);

/* How many bytes at its start are whole characters. */
size_t yk_valid_utf8_size(yk_text text);

#endif
