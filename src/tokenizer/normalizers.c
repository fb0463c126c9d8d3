/* The normalizers that are a line or two each, and BERT's, which is a chain of such. */
#include "tokenizer/characters.h"
#include "tokenizer/pattern.h"
#include "tokenizer/stage.h"

enum { DOTTED_CAPITAL_I = 0x130, REPLACEMENT_CHARACTER = 0xFFFD };

typedef struct {
    bool cleans, spaces_ideographs, drops_accents, lowers;
} character_rules;

static int rewrite_character(const character_rules *rules, yk_piece from, size_t at, size_t end,
                             int32_t code, yk_rewrite *out)
{
    if ((rules->cleans && (code == REPLACEMENT_CHARACTER || yk_is_control(code))) ||
        (rules->drops_accents && yk_is_accent(code)))
        return YOKE_OK;
    if (rules->cleans && yk_is_space(code))
        return yk_rewrite_put_code(out, from, at, end, ' ');
    if (rules->spaces_ideographs && yk_is_ideograph(code)) {
        YK_TRY(yk_rewrite_put_code(out, from, at, end, ' '));
        YK_TRY(yk_rewrite_keep(out, from, at, end));
        return yk_rewrite_put_code(out, from, at, end, ' ');
    }
    if (rules->lowers && code == DOTTED_CAPITAL_I)
        return yk_rewrite_put(out, from, at, end, yk_text_of("i\xCC\x87"));
    return yk_rewrite_put_code(out, from, at, end, rules->lowers ? yk_lower_case(code) : code);
}

static bool stays(char byte, const character_rules *rules)
{
    return byte >= ' ' && byte <= '~' && !(rules->lowers && byte >= 'A' && byte <= 'Z');
}

static int rewrite_characters(const void *state, yk_piece from, yk_rewrite *out)
{
    for (size_t at = 0, end = 0; at < from.text.size; at = end) {
        while (end < from.text.size && stays(from.text.data[end], state))
            end++;
        if (end > at) {
            YK_TRY(yk_rewrite_keep(out, from, at, end));
            continue;
        }
        int32_t code = yk_text_next(from.text, &end);
        YK_TRY(rewrite_character(state, from, at, end, code, out));
    }
    return YOKE_OK;
}

static const yk_stage_kind by_character = {.state_size = sizeof(character_rules),
                                           .normalize = rewrite_characters};

static int add_rules(yoke_tokenizer *tokenizer, character_rules rules)
{
    void *state;
    YK_TRY(yk_stages_add(tokenizer, YK_NORMALIZER, &by_character, &state));
    *(character_rules *)state = rules;
    return YOKE_OK;
}

static int load_lowercase(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)spec, (void)tokenizer;
    *(character_rules *)state = (character_rules){.lowers = true};
    return YOKE_OK;
}

const yk_stage_kind yk_lowercase = {"Lowercase", sizeof(character_rules), load_lowercase,
                                    .normalize = rewrite_characters};

/* Accents come off after NFD, so that takes two more stages. */
static int load_bert(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    character_rules *self = state;
    bool lowers = self->cleans = self->spaces_ideographs = true;
    YK_TRY(yk_read_flag(spec, "clean_text", &self->cleans));
    YK_TRY(yk_read_flag(spec, "handle_chinese_chars", &self->spaces_ideographs));
    YK_TRY(yk_read_flag(spec, "lowercase", &lowers));
    bool drops_accents = lowers;
    YK_TRY(yk_read_flag(spec, "strip_accents", &drops_accents));
    if (!drops_accents) {
        self->lowers = lowers;
        return YOKE_OK;
    }
    void *form;
    YK_TRY(yk_stages_add(tokenizer, YK_NORMALIZER, &yk_nfd, &form));
    yk_choose_normal_form(form, "NFD");
    return add_rules(tokenizer, (character_rules){.drops_accents = true, .lowers = lowers});
}

const yk_stage_kind yk_bert_normalizer = {"BertNormalizer", sizeof(character_rules), load_bert,
                                          .normalize = rewrite_characters};

static int load_prepend(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    *(yk_text *)state = yk_read_text(spec, "prepend", "");
    return YOKE_OK;
}

static int prepend(const void *state, yk_piece from, yk_rewrite *out)
{
    if (from.text.size)
        YK_TRY(yk_rewrite_put(out, from, 0, 1, *(const yk_text *)state));
    return yk_rewrite_keep(out, from, 0, from.text.size);
}

const yk_stage_kind yk_prepend = {"Prepend", sizeof(yk_text), load_prepend, .normalize = prepend};

typedef struct {
    bool left, right;
} sides;

static int load_strip(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    YK_TRY(yk_read_flag(spec, "strip_left", &((sides *)state)->left));
    return yk_read_flag(spec, "strip_right", &((sides *)state)->right);
}

static int strip(const void *state, yk_piece from, yk_rewrite *out)
{
    const sides *self = state;
    size_t start = self->left ? yk_text_skip_space(from.text, 0) : 0, end = from.text.size;
    return yk_rewrite_keep(out, from, start,
                           self->right ? yk_text_skip_space_back(from.text, end, start) : end);
}

const yk_stage_kind yk_strip = {"Strip", sizeof(sides), load_strip, .normalize = strip};
