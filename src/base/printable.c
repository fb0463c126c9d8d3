#include "base/printable.h"

#include <string.h>
#include <utf8proc.h>

void yk_make_printable(char *text)
{
    char *out = text;
    const char *end = text + strlen(text);
    for (const char *at = text; at < end;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)at, end - at, &code);
        if (size > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC) {
            memmove(out, at, (size_t)size);
            out += size;
        } else {
            *out++ = strchr("\t\n\r", *at) ? ' ' : '?';
        }
        at += size > 0 ? size : 1;
    }
    *out = '\0';
}

yk_printable_text yk_printable(const char *text)
{
    yk_printable_text shown = {""};
    size_t length = strnlen(text, sizeof shown.text - sizeof "...");
    while (length > 0 && (text[length] & 0xC0) == 0x80) /* not inside a UTF-8 character */
        length--;
    memcpy(shown.text, text, length);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ' || text[i] == 0x7F)
            shown.text[i] = '?';
    if (text[length])
        memcpy(shown.text + length, "...", sizeof "...");
    return shown;
}
