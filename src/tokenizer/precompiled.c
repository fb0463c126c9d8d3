/* SentencePiece's table of replacements, applied by graphemes as `tokenizers` does. */
#include <openssl/evp.h>
#include <utf8proc.h>

#include "tokenizer/charsmap.h"
#include "tokenizer/stage.h"

/* `tokenizers` looks a shorter grapheme up whole, and a longer one by its characters. */
enum { LONG_GRAPHEME = 6 };

typedef struct {
    yk_charsmap map;
    bool keeps[128]; /* the ASCII characters that stay as they are */
} precompiled;

/* `tokenizers` takes the entry of the shortest prefix for that of the whole key. */
static yk_text look_up(const precompiled *self, yk_text key)
{
    size_t length;
    return yk_charsmap_find(&self->map, key, YK_SHORTEST_PREFIX, &length);
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    precompiled *self = state;
    yk_text encoded = yk_read_text(spec, "precompiled_charsmap", "");
    YK_AUTO_FREE char *bytes = yk_alloc(encoded.size / 4 + 1, 3);
    if (!bytes)
        return YOKE_ENOMEM;
    int size = EVP_DecodeBlock((uint8_t *)bytes, (const uint8_t *)encoded.data,
                               (int)YK_MIN(encoded.size, INT32_MAX));
    YK_TRY(yk_charsmap_load(&self->map, (yk_text){bytes, (size_t)YK_MAX(size, 0)}));
    for (size_t code = 0; code < YK_COUNT(self->keeps); code++)
        self->keeps[code] = code != '\r' && !look_up(self, (yk_text){&(char){(char)code}, 1}).data;
    return YOKE_OK;
}

static void release(void *state)
{
    free(((precompiled *)state)->map.units);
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
