/* The stages that the classes with a BPE model build. */
#include "tokenizer/classes.h"
#include "tokenizer/spec.h"
#include "tokenizer/special_tokens.h"

/* `word` matches one character of a word, and `letters` names the same ones within a class. */
#define QWEN_WORDS(word, letters)                                                         \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" word "+|\\p{N}| ?[^\\s" letters \
    "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define NO_LETTER "[^\\r\\n\\p{L}\\p{N}]"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define MISTRAL_WORDS                                                            \
    NO_LETTER "?" UPPER "*" LOWER "+|" NO_LETTER "?" UPPER "+" LOWER "*|\\p{N}|" \
              " ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static json_t *byte_level(bool add_prefix_space, bool use_regex)
{
    return json_pack("{sssbsbsb}", "type", "ByteLevel", "add_prefix_space", add_prefix_space,
                     "trim_offsets", true, "use_regex", use_regex);
}

static json_t *bpe(const yk_tokenizer_files *files, bool byte_fallback)
{
    return json_pack("{sssO?sO?sbsb}", "type", "BPE", "vocab", yk_of_model(files, "vocab"),
                     "merges", yk_of_model(files, "merges"), "byte_fallback", byte_fallback,
                     "fuse_unk", byte_fallback);
}

static json_t *bpe_with_unknown(const yk_tokenizer_files *files, bool byte_fallback)
{
    return json_pack("{sssO?sO?sbsbss}", "type", "BPE", "vocab", yk_of_model(files, "vocab"),
                     "merges", yk_of_model(files, "merges"), "byte_fallback", byte_fallback,
                     "fuse_unk", true, "unk_token", yk_token_in_role(files, "unk_token", "<unk>"));
}

int yk_rebuild_gpt2(yk_tokenizer_files *files)
{
    bool add_prefix_space = false;
    YK_TRY(yk_read_setting(files, "add_prefix_space", &add_prefix_space));
    return yk_put_stages(files, json_null(), byte_level(add_prefix_space, true), bpe(files, false),
                         byte_level(true, true));
}

int yk_rebuild_gpt_neox(yk_tokenizer_files *files)
{
    YK_TRY(yk_rebuild_gpt2(files));
    /* The class drops the file's template, and has only one that a caller asks for. */
    if (!files->is_derived)
        YK_TRY(yk_json_put(files->spec, "post_processor", json_null()));
    return yk_json_put(files->spec, "normalizer", yk_plain_stage("NFC"));
}

static int rebuild_qwen(yk_tokenizer_files *files, const char *pattern)
{
    bool add_prefix_space = false;
    YK_TRY(yk_read_setting(files, "add_prefix_space", &add_prefix_space));
    json_t *words = yk_split_stage("Regex", pattern, "Isolated");
    return yk_put_stages(files, yk_plain_stage("NFC"),
                         yk_split_in_turn(words, byte_level(add_prefix_space, false)),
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

/* `transformers` leaves alone a model that version 5 saved, or an older one of another maker. */
static bool may_have_wrong_words(const yk_tokenizer_files *files)
{
    enum { MISTRALS_LEAST_TOKENS = 100000 };
    static const char *const types[] = {"mistral", "mistral3", "voxtral", "ministral", "pixtral"};
    const char *version = yk_read_text(files->model_config, "transformers_version", "").data;
    const char *type = yk_read_text(files->model_config, "model_type", "").data;
    const bool is_before_5 =
        strtol(version, NULL, 10) < 5 ||
        (!strncmp(version, "5.0.0", strlen("5.0.0")) && strpbrk(version, "dr"));
    bool is_suspect = !*version;
    for (size_t i = 0; i < YK_COUNT(types); i++)
        is_suspect |= is_before_5 && !strcmp(type, types[i]);
    return is_suspect && json_object_size(files->model_config) &&
           json_object_size(yk_of_model(files, "vocab")) > MISTRALS_LEAST_TOKENS;
}

int yk_fix_mistral_words(yk_tokenizer_files *files)
{
    bool is_wanted = false;
    YK_TRY(yk_read_setting(files, "fix_mistral_regex", &is_wanted));
    if (!is_wanted || !may_have_wrong_words(files))
        return YOKE_OK;
    json_auto_t *sequence = json_deep_copy(json_object_get(files->spec, "pre_tokenizer"));
    json_t *stages = json_object_get(sequence, "pretokenizers");
    if (!json_array_size(stages))
        return yk_fail(YOKE_EUNSUPPORTED, "\"fix_mistral_regex\" is only for a pre-tokenizer that "
                                          "is a Sequence, as Mistral's is; remove it");
    if (json_array_set_new(stages, 0, yk_split_stage("Regex", MISTRAL_WORDS, "Isolated")))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    return yk_json_put(files->spec, "pre_tokenizer", json_incref(sequence));
}

int yk_rebuild_gemma(yk_tokenizer_files *files)
{
    return yk_put_stages(files, yk_replace_stage("String", " ", YK_VISIBLE_SPACE),
                         yk_split_stage("String", " ", "MergedWithPrevious"),
                         bpe_with_unknown(files, true),
                         json_pack("{sss[ooo]}", "type", "Sequence", "decoders",
                                   yk_replace_stage("String", YK_VISIBLE_SPACE, " "),
                                   yk_plain_stage("ByteFallback"), yk_plain_stage("Fuse")));
}

static int rebuild_byte_fallback(yk_tokenizer_files *files, const char *scheme, bool strips)
{
    json_t *decoder = json_pack(
        "{sss[{sss{ss}ss}{ss}{ss}{sssssisi}]}", "type", "Sequence", "decoders", "type", "Replace",
        "pattern", "String", YK_VISIBLE_SPACE, "content", " ", "type", "ByteFallback", "type",
        "Fuse", "type", "Strip", "content", " ", "start", strips, "stop", 0);
    return yk_put_stages(files, json_null(), yk_metaspace_stage(scheme, false), bpe(files, true),
                         decoder);
}

int yk_rebuild_llama(yk_tokenizer_files *files)
{
    bool add_prefix_space = true, legacy = false;
    YK_TRY(yk_read_setting(files, "add_prefix_space", &add_prefix_space));
    YK_TRY(yk_read_setting(files, "legacy", &legacy));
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
    YK_TRY(yk_read_setting(files, "add_prefix_space", &add_prefix_space));
    return rebuild_byte_fallback(files, add_prefix_space ? "first" : "never", true);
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
    json_t *id, *by_piece = yk_of_model(files, "vocab");
    json_object_foreach (by_piece, token, id) /* in the order of their ids */
        if (!json_object_get(ids, token))
            YK_TRY(yk_json_put(ids, token, json_integer((json_int_t)json_object_size(ids))));
    return yk_json_put(json_object_get(files->spec, "model"), "vocab", json_incref(ids));
}

int yk_rebuild_nllb(yk_tokenizer_files *files)
{
    if (!files->has_tokenizer_json)
        YK_TRY(renumber_for_nllb(files));
    json_t *normalizer = yk_precompiled_in(json_object_get(files->spec, "normalizer"));
    if (!json_is_null(normalizer))
        normalizer = json_pack("{sss[oo]}", "type", "Sequence", "normalizers", normalizer,
                               yk_replace_stage("Regex", " {2,}", " "));
    return yk_put_stages(files, normalizer, yk_metaspace_stage("always", true),
                         bpe_with_unknown(files, false), yk_metaspace_stage("always", true));
}
