/* The decoders that belong to no stage of encoding. */
#include <ctype.h>

#include "tokenizer/pipeline.h"

int yk_byte_of_token(yk_text token)
{
    const char *s = token.data;
    if (token.size != 6 || strncmp(s, "<0x", 3) != 0 || !isxdigit((uint8_t)s[3]) ||
        !isxdigit((uint8_t)s[4]) || s[5] != '>')
        return -1;
    return (int)strtol(s + 3, NULL, 16);
}

/* A run of bytes that is not all valid UTF-8 gives one U+FFFD for each. */
static int end_run(yk_token_texts *out, size_t start)
{
    size_t count = out->bytes.count - start;
    if (count && !yk_text_validate((yk_text){out->bytes.items + start, count}))
        return yk_list_push(&out->ends, out->bytes.count);
    for (out->bytes.count = start; count; count--) {
        YK_TRY(yk_list_append(&out->bytes, "\xEF\xBF\xBD", 3));
        YK_TRY(yk_list_push(&out->ends, out->bytes.count));
    }
    return YOKE_OK;
}

static int join_bytes(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    (void)state;
    size_t run = 0;
    for (size_t i = 0; i < tokens->ends.count; i++) {
        yk_text token = yk_token_texts_get(tokens, i);
        if (yk_byte_of_token(token) >= 0) {
            YK_TRY(yk_list_push(&out->bytes, (char)yk_byte_of_token(token)));
            continue;
        }
        YK_TRY(end_run(out, run));
        YK_TRY(yk_list_append(&out->bytes, token.data, token.size));
        YK_TRY(yk_list_push(&out->ends, run = out->bytes.count));
    }
    return end_run(out, run);
}

const yk_stage_kind yk_byte_fallback = {.type = "ByteFallback", .decode = join_bytes};

static int fuse(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    (void)state;
    YK_TRY(yk_list_append(&out->bytes, tokens->bytes.items, tokens->bytes.count));
    return yk_list_push(&out->ends, out->bytes.count);
}

const yk_stage_kind yk_fuse = {.type = "Fuse", .decode = fuse};

typedef struct {
    yk_text content;
    json_int_t from_start, from_end;
} stripper;

static int load_strip(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    stripper *self = state;
    *self = (stripper){yk_read_text(spec, "content", " "),
                       json_integer_value(json_object_get(spec, "start")),
                       json_integer_value(json_object_get(spec, "stop"))};
    return self->content.size ? YOKE_OK : yk_fail(YOKE_EINVALID, "\"content\" is empty");
}

static int strip(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    const stripper *self = state;
    const size_t step = self->content.size;
    for (size_t i = 0; i < tokens->ends.count; i++) {
        yk_text token = yk_token_texts_get(tokens, i);
        for (json_int_t n = 0; n < self->from_start && token.size >= step &&
                               !memcmp(token.data, self->content.data, step);
             n++)
            token = yk_text_slice(token, step, token.size);
        for (json_int_t n = 0; n < self->from_end && token.size >= step &&
                               !memcmp(token.data + token.size - step, self->content.data, step);
             n++)
            token.size -= step;
        YK_TRY(yk_list_append(&out->bytes, token.data, token.size));
        YK_TRY(yk_list_push(&out->ends, out->bytes.count));
    }
    return YOKE_OK;
}

const yk_stage_kind yk_strip_decoder = {"Strip", sizeof(stripper), load_strip, .decode = strip};
