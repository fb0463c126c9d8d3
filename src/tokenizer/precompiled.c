/* SentencePiece's normalizer: a double-array trie of what to replace, then the replacements. */
#include <openssl/evp.h>
#include <utf8proc.h>

#include "tokenizer/stage.h"

/* `tokenizers` looks a shorter grapheme up whole, and a longer one by its characters. */
enum { LONG_GRAPHEME = 6 };

typedef struct {
    uint32_t *data; /* the trie's size in bytes, its units, then NUL-ended replacements */
    const uint32_t *units;
    size_t unit_count;
    yk_text replacements;
    bool keeps[128]; /* the ASCII characters that stay as they are */
} precompiled;

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> 10) << ((unit & 1 << 9) >> 6);
}

/* What replaces the shortest prefix of `key` that has an entry; NULL data if none has. */
static yk_text look_up(const precompiled *self, yk_text key)
{
    size_t node = offset_of(self->units[0]);
    for (size_t at = 0; at < key.size && key.data[at]; at++) {
        uint8_t byte = key.data[at];
        if ((node ^= byte) >= self->unit_count || (self->units[node] & 0x800000FF) != byte)
            break;
        bool has_entry = self->units[node] >> 8 & 1;
        node ^= offset_of(self->units[node]);
        if (!has_entry || node >= self->unit_count)
            continue;
        size_t start = self->units[node] & 0x7FFFFFFF;
        if (start >= self->replacements.size || (self->replacements.data[start] & 0xC0) == 0x80)
            break;
        const char *text = self->replacements.data + start;
        return (yk_text){text, strnlen(text, self->replacements.size - start)};
    }
    return (yk_text){0};
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    precompiled *self = state;
    yk_text encoded = yk_read_text(spec, "precompiled_charsmap", "");
    if (!(self->data = yk_alloc(encoded.size / 4 + 2, sizeof *self->data)))
        return YOKE_ENOMEM;
    int size = EVP_DecodeBlock((uint8_t *)self->data, (const uint8_t *)encoded.data,
                               (int)YK_MIN(encoded.size, INT32_MAX));
    size_t trie_size = self->data[0];
    if (size < 8 || trie_size < 4 || trie_size % 4 || trie_size > (size_t)size - 4)
        return yk_fail(YOKE_EINVALID, "\"precompiled_charsmap\" is damaged; get the file again");
    self->units = self->data + 1;
    self->unit_count = trie_size / 4;
    self->replacements =
        (yk_text){(const char *)self->units + trie_size, (size_t)size - 4 - trie_size};
    for (size_t code = 0; code < YK_COUNT(self->keeps); code++)
        self->keeps[code] = code != '\r' && !look_up(self, (yk_text){&(char){(char)code}, 1}).data;
    return yk_text_validate(self->replacements);
}

static void release(void *state)
{
    free(((precompiled *)state)->data);
}

static size_t end_of_grapheme(yk_text text, size_t at)
{
    utf8proc_int32_t state = 0;
    for (int32_t last = yk_text_next(text, &at); at < text.size;) {
        size_t end = at;
        int32_t code = yk_text_next(text, &end);
        if (utf8proc_grapheme_break_stateful(last, code, &state))
            break;
        last = code;
        at = end;
    }
    return at;
}

static int replace_grapheme(const precompiled *self, yk_piece from, size_t start, size_t end,
                            yk_rewrite *out)
{
    yk_text whole = {0};
    if (end - start < LONG_GRAPHEME)
        whole = look_up(self, yk_text_slice(from.text, start, end));
    if (whole.data)
        return yk_rewrite_put(out, from, start, end, whole);
    for (size_t at = start, next = start; at < end; at = next) {
        yk_text_next(from.text, &next);
        yk_text other = look_up(self, yk_text_slice(from.text, at, next));
        YK_TRY(other.data ? yk_rewrite_put(out, from, at, next, other)
                          : yk_rewrite_keep(out, from, at, next));
    }
    return YOKE_OK;
}

static int normalize(const void *state, yk_piece from, yk_rewrite *out)
{
    const precompiled *self = state;
    const uint8_t *bytes = (const uint8_t *)from.text.data;
    for (size_t at = 0, end = 0; at < from.text.size; at = end) {
        while (end + 1 < from.text.size && (bytes[end] | bytes[end + 1]) < 0x80 &&
               self->keeps[bytes[end]])
            end++;
        YK_TRY(yk_rewrite_keep(out, from, at, end));
        at = end;
        end = end_of_grapheme(from.text, at);
        YK_TRY(replace_grapheme(self, from, at, end, out));
    }
    return YOKE_OK;
}

const yk_stage_kind yk_precompiled = {"Precompiled", sizeof(precompiled), load, release,
                                      .normalize = normalize};
