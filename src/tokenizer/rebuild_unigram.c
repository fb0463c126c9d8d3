/* The stages that the classes with a unigram model build. */
#include "tokenizer/classes.h"
#include "tokenizer/spec.h"
#include "tokenizer/special_tokens.h"

/* For the classes that take a null for false, though their default is true. */
static int read_prefix_space(const yk_tokenizer_files *files, bool *value)
{
    *value = !json_is_null(json_object_get(files->config, "add_prefix_space"));
    return yk_read_setting(files, "add_prefix_space", value);
}

static json_t *unigram(const yk_tokenizer_files *files, int unknown)
{
    return json_pack("{sssisO?sb}", "type", "Unigram", "unk_id", unknown, "vocab",
                     yk_of_model(files, "vocab"), "byte_fallback", false);
}

static int rebuild_unigram(yk_tokenizer_files *files, int unknown, const char *scheme)
{
    return yk_put_stages(
        files, yk_precompiled_in(json_object_get(files->spec, "normalizer")),
        yk_split_in_turn(yk_plain_stage("WhitespaceSplit"), yk_metaspace_stage(scheme, true)),
        unigram(files, unknown), yk_metaspace_stage(scheme, true));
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
        YK_TRY(renumber_for_xlm_roberta(yk_of_model(files, "vocab")));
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
    json_t *vocabulary = yk_of_model(files, "vocab");
    YK_TRY(read_prefix_space(files, &add_prefix_space));
    if (!files->has_tokenizer_json)
        YK_TRY(renumber_for_camembert(files, vocabulary));
    const int unknown = find_scored(vocabulary, yk_token_in_role(files, "unk_token", "<unk>"));
    return rebuild_unigram(files, YK_MAX(unknown, 0), add_prefix_space ? "always" : "never");
}

/* The id of the unknown token, if that has no score; or else the one that the files give. */
static int unknown_for_deberta(const yk_tokenizer_files *files)
{
    const json_t *vocabulary = yk_of_model(files, "vocab");
    const int found = find_scored(vocabulary, yk_token_in_role(files, "unk_token", "[UNK]"));
    if (found >= 0 && json_number_value(json_array_get(json_array_get(vocabulary, found), 1)) == 0)
        return found;
    const int given = yk_token_id(files->has_tokenizer_json && !files->is_derived
                                      ? json_object_get(files->config, "unk_id")
                                      : yk_of_model(files, "unk_id"));
    return given >= 0 ? given : 1;
}

int yk_rebuild_deberta_v2(yk_tokenizer_files *files)
{
    bool lowercase = false, splits_punctuation = false, add_prefix_space;
    YK_TRY(yk_read_setting(files, "do_lower_case", &lowercase));
    YK_TRY(yk_read_setting(files, "split_by_punct", &splits_punctuation));
    YK_TRY(read_prefix_space(files, &add_prefix_space));
    const char *scheme = add_prefix_space ? "always" : "first";
    const int unknown = unknown_for_deberta(files);
    YK_TRY(yk_json_put(files->config, "unk_id", json_integer(unknown)));

    json_t *normalizer = json_pack(
        "{sss[ooo{sssbsb}]}", "type", "Sequence", "normalizers", yk_plain_stage("Lowercase"),
        yk_replace_stage("Regex", "\\s{2,}|[\\n\\r\\t]", " "), yk_plain_stage("NFC"), "type",
        "Strip", "strip_left", false, "strip_right", true);
    if (!lowercase)
        json_array_remove(json_object_get(normalizer, "normalizers"), 0);
    json_t *words = yk_metaspace_stage(scheme, true);
    if (splits_punctuation)
        words = yk_split_in_turn(json_pack("{ssss}", "type", "Punctuation", "behavior", "Isolated"),
                                 words);
    return yk_put_stages(files, normalizer, words, unigram(files, unknown),
                         yk_metaspace_stage(scheme, true));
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
            YK_TRY(yk_json_push(yk_of_model(files, "vocab"), unscored(token)));
    }
    return rebuild_unigram(files, 2, "always");
}
