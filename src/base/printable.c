#include "base/printable.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

typedef struct {
    int32_t code; /* or the byte, if it is not UTF-8 */
    size_t size;
    bool is_printable;
} character;

static character character_at(const char *at, const char *end)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)at, end - at, &code);
    if (size <= 0)
        return (character){.code = (unsigned char)*at, .size = 1};
    return (character){.code = code,
                       .size = (size_t)size,
                       .is_printable = utf8proc_category(code) != UTF8PROC_CATEGORY_CC};
}

void yk_make_printable(char *text)
{
    char *out = text;
    const char *end = text + strlen(text);
    for (const char *at = text; at < end;) {
        const character next = character_at(at, end);
        if (next.is_printable) {
            memmove(out, at, next.size);
            out += next.size;
        } else {
            *out++ = strchr("\t\n\r", *at) ? ' ' : '?';
        }
        at += next.size;
    }
    *out = '\0';
}

int yk_append_escaped(yk_bytes *out, const char *text, size_t size)
{
    for (const char *at = text, *end = text + size; at < end;) {
        const character next = character_at(at, end);
        if (next.is_printable || *at == '\n' || *at == '\t') {
            YK_TRY(yk_list_append(out, at, next.size));
        } else {
            char escape[8];
            snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)next.code);
            YK_TRY(yk_list_append(out, escape, strlen(escape)));
        }
        at += next.size;
    }
    return YOKE_OK;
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
