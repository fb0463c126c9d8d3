/* Keeps text from users, files and servers from steering the terminal that shows it. */
#ifndef YK_BASE_PRINTABLE_H
#define YK_BASE_PRINTABLE_H

#include "base/memory.h"

/* In place. Line breaks and tabs become spaces; other control characters, and bytes that are not
 * UTF-8, become question marks. */
void yk_make_printable(char *text);

typedef struct {
    char text[256];
} yk_printable_text;

/* A shortened, printable copy for a message. Use its `.text` within one statement. */
yk_printable_text yk_printable(const char *text);

/* Appends `size` bytes of text. Control characters other than line breaks and tabs, and bytes that
 * are not UTF-8, are spelled as \x1b. */
int yk_append_escaped(yk_bytes *out, const char *text, size_t size);

#endif
