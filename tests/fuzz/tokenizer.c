/* A tokenizer's files, and what it then makes of a text. */
#include "harness.h"

static void use(const yoke_tokenizer *tokenizer, const json_t *given)
{
    static const char usual[] = " The Größe's 12  ▁e\xCC\x81 <s>[MASK]\n日本 🦓 reading";
    const yoke_text texts[] = {{usual, sizeof usual - 1},
                               {json_string_value(given), json_string_length(given)}};
    for (int i = 0; i < (json_is_string(given) ? 2 : 1); i++) {
        const yoke_encode_request request = {texts + i, i ? texts : NULL,
                                             .add_special_tokens = true, .max_length = i ? 24 : 0};
        YK_AUTO_FREE yoke_token *tokens = NULL;
        YK_AUTO_FREE char *text = NULL;
        int32_t ids[64] = {0, 1, 2, 3, yoke_tokenizer_size(tokenizer) - 1};
        size_t count = 0, size;
        passes(yoke_tokenizer_encode(tokenizer, &request, NULL, &tokens, &count));
        count = YK_MIN(count + 5, YK_COUNT(ids));
        for (size_t j = 5; j < count; j++)
            ids[j] = tokens[j - 5].id;
        passes(yoke_tokenizer_decode(tokenizer, ids, count, i, &text, &size));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *input = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    yoke_tokenizer *tokenizer = NULL;
    if (write_files(
            "tokenizer",
            "tokenizer.json|tokenizer_config.json|special_tokens_map.json|added_tokens.json|"
            "vocab.json|merges.txt|vocab.txt|config.json",
            data, size) &&
        passes(yoke_tokenizer_load(&tokenizer, "tokenizer", NULL)))
        use(tokenizer, json_object_get(input, "text"));
    yoke_tokenizer_free(tokenizer);
    return 0;
}
