/* WordPiece: the longest token first, with a prefix on each that continues a word. */
#include "tokenizer/pipeline.h"

typedef struct {
    const yk_vocabulary *vocabulary;
    yk_text unknown, prefix;
    size_t longest_word; /* in characters */
    yk_trie firsts, continuations;
} wordpiece;

static bool starts_with(yk_text text, yk_text prefix)
{
    return text.size >= prefix.size && !memcmp(text.data, prefix.data, prefix.size);
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    wordpiece *self = state;
    const json_t *longest = json_object_get(spec, "max_input_chars_per_word");
    self->vocabulary = &tokenizer->vocabulary;
    self->unknown = yk_read_text(spec, "unk_token", "[UNK]");
    self->prefix = yk_read_text(spec, "continuing_subword_prefix", "##");
    self->longest_word = json_is_integer(longest) ? (size_t)json_integer_value(longest) : 100;
    YK_TRY(yk_vocabulary_load(&tokenizer->vocabulary, json_object_get(spec, "vocab")));
    for (size_t i = 0; i < self->vocabulary->capacity; i++) {
        yk_token token = self->vocabulary->slots[i];
        if (!token.text.data)
            continue;
        YK_TRY(yk_trie_insert(&self->firsts, token.text, token.id));
        if (starts_with(token.text, self->prefix))
            YK_TRY(yk_trie_insert(&self->continuations,
                                  yk_text_slice(token.text, self->prefix.size, token.text.size),
                                  token.id));
    }
    return YOKE_OK;
}

static void release(void *state)
{
    wordpiece *self = state;
    yk_trie_release(&self->firsts);
    yk_trie_release(&self->continuations);
}

static int encode(const void *state, yk_text word, yk_word_tokens *out)
{
    const wordpiece *self = state;
    bool known = word.size <= self->longest_word || yk_text_length(word) <= self->longest_word;
    for (size_t at = 0; known && at < word.size;) {
        int32_t id = yk_trie_longest(at ? &self->continuations : &self->firsts, word, at, &at);
        if ((known = id >= 0))
            YK_TRY(yk_word_tokens_push(out, id, at));
    }
    if (known)
        return YOKE_OK;
    int32_t unknown;
    out->ids.count = out->ends.count = 0;
    YK_TRY(yk_vocabulary_need_unknown(self->vocabulary, self->unknown, &unknown));
    return yk_word_tokens_push(out, unknown, word.size);
}

const yk_stage_kind yk_wordpiece = {"WordPiece", sizeof(wordpiece), load, release,
                                    .encode = encode};

typedef struct {
    yk_text prefix;
    bool cleans_up;
} wordpiece_decoder;

static int load_decoder(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    wordpiece_decoder *self = state;
    *self = (wordpiece_decoder){yk_read_text(spec, "prefix", "##"), true};
    return yk_read_flag(spec, "cleanup", &self->cleans_up);
}

static int decode(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    const wordpiece_decoder *self = state;
    for (size_t i = 0; i < tokens->ends.count; i++) {
        yk_text token = yk_token_texts_get(tokens, i);
        size_t start = out->bytes.count;
        if (i > 0 && starts_with(token, self->prefix))
            token = yk_text_slice(token, self->prefix.size, token.size);
        else if (i > 0)
            YK_TRY(yk_list_push(&out->bytes, ' '));
        YK_TRY(yk_list_append(&out->bytes, token.data, token.size));
        if (self->cleans_up)
            yk_clean_up_spaces(&out->bytes, start);
        YK_TRY(yk_list_push(&out->ends, out->bytes.count));
    }
    return YOKE_OK;
}

const yk_stage_kind yk_wordpiece_decoder = {"WordPiece", sizeof(wordpiece_decoder), load_decoder,
                                            .decode = decode};
