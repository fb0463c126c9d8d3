/* A UTF-8 file as lines. LF, CRLF and CR all end a line and become LF; a leading BOM is dropped. */
#ifndef YK_DATA_LINES_H
#define YK_DATA_LINES_H

#include <stdio.h>

#include "base/meter.h"
#include "tokenizer/tokenizer.h"

/* The file is read a window of whole lines at a time. A copy may look ahead within the window. */
typedef struct {
    const char *path;
    FILE *file;
    yk_bytes content; /* the window, then the start of the next line */
    size_t size, at;
    size_t number;                 /* of the last line given out, from 1 */
    int64_t bytes_read, file_size; /* the second is 0 for a pipe */
    bool follows_return;
    yk_meter meter;
} yk_lines;

/* Reads the first window that is not blank. Refuses files that are plainly something else, such as
 * UTF-16 or gzip. Close it even after a failure. */
int yk_lines_open(yk_lines *lines, const char *path);
void yk_lines_close(yk_lines *lines);

/* The next line with its LF, if it has one. False at the window's end. */
bool yk_lines_next(yk_lines *lines, yk_text *line);

/* Moves to the next window, which ends the life of earlier lines. After the last, `size` is 0. */
int yk_lines_advance(yk_lines *lines);

/* Whether the text is empty, or white space as Python's isspace() has it. */
bool yk_is_blank(yk_text text);

#endif
