/* Spans of UTF-8. Unless a function says otherwise, the text it gets must be valid. */
#ifndef YK_TOKENIZER_TEXT_H
#define YK_TOKENIZER_TEXT_H

#include <string.h>

#include "base/json.h"
#include "tokenizer/tokenizer.h"

/* The arguments of a "%.*s" that quotes a token in a message. */
#define YK_QUOTE(text) (int)YK_MIN((text).size, 80), (text).data

static inline yk_text yk_text_slice(yk_text text, size_t start, size_t end)
{
    return (yk_text){text.data + start, end - start};
}

static inline yk_text yk_text_of(const char *string)
{
    return (yk_text){string, strlen(string)};
}

static inline yk_text yk_text_of_bytes(const yk_bytes *bytes)
{
    return (yk_text){bytes->items ? bytes->items : "", bytes->count};
}

/* Empty unless `string` is one. */
static inline yk_text yk_text_of_json(const json_t *string)
{
    const char *data = json_string_value(string);
    return (yk_text){data ? data : "", json_string_length(string)};
}

static inline bool yk_text_equal(yk_text a, yk_text b)
{
    return a.size == b.size && !memcmp(a.data, b.data, a.size);
}

uint64_t yk_text_hash(yk_text text);

/* The code point that starts at `*at`, which moves past it. */
static inline int32_t yk_text_next(yk_text text, size_t *at)
{
    int32_t code = (uint8_t)text.data[(*at)++];
    if (code < 0x80)
        return code;
    int more = code < 0xE0 ? 1 : code < 0xF0 ? 2 : 3;
    for (code &= 0x3F >> more; more; more--)
        code = code << 6 | (text.data[(*at)++] & 0x3F);
    return code;
}

/* In characters. */
size_t yk_text_length(yk_text text);

/* Unicode's White_Space property. YK_REGEX_SPACE is the same set. */
bool yk_is_space(int32_t code);

/* Where the character that ends at `at` starts. */
size_t yk_text_back(yk_text text, size_t at);

/* Where the white space that starts at `at` ends. */
size_t yk_text_skip_space(yk_text text, size_t at);

/* Where the white space that ends at `at` starts, going back no further than `limit`. */
size_t yk_text_skip_space_back(yk_text text, size_t at, size_t limit);

/* Fails with the place of the first byte that is not valid UTF-8. */
int yk_text_validate(yk_text bytes);

/* Appends any bytes, with one U+FFFD for each maximal run that only starts a character. */
int yk_text_repair(yk_text bytes, yk_bytes *out);

#endif
