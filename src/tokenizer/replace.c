/* Replace, as a normalizer and as a decoder. */
#include "tokenizer/pattern.h"
#include "tokenizer/pipeline.h"

typedef struct {
    yk_pattern pattern;
    yk_text content;
} replacement;

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    replacement *self = state;
    self->content = yk_read_text(spec, "content", "");
    return yk_pattern_load(&self->pattern, json_object_get(spec, "pattern"));
}

static void release(void *state)
{
    pcre2_code_free(((replacement *)state)->pattern.regex.code);
}

static int replace_all(const replacement *self, pcre2_match_data *scratch, yk_piece from,
                       yk_rewrite *out)
{
    yk_match match = {0};
    for (size_t at = 0; at < from.text.size; at = match.end) {
        YK_TRY(yk_pattern_next(&self->pattern, scratch, from.text, &match));
        YK_TRY(yk_rewrite_keep(out, from, at, match.start));
        /* As in `tokenizers`, the new text stands for the character before the match's end. */
        size_t end = YK_MAX(match.end, 1);
        if (match.is_found)
            YK_TRY(yk_rewrite_put(out, from, end - 1, end, self->content));
    }
    return YOKE_OK;
}

static int normalize(const void *state, yk_piece from, yk_rewrite *out)
{
    pcre2_match_data *scratch = pcre2_match_data_create(1, NULL);
    int status =
        scratch ? replace_all(state, scratch, from, out) : yk_fail(YOKE_ENOMEM, "out of memory");
    pcre2_match_data_free(scratch);
    return status;
}

static int decode(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    for (size_t i = 0; i < tokens->ends.count; i++) {
        yk_rewrite text = {.bytes = out->bytes};
        int status = normalize(state, (yk_piece){.text = yk_token_texts_get(tokens, i)}, &text);
        out->bytes = text.bytes;
        YK_TRY(status);
        YK_TRY(yk_list_push(&out->ends, out->bytes.count));
    }
    return YOKE_OK;
}

const yk_stage_kind yk_replace = {"Replace", sizeof(replacement), load, release,
                                  .normalize = normalize};
const yk_stage_kind yk_replace_decoder = {"Replace", sizeof(replacement), load, release,
                                          .decode = decode};
