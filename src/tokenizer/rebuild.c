/* What the tokenizer classes of `transformers` do in code. Most keep only the vocabulary of
 * tokenizer.json, and build the other stages themselves. */
#include "tokenizer/classes.h"
#include "tokenizer/special_tokens.h"
#include "tokenizer/stage.h"

/* `word` matches one character of a word, and `letters` names the same ones within a class. */
#define QWEN_WORDS(word, letters)                                                         \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" word "+|\\p{N}| ?[^\\s" letters \
    "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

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

/* For the classes that take a null for false, though their default is true. */
static int read_prefix_space(const yk_tokenizer_files *files, bool *value)
{
    *value = !json_is_null(json_object_get(files->config, "add_prefix_space"));
    return read_setting(files, "add_prefix_space", value);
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

static json_t *metaspace(const char *scheme, bool splits)
{
    return json_pack("{sssssssb}", "type", "Metaspace", "replacement", YK_VISIBLE_SPACE,
                     "prepend_scheme", scheme, "split", splits);
}

/* `kind` is "String" or "Regex". */
static json_t *replace(const char *kind, const char *pattern, const char *content)
{
    return json_pack("{sss{ss}ss}", "type", "Replace", "pattern", kind, pattern, "content",
                     content);
}

static json_t *split(const char *kind, const char *pattern, const char *behavior)
{
    return json_pack("{sss{ss}sssb}", "type", "Split", "pattern", kind, pattern, "behavior",
                     behavior, "invert", false);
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

static json_t *bpe_with_unknown(const yk_tokenizer_files *files, bool byte_fallback)
{
    return json_pack("{sssO?sO?sbsbss}", "type", "BPE", "vocab", of_model(files, "vocab"), "merges",
                     of_model(files, "merges"), "byte_fallback", byte_fallback, "fuse_unk", true,
                     "unk_token", yk_token_in_role(files, "unk_token", "<unk>"));
}

int yk_rebuild_gpt2(yk_tokenizer_files *files)
{
    bool add_prefix_space = false;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    return put_stages(files, json_null(), byte_level(add_prefix_space, true), bpe(files, false),
                      byte_level(true, true));
}

int yk_rebuild_gpt_neox(yk_tokenizer_files *files)
{
    YK_TRY(yk_rebuild_gpt2(files));
    /* The class drops the file's template, and has only one that a caller asks for. */
    if (!files->is_derived)
        YK_TRY(yk_json_put(files->spec, "post_processor", json_null()));
    return yk_json_put(files->spec, "normalizer", plain("NFC"));
}

static int rebuild_qwen(yk_tokenizer_files *files, const char *pattern)
{
    bool add_prefix_space = false;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    json_t *words = split("Regex", pattern, "Isolated");
    return put_stages(files, plain("NFC"), in_turn(words, byte_level(add_prefix_space, false)),
                      bpe(files, false), byte_level(true, true));
}

int yk_rebuild_qwen2(yk_tokenizer_files *files)
{
    return rebuild_qwen(files, QWEN_WORDS("\\p{L}", "\\p{L}"));
}

int yk_rebuild_qwen3_5(yk_tokenizer_files *files)
{
    return rebuild_qwen(files, QWEN_WORDS("[\\p{L}\\p{M}]", "\\p{L}\\p{M}"));
}

int yk_rebuild_gemma(yk_tokenizer_files *files)
{
    return put_stages(files, replace("String", " ", YK_VISIBLE_SPACE),
                      split("String", " ", "MergedWithPrevious"), bpe_with_unknown(files, true),
                      json_pack("{sss[ooo]}", "type", "Sequence", "decoders",
                                replace("String", YK_VISIBLE_SPACE, " "), plain("ByteFallback"),
                                plain("Fuse")));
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

int yk_rebuild_code_llama(yk_tokenizer_files *files)
{
    static const char *const infilling[][2] = {{"prefix_token", YK_VISIBLE_SPACE "<PRE>"},
                                               {"middle_token", YK_VISIBLE_SPACE "<MID>"},
                                               {"suffix_token", YK_VISIBLE_SPACE "<SUF>"},
                                               {"eot_token", YK_VISIBLE_SPACE "<EOT>"},
                                               {"fill_token", "<FILL_ME>"}};
    for (size_t i = 0; i < YK_COUNT(infilling); i++)
        if (!json_object_get(files->config, infilling[i][0]))
            YK_TRY(yk_add_extra_token(files, infilling[i][1]));
    bool add_prefix_space = true;
    YK_TRY(read_setting(files, "add_prefix_space", &add_prefix_space));
    return rebuild_byte_fallback(files, add_prefix_space ? "first" : "never", true);
}

int yk_rebuild_bert(yk_tokenizer_files *files)
{
    bool lowercase = true, ideographs = true;
    YK_TRY(read_setting(files, "do_lower_case", &lowercase));
    YK_TRY(read_setting(files, "tokenize_chinese_chars", &ideographs));
    return put_stages(
        files,
        json_pack("{sssbsbsO?sb}", "type", "BertNormalizer", "clean_text", true,
                  "handle_chinese_chars", ideographs, "strip_accents",
                  json_object_get(files->config, "strip_accents"), "lowercase", lowercase),
        plain("BertPreTokenizer"),
        json_pack("{sssssssisO?}", "type", "WordPiece", "unk_token",
                  yk_token_in_role(files, "unk_token", "[UNK]"), "continuing_subword_prefix", "##",
                  "max_input_chars_per_word", 100, "vocab", of_model(files, "vocab")),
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

static json_t *unigram(const yk_tokenizer_files *files, int unknown)
{
    return json_pack("{sssisO?sb}", "type", "Unigram", "unk_id", unknown, "vocab",
                     of_model(files, "vocab"), "byte_fallback", false);
}

static int rebuild_unigram(yk_tokenizer_files *files, int unknown, const char *scheme)
{
    return put_stages(files, precompiled_in(json_object_get(files->spec, "normalizer")),
                      in_turn(plain("WhitespaceSplit"), metaspace(scheme, true)),
                      unigram(files, unknown), metaspace(scheme, true));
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
    bool add_prefix_space;
    YK_TRY(read_prefix_space(files, &add_prefix_space));
    if (!files->has_tokenizer_json)
        YK_TRY(renumber_for_xlm_roberta(of_model(files, "vocab")));
    return rebuild_unigram(files, 3, add_prefix_space ? "always" : "never");
}

/* The first entry of a scored vocabulary with this token, or -1. */
static int find_scored(const json_t *vocabulary, const char *token)
{
    for (size_t i = 0; i < json_array_size(vocabulary); i++)
        if (yk_text_equal(yk_text_of_json(json_array_get(json_array_get(vocabulary, i), 0)),
                          yk_text_of(token)))
            return (int)i;
    return -1;
}

/* Five tokens of CamemBERT's take the place of SentencePiece's first. */
static int renumber_for_camembert(const yk_tokenizer_files *files, json_t *vocabulary)
{
    const char *const first[] = {"<s>NOTUSED", yk_token_in_role(files, "pad_token", "<pad>"),
                                 "</s>NOTUSED", yk_token_in_role(files, "unk_token", "<unk>")};
    bool failed = json_array_set_new(vocabulary, 0, json_pack("[sf]", "<unk>NOTUSED", -100.0));
    for (size_t i = 0; i < YK_COUNT(first); i++)
        failed |= json_array_insert_new(vocabulary, i, unscored(first[i]));
    return failed ? yk_fail(YOKE_ENOMEM, "out of memory")
                  : yk_json_push(vocabulary,
                                 unscored(yk_token_in_role(files, "mask_token", "<mask>")));
}

int yk_rebuild_camembert(yk_tokenizer_files *files)
{
    bool add_prefix_space;
    json_t *vocabulary = of_model(files, "vocab");
    YK_TRY(read_prefix_space(files, &add_prefix_space));
    if (!files->has_tokenizer_json)
        YK_TRY(renumber_for_camembert(files, vocabulary));
    const int unknown = find_scored(vocabulary, yk_token_in_role(files, "unk_token", "<unk>"));
    return rebuild_unigram(files, YK_MAX(unknown, 0), add_prefix_space ? "always" : "never");
}

/* The id of the unknown token, if that has no score; or else the one that the files give. */
static int unknown_for_deberta(const yk_tokenizer_files *files)
{
    const json_t *vocabulary = of_model(files, "vocab");
    const int found = find_scored(vocabulary, yk_token_in_role(files, "unk_token", "[UNK]"));
    if (found >= 0 && json_number_value(json_array_get(json_array_get(vocabulary, found), 1)) == 0)
        return found;
    const int given = yk_token_id(files->has_tokenizer_json && !files->is_derived
                                      ? json_object_get(files->config, "unk_id")
                                      : of_model(files, "unk_id"));
    return given >= 0 ? given : 1;
}

int yk_rebuild_deberta_v2(yk_tokenizer_files *files)
{
    bool lowercase = false, splits_punctuation = false, add_prefix_space;
    YK_TRY(read_setting(files, "do_lower_case", &lowercase));
    YK_TRY(read_setting(files, "split_by_punct", &splits_punctuation));
    YK_TRY(read_prefix_space(files, &add_prefix_space));
    const char *scheme = add_prefix_space ? "always" : "first";
    const int unknown = unknown_for_deberta(files);
    YK_TRY(yk_json_put(files->config, "unk_id", json_integer(unknown)));

    json_t *normalizer =
        json_pack("{sss[ooo{sssbsb}]}", "type", "Sequence", "normalizers", plain("Lowercase"),
                  replace("Regex", "\\s{2,}|[\\n\\r\\t]", " "), plain("NFC"), "type", "Strip",
                  "strip_left", false, "strip_right", true);
    if (!lowercase)
        json_array_remove(json_object_get(normalizer, "normalizers"), 0);
    json_t *words = metaspace(scheme, true);
    if (splits_punctuation)
        words = in_turn(json_pack("{ssss}", "type", "Punctuation", "behavior", "Isolated"), words);
    return put_stages(files, normalizer, words, unigram(files, unknown), metaspace(scheme, true));
}

/* NLLB puts four tokens in its own order before SentencePiece's others. */
static int renumber_for_nllb(yk_tokenizer_files *files)
{
    static const char *const first[][2] = {{"bos_token", "<s>"},
                                           {"pad_token", "<pad>"},
                                           {"eos_token", "</s>"},
                                           {"unk_token", "<unk>"}};
    json_auto_t *ids = json_object();
    for (size_t i = 0; i < YK_COUNT(first); i++)
        YK_TRY(yk_json_put(ids, yk_token_in_role(files, first[i][0], first[i][1]),
                           json_integer((json_int_t)i)));
    const char *token;
    json_t *id, *by_piece = of_model(files, "vocab");
    json_object_foreach (by_piece, token, id) /* in the order of their ids */
        if (!json_object_get(ids, token))
            YK_TRY(yk_json_put(ids, token, json_integer((json_int_t)json_object_size(ids))));
    return yk_json_put(json_object_get(files->spec, "model"), "vocab", json_incref(ids));
}

int yk_rebuild_nllb(yk_tokenizer_files *files)
{
    if (!files->has_tokenizer_json)
        YK_TRY(renumber_for_nllb(files));
    json_t *normalizer = precompiled_in(json_object_get(files->spec, "normalizer"));
    if (!json_is_null(normalizer))
        normalizer = json_pack("{sss[oo]}", "type", "Sequence", "normalizers", normalizer,
                               replace("Regex", " {2,}", " "));
    return put_stages(files, normalizer, metaspace("always", true), bpe_with_unknown(files, false),
                      metaspace("always", true));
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
        YK_TRY(yk_add_extra_token(files, token));
        snprintf(token, sizeof token, "<extra_id_%d>", count - 1 - i);
        if (!files->has_tokenizer_json)
            YK_TRY(yk_json_push(of_model(files, "vocab"), unscored(token)));
    }
    return rebuild_unigram(files, 2, "always");
}
