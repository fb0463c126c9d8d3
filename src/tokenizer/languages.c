#include "tokenizer/languages.h"

#include "base/printable.h"
#include "tokenizer/pipeline.h"

/* M2M100's files do not list its languages. Their order gives their ids. */
static const struct {
    const char *name, *codes;
} m2m100_sets[] = {
    {"m2m100",
     "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd "
     "gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg "
     "mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv "
     "sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"},
    {"wmt21", "en ha is ja cs ru zh de"},
};

typedef struct {
    const char *rest;
    char code[4], token[8];
} m2m100_walk;

static int start_m2m100_walk(const json_t *config, m2m100_walk *walk)
{
    const yk_text name = yk_read_text(config, "language_codes", "m2m100");
    for (size_t i = 0; i < YK_COUNT(m2m100_sets); i++) {
        *walk = (m2m100_walk){.rest = m2m100_sets[i].codes};
        if (!strcmp(name.data, m2m100_sets[i].name))
            return YOKE_OK;
    }
    return yk_fail(YOKE_EINVALID, "\"language_codes\" must be m2m100 or wmt21");
}

static bool next_m2m100_language(m2m100_walk *walk)
{
    int used = 0;
    if (sscanf(walk->rest, "%3s%n", walk->code, &used) != 1)
        return false;
    walk->rest += used;
    snprintf(walk->token, sizeof walk->token, "__%s__", walk->code);
    return true;
}

int yk_append_m2m100_languages(const json_t *config, json_t *ids)
{
    m2m100_walk walk;
    int status = start_m2m100_walk(config, &walk);
    if (status)
        yk_error_prefix("tokenizer_config.json");
    for (json_int_t id = (json_int_t)json_object_size(ids); !status && next_m2m100_language(&walk);)
        status = yk_json_put(ids, walk.token, json_integer(id++));
    return status;
}

static int list_m2m100_languages(yoke_tokenizer *tokenizer)
{
    m2m100_walk walk;
    YK_TRY(start_m2m100_walk(tokenizer->files.config, &walk));
    while (next_m2m100_language(&walk)) {
        const int32_t id = yk_vocabulary_find(&tokenizer->vocabulary, yk_text_of(walk.token));
        if (id >= 0)
            YK_TRY(yk_json_put(tokenizer->languages, walk.code, json_integer(id)));
    }
    return YOKE_OK;
}

static int list_marian_languages(yoke_tokenizer *tokenizer)
{
    for (int32_t id = 0; id < tokenizer->vocabulary.id_limit; id++) {
        const yk_text token = yk_vocabulary_text(&tokenizer->vocabulary, id);
        if (token.size >= 4 && !memcmp(token.data, ">>", 2) &&
            !memcmp(token.data + token.size - 2, "<<", 2))
            YK_TRY(yk_json_put(tokenizer->languages, token.data, json_integer(id)));
    }
    return YOKE_OK;
}

static bool has_role(json_t *roles, const json_t *id)
{
    const char *role;
    json_t *other;
    json_object_foreach (roles, role, other)
        if (json_equal(id, other))
            return true;
    return false;
}

/* Any added token without a role will do, since that is how users add a language. */
static int list_nllb_languages(yoke_tokenizer *tokenizer)
{
    const json_t *added = json_object_get(tokenizer->files.spec, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        json_t *id = json_object_get(token, "id");
        if (!has_role(tokenizer->roles, id))
            YK_TRY(yk_json_put(tokenizer->languages, yk_read_text(token, "content", "").data,
                               json_incref(id)));
    }
    return YOKE_OK;
}

/* Names some of the codes there are: first those that start as `code` does. */
static int refuse_language(json_t *languages, const char *code)
{
    enum { MOST_NAMED = 4 };
    char examples[160] = "";
    int named = 0;
    for (int wants_similar = 1; wants_similar >= 0; wants_similar--) {
        const char *known;
        json_t *id;
        json_object_foreach (languages, known, id) {
            const bool is_similar = !strncmp(known, code, 2);
            const size_t used = strlen(examples);
            if (is_similar == wants_similar && named++ < MOST_NAMED)
                snprintf(examples + used, sizeof examples - used, "%s%.30s", used ? ", " : "",
                         yk_printable(known).text);
        }
    }
    if (!named)
        return yk_fail(YOKE_EINVALID,
                       "the tokenizer has no token for \"%s\" or any other language; leave the "
                       "language out, or add its token",
                       yk_printable(code).text);
    return yk_fail(YOKE_EINVALID,
                   "the tokenizer has no language \"%s\"; use one of its %d, such as %s",
                   yk_printable(code).text, named, examples);
}

