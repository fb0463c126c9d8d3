/* SentencePiece's visible space, which starts each word. */
#include "tokenizer/pipeline.h"

typedef struct {
    yk_text marker;
    enum { NEVER, FIRST, ALWAYS } prepends;
    bool splits;
} metaspace;

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    metaspace *self = state;
    bool add_prefix_space = self->splits = true;
    YK_TRY(yk_read_flag(spec, "add_prefix_space", &add_prefix_space));
    YK_TRY(yk_read_flag(spec, "split", &self->splits));
    const char *scheme =
        yk_read_text(spec, "prepend_scheme", add_prefix_space ? "always" : "never").data;
    self->prepends = !strcmp(scheme, "always") ? ALWAYS : !strcmp(scheme, "first") ? FIRST : NEVER;
    self->marker = yk_read_text(spec, "replacement", YK_VISIBLE_SPACE);
    if (self->prepends == NEVER && strcmp(scheme, "never") != 0)
        return yk_fail(YOKE_EINVALID, "\"prepend_scheme\" must be always, first or never");
    if (yk_text_length(self->marker) != 1)
        return yk_fail(YOKE_EINVALID, "\"replacement\" must be one character");
    return YOKE_OK;
}

static bool has_marker_at(const metaspace *self, yk_text text, size_t at)
{
    return text.data[at] == self->marker.data[0] && text.size - at >= self->marker.size &&
           !memcmp(text.data + at, self->marker.data, self->marker.size);
}

static int mark_spaces(const metaspace *self, yk_piece from, yk_rewrite *out)
{
    yk_text text = from.text;
    yk_rewrite_clear(out);
    if ((self->prepends == ALWAYS || (self->prepends == FIRST && from.is_first)) &&
        text.data[0] != ' ' && !has_marker_at(self, text, 0))
        YK_TRY(yk_rewrite_put(out, from, 0, 1, self->marker));
    for (size_t at = 0, end; at < text.size; at = end + 1) {
        const char *space = memchr(text.data + at, ' ', text.size - at);
        end = space ? (size_t)(space - text.data) : text.size;
        YK_TRY(yk_rewrite_keep(out, from, at, end));
        if (space)
            YK_TRY(yk_rewrite_put(out, from, end, end + 1, self->marker));
    }
    return YOKE_OK;
}

static int split(const void *state, yk_encoder *encoder, size_t place, yk_piece from)
{
    const metaspace *self = state;
    YK_TRY(mark_spaces(self, from, &encoder->stage_scratch[place][0]));
    yk_piece marked = yk_rewrite_result(&encoder->stage_scratch[place][0], from);
    size_t start = 0;
    for (size_t at = 1; self->splits && at < marked.text.size; at++) {
        if (has_marker_at(self, marked.text, at)) {
            YK_TRY(yk_encoder_emit(encoder, place + 1, yk_piece_slice(marked, start, at)));
            start = at;
        }
    }
    return yk_encoder_emit(encoder, place + 1, yk_piece_slice(marked, start, marked.text.size));
}

static int decode(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    const metaspace *self = state;
    for (size_t i = 0; i < tokens->ends.count; i++) {
        yk_text token = yk_token_texts_get(tokens, i);
        for (size_t at = 0; at < token.size;) {
            bool is_marker = has_marker_at(self, token, at);
            if (!is_marker || i > 0 || self->prepends == NEVER)
                YK_TRY(yk_list_append(&out->bytes, is_marker ? " " : token.data + at, 1));
            at += is_marker ? self->marker.size : 1;
        }
        YK_TRY(yk_list_push(&out->ends, out->bytes.count));
    }
    return YOKE_OK;
}

const yk_stage_kind yk_metaspace = {"Metaspace", sizeof(metaspace), load, .split = split};
const yk_stage_kind yk_metaspace_decoder = {"Metaspace", sizeof(metaspace), load, .decode = decode};
