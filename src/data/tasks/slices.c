#include "data/tasks/slices.h"

#include <string.h>

static bool is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

size_t yk_shared_start(yk_text a, yk_text b)
{
    size_t size = 0;
    while (size < a.size && size < b.size && a.data[size] == b.data[size])
        size++;
    return size;
}

size_t yk_shared_end(yk_text a, yk_text b)
{
    size_t size = 0;
    while (size < a.size && size < b.size && a.data[a.size - 1 - size] == b.data[b.size - 1 - size])
        size++;
    return size;
}

size_t yk_after_last(yk_text text, const char *tag)
{
    size_t length = strlen(tag);
    for (size_t end = text.size; end >= length; end--)
        if (text.data[end - length] == *tag && !memcmp(text.data + end - length, tag, length))
            return end;
    return YK_NOWHERE;
}

size_t yk_skip_space(yk_text text, size_t at)
{
    while (at < text.size && is_space(text.data[at]))
        at++;
    return at;
}

yk_text yk_without_opening(yk_text text, const char *tag)
{
    size_t at = yk_skip_space(text, 0), length = strlen(tag);
    if (text.size - at < length || memcmp(text.data + at, tag, length) != 0)
        return text;
    at = yk_skip_space(text, at + length);
    return (yk_text){text.data + at, text.size - at};
}

size_t yk_closing_tag_at(yk_text text, const char *tag)
{
    size_t end = text.size, length = strlen(tag);
    while (end && is_space(text.data[end - 1]))
        end--;
    return end >= length && !memcmp(text.data + end - length, tag, length) ? end - length
                                                                           : YK_NOWHERE;
}

int yk_append_squeezed(yk_bytes *out, yk_text text)
{
    YK_TRY(yk_list_reserve(out, text.size + 1));
    for (size_t i = 0; i < text.size; i++)
        if (!is_space(text.data[i]))
            out->items[out->count++] = text.data[i];
    return YOKE_OK;
}

int yk_replace_slice(yk_bytes *bytes, size_t start, size_t end, yk_text text)
{
    YK_TRY(yk_list_reserve(bytes, text.size + 1));
    memmove(bytes->items + start + text.size, bytes->items + end, bytes->count - end);
    if (text.size)
        memcpy(bytes->items + start, text.data, text.size);
    bytes->count = bytes->count - (end - start) + text.size;
    return YOKE_OK;
}
