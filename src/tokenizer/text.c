#include "tokenizer/text.h"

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

size_t yk_measure_sequence(yk_text bytes, size_t at, bool *whole)
{
    const uint8_t *s = (const uint8_t *)bytes.data + at;
    *whole = s[0] < 0x80;
    if (s[0] < 0xC2 || s[0] > 0xF4)
        return 1;
    size_t needed = s[0] < 0xE0 ? 2 : s[0] < 0xF0 ? 3 : 4, length = 1;

    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t low = s[0] == 0xE0 ? 0xA0 : s[0] == 0xF0 ? 0x90 : 0x80;
    uint8_t high = s[0] == 0xED ? 0x9F : s[0] == 0xF4 ? 0x8F : 0xBF;
    while (length < needed && at + length < bytes.size && s[length] >= low && s[length] <= high) {
        length++;
        low = 0x80;
        high = 0xBF;
    }
    *whole = length == needed;
    return length;
}

int yk_text_validate(yk_text bytes)
{
    for (size_t at = 0; at < bytes.size;) {
        bool whole = true;
        size_t length = (uint8_t)bytes.data[at] < 0x80 ? 1 : yk_measure_sequence(bytes, at, &whole);
        if (!whole)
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
        length = yk_measure_sequence(bytes, at, &whole);
        YK_TRY(yk_list_append(out, whole ? bytes.data + at : "\xEF\xBF\xBD", whole ? length : 3));
    }
    return YOKE_OK;
}
