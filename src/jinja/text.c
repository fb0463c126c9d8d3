#include "jinja/text.h"

#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/unicode.h"

jinja_span yk_jinja_span(const json_t *string)
{
    return (jinja_span){json_is_string(string) ? json_string_value(string) : "",
                        json_string_length(string)};
}

int32_t yk_jinja_next_code(jinja_span text, size_t *at)
{
    int32_t code;
    ssize_t length =
        utf8proc_iterate((const uint8_t *)text.data + *at, (ssize_t)(text.size - *at), &code);
    *at += (size_t)YK_MAX(length, 1);
    return length > 0 ? code : 0xFFFD;
}

static bool next_is_in(jinja_span text, size_t *at, const json_t *set)
{
    size_t start = *at;
    int32_t code = yk_jinja_next_code(text, at);
    if (!json_is_string(set))
        return yk_is_python_space(code);
    return memmem(json_string_value(set), json_string_length(set), text.data + start, *at - start);
}

size_t yk_jinja_skip(jinja_span text, size_t at, const json_t *set, bool members)
{
    for (size_t next = at; at < text.size && next_is_in(text, &next, set) == members;)
        at = next;
    return at;
}

size_t yk_jinja_skip_back(jinja_span text, const json_t *set)
{
    size_t end = text.size;
    while (end > 0) {
        size_t last = end - 1;
        while (last > 0 && (text.data[last] & 0xC0) == 0x80)
            last--;
        if (!next_is_in(text, &(size_t){last}, set))
            break;
        end = last;
    }
    return end;
}
