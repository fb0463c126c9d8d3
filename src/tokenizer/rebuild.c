/* What the tokenizer classes of `transformers` do in code. Most keep only the vocabulary of
 * tokenizer.json, and build the other stages themselves. */
#include "tokenizer/classes.h"
#include "tokenizer/stage.h"

#define QWEN2_WORDS                                                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+" \
    "[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* Takes over the four stages. */
static int put_stages(yk_tokenizer_files *files, json_t *normalizer, json_t *pre_tokenizer,
                      json_t *model, json_t *decoder)
{
    json_t *stages = json_pack("{sosososo}", "normalizer", normalizer, "pre_tokenizer",
                               pre_tokenizer, "model", model, "decoder", decoder);
    return json_object_update_new(files->spec, stages) ? yk_fail(YOKE_ENOMEM, "out of memory")
                                                       : YOKE_OK;
}

static json_t *of_model(const yk_tokenizer_files *files, const char *key)
{
    return json_object_get(json_object_get(files->spec, "model"), key);
}

static int read_setting(const yk_tokenizer_files *files, const char *key, bool *value)
{
    int status = yk_read_flag(files->config, key, value);
    if (status)
        yk_error_prefix("tokenizer_config.json");
    return status;
}

static json_t *plain(const char *type)
{
    return json_pack("{ss}", "type", type);
}

static json_t *byte_level(bool add_prefix_space, bool use_regex)
{
    return json_pack("{sssbsbsb}", "type", "ByteLevel", "add_prefix_space", add_prefix_space,
                     "trim_offsets", true, "use_regex", use_regex);
}

static json_t *metaspace(const char *scheme, bool split)
{
    return json_pack("{sssssssb}", "type", "Metaspace", "replacement", YK_VISIBLE_SPACE,
                     "prepend_scheme", scheme, "split", split);
}

static json_t *in_turn(json_t *first, json_t *second)
{
    return json_pack("{sss[oo]}", "type", "Sequence", "pretokenizers", first, second);
}

static json_t *bpe(const yk_tokenizer_files *files, bool byte_fallback)
{
    return json_pack("{sssO?sO?sbsb}", "type", "BPE", "vocab", of_model(files, "vocab"), "merges",
                     of_model(files, "merges"), "byte_fallback", byte_fallback, "fuse_unk",
                     byte_fallback);
}

int yk_rebuild_gpt2(yk_tokenizer_files *files)
{
    bool add_prefix_space = false;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    return put_stages(files, json_null(), byte_level(add_prefix_space, true), bpe(files, false),
                      byte_level(true, true));
}

int yk_rebuild_qwen2(yk_tokenizer_files *files)
{
    bool add_prefix_space = false;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    json_t *words = json_pack("{sss{ss}sssb}", "type", "Split", "pattern", "Regex", QWEN2_WORDS,
                              "behavior", "Isolated", "invert", false);
    return put_stages(files, plain("NFC"), in_turn(words, byte_level(add_prefix_space, false)),
                      bpe(files, false), byte_level(true, true));
}

static int rebuild_byte_fallback(yk_tokenizer_files *files, const char *scheme, bool strips)
{
    json_t *decoder = json_pack(
        "{sss[{sss{ss}ss}{ss}{ss}{sssssisi}]}", "type", "Sequence", "decoders", "type", "Replace",
        "pattern", "String", YK_VISIBLE_SPACE, "content", " ", "type", "ByteFallback", "type",
        "Fuse", "type", "Strip", "content", " ", "start", strips, "stop", 0);
    return put_stages(files, json_null(), metaspace(scheme, false), bpe(files, true), decoder);
}

int yk_rebuild_llama(yk_tokenizer_files *files)
{
    bool add_prefix_space = true, legacy = false;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    YK_TRY(read_setting(files, "legacy", &legacy));
    const char *scheme = !add_prefix_space ? "never" : legacy ? "always" : "first";
    return rebuild_byte_fallback(files, scheme, add_prefix_space);
}

/* The config's list of special tokens without a role, made if need be; NULL without memory. */
static json_t *extra_tokens(yk_tokenizer_files *files)
{
    json_t *newer = json_object_get(files->config, "extra_special_tokens");
    const char *older = "additional_special_tokens";
    if (!json_is_array(newer) && !json_is_array(json_object_get(files->config, older)))
        json_object_set_new(files->config, older, json_array());
    return json_is_array(newer) ? newer : json_object_get(files->config, older);
}

static int add_once(json_t *list, const char *token)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!strcmp(token, yk_text_of_json(json_array_get(list, i)).data))
            return YOKE_OK;
    return yk_json_push(list, json_string(token));
}

