/* What the tokenizers' two fuzzers do with one that loads. */
#include "harness.h"

/* `given` may be a further text. */
static void use_tokenizer(const yoke_tokenizer *tokenizer, const json_t *given)
{
    static const char usual[] = ">>de<< The Größe's 12  ▁e\xCC\x81 <s>[MASK]\n日本 🦓 reading";
    const yoke_text texts[] = {{usual, sizeof usual - 1},
                               {json_string_value(given), json_string_length(given)}};
    for (int i = 0; i < (json_is_string(given) ? 2 : 1); i++) {
        const yoke_encode_request request = {texts + i, i ? texts : NULL,
                                             .add_special_tokens = true, .max_length = i ? 24 : 0};
        YK_AUTO_FREE yoke_token *tokens = NULL;
        YK_AUTO_FREE char *text = NULL;
        int32_t ids[64] = {0, 1, 2, 3, yoke_tokenizer_size(tokenizer) - 1};
        size_t count = 0, size;
        YK_AUTO_FREE int32_t *target = NULL;
        passes(yoke_tokenizer_encode_target(tokenizer, &request, &target, NULL, &count));
        passes(yoke_tokenizer_encode(tokenizer, &request, NULL, &tokens, &count));
        count = YK_MIN(count + 5, YK_COUNT(ids));
        for (size_t j = 5; j < count; j++)
            ids[j] = tokens[j - 5].id;
        passes(yoke_tokenizer_decode(tokenizer, ids, count, i, &text, &size));
    }
}

void load_and_use_tokenizer(const char *folder, const json_t *text)
{
    yoke_tokenizer *tokenizer = NULL, *derived = NULL;
    if (!passes(yoke_tokenizer_load(&tokenizer, folder, NULL)))
        return;
    use_tokenizer(tokenizer, text);
    if (yoke_tokenizer_has_languages(tokenizer))
        passes(yoke_tokenizer_derive_languages(&derived, tokenizer, NULL, "de"));
    else
        passes(yoke_tokenizer_derive(&derived, tokenizer, "{\"tokens\": [\"he\"]}"));
    yoke_tokenizer_free(tokenizer);
    if (derived)
        use_tokenizer(derived, text);
    yoke_tokenizer_free(derived);
}
