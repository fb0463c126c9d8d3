/* A segmenter's handling of white space: normalizing before the cut, and decoding. */
#include <utf8proc.h>

#include "tokenizer/pipeline.h"
#include "tokenizer/segmenter.h"

static const yk_text visible_space = {YK_VISIBLE_SPACE, sizeof YK_VISIBLE_SPACE - 1};

/* The normal form of what starts at `at`, which ends at `*end`. */
static yk_text normalize_prefix(const yk_segmenter *self, yk_text text, size_t at, size_t *end)
{
    if (self->user_defined.starts[(uint8_t)text.data[at]] &&
        yk_trie_longest(&self->user_defined, text, at, end) >= 0)
        return yk_text_slice(text, at, *end);
    size_t length = 0;
    const yk_text replacement = yk_charsmap_find(
        &self->charsmap, yk_text_slice(text, at, text.size), YK_LONGEST_PREFIX, &length);
    *end = at + length;
    if (replacement.data)
        return replacement;
    yk_text_next(text, end);
    return yk_text_slice(text, at, *end);
}

/* Puts `text` in place of from[start, end), with its spaces made visible. */
static int put_visibly(yk_rewrite *out, yk_piece from, size_t start, size_t end, yk_text text)
{
    for (size_t at = 0; at < text.size;) {
        const char *space = memchr(text.data + at, ' ', text.size - at);
        const size_t stop = space ? (size_t)(space - text.data) : text.size;
        YK_TRY(yk_rewrite_put(out, from, start, end,
                              stop == at ? visible_space : yk_text_slice(text, at, stop)));
        at = YK_MAX(stop, at + 1);
    }
    return YOKE_OK;
}

static void drop_last_spaces(yk_rewrite *out)
{
    while (out->bytes.count >= visible_space.size &&
           !memcmp(out->bytes.items + out->bytes.count - visible_space.size, visible_space.data,
                   visible_space.size))
        out->bytes.count -= visible_space.size;
    out->origins.count = YK_MIN(out->origins.count, out->bytes.count);
}

int yk_segmenter_normalize(const yk_segmenter *self, yk_piece from, yk_rewrite *out)
{
    const bool trims = self->file.remove_extra_whitespaces;
    yk_rewrite_clear(out);
    bool needs_prefix = self->file.add_dummy_prefix, is_after_space = trims;
    for (size_t at = 0, end = 0; at < from.text.size; at = end) {
        yk_text text = normalize_prefix(self, from.text, at, &end);
        while (is_after_space && text.size && text.data[0] == ' ')
            text = yk_text_slice(text, 1, text.size);
        if (needs_prefix && (text.size || !trims)) {
            YK_TRY(yk_rewrite_put(out, from, at, end, visible_space));
            needs_prefix = false;
        }
        YK_TRY(put_visibly(out, from, at, end, text));
        if (text.size)
            is_after_space = trims && text.data[text.size - 1] == ' ';
    }
    if (trims)
        drop_last_spaces(out);
    return YOKE_OK;
}

/* Each byte that is not part of a character gives one U+FFFD. */
static int append_characters(yk_text bytes, yk_bytes *out)
{
    for (size_t at = 0; at < bytes.size;) {
        int32_t code;
        const utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)bytes.data + at,
                                                       (utf8proc_ssize_t)(bytes.size - at), &code);
        const yk_text text =
            size > 0 ? yk_text_slice(bytes, at, at + (size_t)size) : yk_text_of("\xEF\xBF\xBD");
        YK_TRY(yk_list_append(out, text.data, text.size));
        at += size > 0 ? (size_t)size : 1;
    }
    return YOKE_OK;
}

static yk_piece_type type_of(const yk_segmenter *self, yk_text text)
{
    const int32_t id = yk_trie_find(&self->pieces, text);
    return id < 0 ? YK_NO_PIECE : self->file.pieces.items[id].type;
}

/* Decodes the run of byte pieces that starts at `*at`, if there is one, and moves past it. */
static int decode_bytes(const yk_segmenter *self, const yk_token_texts *pieces, size_t *at,
                        size_t end, yk_bytes *out)
{
    yk_bytes bytes = {0};
    int status = YOKE_OK;
    for (; !status && *at < end; ++*at) {
        const yk_text text = yk_token_texts_get(pieces, *at);
        if (yk_byte_of_token(text) < 0 || type_of(self, text) != YK_BYTE_PIECE)
            break;
        status = yk_list_push(&bytes, (char)yk_byte_of_token(text));
    }
    if (!status)
        status = append_characters(yk_text_of_bytes(&bytes), out);
    free(bytes.items);
    return status;
}

void yk_restore_spaces(yk_bytes *text, size_t start)
{
    size_t kept = start;
    for (size_t at = start; at < text->count; kept++) {
        const bool is_space =
            yk_starts_with_visible_space((yk_text){text->items + at, text->count - at});
        text->items[kept] = (char)(is_space ? ' ' : text->items[at]);
        at += is_space ? visible_space.size : 1;
    }
    text->count = kept;
}

int yk_segmenter_decode(const yk_segmenter *self, const yk_token_texts *pieces, size_t first,
                        size_t end, yk_bytes *out)
{
    const bool trims = self->file.remove_extra_whitespaces;
    const size_t start = out->count;
    bool drops_first_space = trims || self->file.add_dummy_prefix;
    for (size_t i = first; i < end; i++) {
        YK_TRY(decode_bytes(self, pieces, &i, end, out));
        if (i == end)
            break;
        yk_text text = yk_token_texts_get(pieces, i);
        const yk_piece_type type = type_of(self, text);
        if (type == YK_CONTROL_PIECE)
            continue;
        if (type == YK_NO_PIECE || type == YK_UNKNOWN_PIECE) {
            text = type == YK_NO_PIECE ? text : self->file.unk_surface;
            YK_TRY(yk_list_append(out, text.data, text.size));
            continue;
        }
        if (drops_first_space && out->count == start && yk_starts_with_visible_space(text)) {
            text = yk_text_slice(text, visible_space.size, text.size);
            drops_first_space = trims;
        }
        YK_TRY(yk_list_append(out, text.data, text.size));
        yk_restore_spaces(out, out->count - text.size);
    }
    return YOKE_OK;
}