int yk_rebuild_code_llama(yk_tokenizer_files *files)
{
    static const char *const infilling[][2] = {{"prefix_token", YK_VISIBLE_SPACE "<PRE>"},
                                               {"middle_token", YK_VISIBLE_SPACE "<MID>"},
                                               {"suffix_token", YK_VISIBLE_SPACE "<SUF>"},
                                               {"eot_token", YK_VISIBLE_SPACE "<EOT>"},
                                               {"fill_token", "<FILL_ME>"}};
    for (size_t i = 0; i < YK_COUNT(infilling); i++)
        if (!json_object_get(files->config, infilling[i][0]))
            YK_TRY(add_once(extra_tokens(files), infilling[i][1]));
    bool add_prefix_space = true;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    return rebuild_byte_fallback(files, add_prefix_space ? "first" : "never", true);
}

int yk_rebuild_bert(yk_tokenizer_files *files)
{
    bool lowercase = true, ideographs = true;
    YK_TRY(read_setting(files, "do_lower_case", &lowercase));
    YK_TRY(read_setting(files, "tokenize_chinese_chars", &ideographs));
    json_t *unknown = json_object_get(files->config, "unk_token");
    return put_stages(
        files,
        json_pack("{sssbsbsO?sb}", "type", "BertNormalizer", "clean_text", true,
                  "handle_chinese_chars", ideographs, "strip_accents",
                  json_object_get(files->config, "strip_accents"), "lowercase", lowercase),
        plain("BertPreTokenizer"),
        json_pack("{sssssssisO?}", "type", "WordPiece", "unk_token",
                  json_is_string(unknown) ? json_string_value(unknown)
                                          : yk_read_text(unknown, "content", "[UNK]").data,
                  "continuing_subword_prefix", "##", "max_input_chars_per_word", 100, "vocab",
                  of_model(files, "vocab")),
        json_pack("{sssssb}", "type", "WordPiece", "prefix", "##", "cleanup", true));
}

static json_t *precompiled_in(json_t *normalizer)
{
    const json_t *members = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (json_object_get(json_array_get(members, i), "precompiled_charsmap"))
            return json_incref(json_array_get(members, i));
    return json_object_get(normalizer, "precompiled_charsmap") ? json_incref(normalizer)
                                                               : json_null();
}

static int rebuild_unigram(yk_tokenizer_files *files, int unknown, const char *scheme)
{
    return put_stages(files, precompiled_in(json_object_get(files->spec, "normalizer")),
                      in_turn(plain("WhitespaceSplit"), metaspace(scheme, true)),
                      json_pack("{sssisO?sb}", "type", "Unigram", "unk_id", unknown, "vocab",
                                of_model(files, "vocab"), "byte_fallback", false),
                      metaspace(scheme, true));
}

static json_t *unscored(const char *token)
{
    return json_pack("[sf]", token, 0.0);
}

/* XLM-R numbers SentencePiece's tokens in another way, and adds two. */
static int renumber_for_xlm_roberta(json_t *vocabulary)
{
    static const char *const first[] = {"<s>", "<pad>", "</s>", "<unk>"};
    bool failed = json_array_insert_new(vocabulary, 0, json_null());
    for (size_t i = 0; i < YK_COUNT(first); i++)
        failed |= json_array_set_new(vocabulary, i, unscored(first[i]));
    return failed ? yk_fail(YOKE_EINVALID, "the SentencePiece model has too few tokens")
                  : yk_json_push(vocabulary, unscored("<mask>"));
}

int yk_rebuild_xlm_roberta(yk_tokenizer_files *files)
{
    bool add_prefix_space = true;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    if (!files->has_tokenizer_json)
        YK_TRY(renumber_for_xlm_roberta(of_model(files, "vocab")));
    return rebuild_unigram(files, 3, add_prefix_space ? "always" : "never");
}

int yk_rebuild_t5(yk_tokenizer_files *files)
{
    enum { USUAL_SENTINELS = 100, MOST_SENTINELS = 4096 };
    const json_t *given = json_object_get(files->config, "extra_ids");
    int32_t count = given ? yk_token_id(given) : USUAL_SENTINELS;
    if (count < 0 || count > MOST_SENTINELS)
        return yk_fail(YOKE_EINVALID, "tokenizer_config.json: \"extra_ids\" must be from 0 to %d",
                       MOST_SENTINELS);
    for (int32_t i = 0; i < count; i++) {
        char token[32];
        snprintf(token, sizeof token, "<extra_id_%d>", i);
        YK_TRY(add_once(extra_tokens(files), token));
        snprintf(token, sizeof token, "<extra_id_%d>", count - 1 - i);
        if (!files->has_tokenizer_json)
            YK_TRY(yk_json_push(of_model(files, "vocab"), unscored(token)));
    }
    return rebuild_unigram(files, 2, "always");
}
