#include "tokenizer/text.h"

#include <utf8proc.h>

#include "tokenizer/map.h"

uint64_t yk_text_hash(yk_text text)
{
    uint64_t hash = text.size, word = 0;
    size_t at = 0;
    for (; at + sizeof word <= text.size; at += sizeof word) {
        memcpy(&word, text.data + at, sizeof word);
        hash = yk_hash_mix(hash ^ word);
    }
    for (word = 0; at < text.size; at++)
        word = word << 8 | (uint8_t)text.data[at];
    return yk_hash_mix(hash ^ word << 8);
}

size_t yk_text_back(yk_text text, size_t at)
{
    do
        at--;
    while ((text.data[at] & 0xC0) == 0x80);
    return at;
}

size_t yk_text_length(yk_text text)
{
    size_t length = 0;
    for (size_t at = 0; at < text.size; at++)
        length += (text.data[at] & 0xC0) != 0x80;
    return length;
}

bool yk_is_space(int32_t code)
{
    return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xA0 ||
           code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
           code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

size_t yk_text_skip_space(yk_text text, size_t at)
{
    for (size_t next = at; at < text.size && yk_is_space(yk_text_next(text, &next));)
        at = next;
    return at;
}

size_t yk_text_skip_space_back(yk_text text, size_t at, size_t limit)
{
    while (at > limit) {
        size_t start = yk_text_back(text, at), next = start;
        if (!yk_is_space(yk_text_next(text, &next)))
            break;
        at = start;
    }
    return at;
}

/* The size of the character that the bytes start with, or 0 if they are not valid UTF-8. */
static size_t character_size(const char *bytes, size_t size)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)bytes, (utf8proc_ssize_t)size, &code);
    return length > 0 ? (size_t)length : 0;
}

/* How many bytes from `at` on belong together, and whether they make a whole character. */
static size_t measure_sequence(yk_text bytes, size_t at, bool *whole)
{
    size_t length = character_size(bytes.data + at, bytes.size - at);
    *whole = length > 0;
    if (*whole)
        return length;
    /* Bytes belong together for as long as continuation bytes could make a character of them. */
    char completed[4] = {bytes.data[at], '\x80', '\x80', '\x80'};
    for (length = 1; length < 3 && at + length < bytes.size; length++) {
        completed[length] = bytes.data[at + length];
        if (!character_size(completed, sizeof completed))
            break;
    }
    return length;
}

int yk_text_validate(yk_text bytes)
{
    for (size_t at = 0; at < bytes.size;) {
        bool is_ascii = (uint8_t)bytes.data[at] < 0x80;
        size_t length = is_ascii ? 1 : character_size(bytes.data + at, bytes.size - at);
        if (!length)
            return yk_fail(YOKE_EINVALID,
                           "byte %zu (0x%02X) is not valid UTF-8; convert the text to UTF-8",
                           at + 1, (uint8_t)bytes.data[at]);
        at += length;
    }
    return YOKE_OK;
}

int yk_text_repair(yk_text bytes, yk_bytes *out)
{
    for (size_t at = 0, length; at < bytes.size; at += length) {
        bool whole;
        length = measure_sequence(bytes, at, &whole);
        YK_TRY(yk_list_append(out, whole ? bytes.data + at : "\xEF\xBF\xBD", whole ? length : 3));
    }
    return YOKE_OK;
}