int yoke_tokenizer_language_id(const yoke_tokenizer *tokenizer, const char *code, int32_t *id)
{
    *id = code ? yk_token_id(json_object_get(tokenizer->languages, code))
               : tokenizer->target_language;
    if (*id < 0 && code && tokenizer->class->languages == YK_MARIAN_LANGUAGES) {
        YK_AUTO_FREE char *token = yk_format(">>%s<<", code);
        if (!token)
            return YOKE_ENOMEM;
        *id = yk_token_id(json_object_get(tokenizer->languages, token));
    }
    return *id >= 0 || !code ? YOKE_OK : refuse_language(tokenizer->languages, code);
}

bool yoke_tokenizer_has_languages(const yoke_tokenizer *tokenizer)
{
    return tokenizer->source_language >= 0;
}

static int read_language(yoke_tokenizer *tokenizer, const char *key, int32_t *id)
{
    const json_t *code = yk_json_field(tokenizer->files.config, key);
    if (code && !json_is_string(code))
        return yk_fail(YOKE_EINVALID, "\"%s\" must be a language's code", key);
    int status =
        code ? yoke_tokenizer_language_id(tokenizer, json_string_value(code), id) : YOKE_OK;
    if (status)
        yk_error_prefix("%s", key);
    return status;
}

int yk_languages_load(yoke_tokenizer *tokenizer)
{
    const yk_language_style style = tokenizer->class->languages;
    tokenizer->source_language = tokenizer->target_language = -1;
    if (style == YK_NO_LANGUAGES)
        return YOKE_OK;
    if (!(tokenizer->languages = json_object()))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (style == YK_MARIAN_LANGUAGES)
        return list_marian_languages(tokenizer);

    const bool is_nllb = style == YK_NLLB_LANGUAGES;
    YK_TRY(is_nllb ? list_nllb_languages(tokenizer) : list_m2m100_languages(tokenizer));
    json_t *config = tokenizer->files.config;
    if (!yk_json_field(config, "src_lang"))
        YK_TRY(yk_json_put(config, "src_lang", json_string(is_nllb ? "eng_Latn" : "en")));
    YK_TRY(read_language(tokenizer, "src_lang", &tokenizer->source_language));
    YK_TRY(read_language(tokenizer, "tgt_lang", &tokenizer->target_language));
    return yk_json_put(tokenizer->roles, "src_lang", json_integer(tokenizer->source_language));
}

int yk_switch_to_target_language(const yoke_tokenizer *tokenizer, int32_t *id)
{
    if (*id != tokenizer->source_language)
        return YOKE_OK;
    /* NLLB falls back on the source's language. */
    if (tokenizer->target_language >= 0)
        *id = tokenizer->target_language;
    else if (tokenizer->class->languages == YK_M2M100_LANGUAGES)
        return yk_fail(YOKE_EINVALID, "M2M100 needs the language of its targets; set the "
                                      "tokenizer's tgt_lang, or give --target_lang");
    return YOKE_OK;
}

int yoke_tokenizer_derive_languages(yoke_tokenizer **out, const yoke_tokenizer *base,
                                    const char *source, const char *target)
{
    *out = NULL;
    if (!yoke_tokenizer_has_languages(base))
        return YOKE_OK;
    int32_t id;
    YK_TRY(yoke_tokenizer_language_id(base, source, &id));
    YK_TRY(yoke_tokenizer_language_id(base, target, &id));
    json_auto_t *changes =
        json_pack("{s{ss*ss*}}", "config", "src_lang", source, "tgt_lang", target);
    YK_AUTO_FREE char *text = NULL;
    YK_TRY(yk_json_print(changes, &text));
    return yoke_tokenizer_derive(out, base, text);
}
