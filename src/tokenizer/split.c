/* The pre-tokenizers that only cut: each finds delimiters, and has a rule for where they go. */
#include "tokenizer/characters.h"
#include "tokenizer/pattern.h"
#include "tokenizer/pipeline.h"

typedef enum { REMOVED, ISOLATED, WITH_PREVIOUS, WITH_NEXT, CONTIGUOUS } behavior;

typedef struct {
    bool (*is_delimiter)(int32_t code); /* or NULL, to go by the pattern */
    yk_pattern pattern;
    behavior rule;
    bool inverted;
} splitter;

static int find_next(const splitter *self, yk_encoder *encoder, yk_text text, yk_match *match)
{
    if (!self->is_delimiter)
        return yk_pattern_next(&self->pattern, encoder->match, text, match);
    for (match->start = match->end; match->start < text.size; match->start = match->end)
        if (self->is_delimiter(yk_text_next(text, &match->end)))
            break;
    match->is_found = match->start < text.size;
    return YOKE_OK;
}

/* The run of text that has not been passed on yet. */
typedef struct {
    yk_encoder *encoder;
    size_t place;
    yk_piece piece;
    size_t start;
    bool after_delimiter;
} cutter;

static int take(cutter *c, behavior rule, size_t start, size_t end, bool is_delimiter)
{
    bool joins = (rule == WITH_PREVIOUS && is_delimiter && !c->after_delimiter) ||
                 (rule == WITH_NEXT && !is_delimiter && c->after_delimiter) ||
                 (rule == CONTIGUOUS && is_delimiter == c->after_delimiter);
    c->after_delimiter = is_delimiter;
    if (joins)
        return YOKE_OK;
    YK_TRY(yk_encoder_emit(c->encoder, c->place + 1, yk_piece_slice(c->piece, c->start, start)));
    c->start = rule == REMOVED && is_delimiter ? end : start;
    return YOKE_OK;
}

static int split(const void *state, yk_encoder *encoder, size_t place, yk_piece piece)
{
    const splitter *self = state;
    cutter c = {.encoder = encoder, .place = place, .piece = piece};
    yk_match match = {0};
    for (size_t at = 0; at < piece.text.size; at = match.end) {
        YK_TRY(find_next(self, encoder, piece.text, &match));
        if (at < match.start)
            YK_TRY(take(&c, self->rule, at, match.start, self->inverted));
        if (match.is_found)
            YK_TRY(take(&c, self->rule, match.start, match.end, !self->inverted));
    }
    return yk_encoder_emit(encoder, place + 1, yk_piece_slice(piece, c.start, piece.text.size));
}

static int read_behavior(const json_t *spec, behavior *rule)
{
    static const char *const names[] = {"Removed", "Isolated", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    yk_text name = yk_read_text(spec, "behavior", "Isolated");
    for (*rule = 0; *rule < YK_COUNT(names); ++*rule)
        if (!strcmp(name.data, names[*rule]))
            return YOKE_OK;
    return yk_fail(YOKE_EINVALID, "\"%.*s\" is not a behavior", YK_QUOTE(name));
}

static int load_bert(splitter *self, yoke_tokenizer *tokenizer)
{
    void *second;
    self->is_delimiter = yk_is_space;
    YK_TRY(yk_stages_add(tokenizer, YK_PRE_TOKENIZER, &yk_punctuation, &second));
    *(splitter *)second = (splitter){.is_delimiter = yk_is_punctuation, .rule = ISOLATED};
    return YOKE_OK;
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    splitter *self = state;
    const char *type = yk_read_text(spec, "type", "").data;
    if (!strcmp(type, yk_bert_pre_tokenizer.type))
        return load_bert(self, tokenizer);
    if (!strcmp(type, yk_whitespace_split.type)) {
        self->is_delimiter = yk_is_space;
        return YOKE_OK;
    }
    if (!strcmp(type, yk_whitespace.type)) {
        self->inverted = true;
        /* `tokenizers` runs this one with Rust's \w, which is Unicode's. */
        return yk_regex_compile(&self->pattern.regex,
                                "[" YK_REGEX_WORD "]+|[^" YK_REGEX_WORD YK_REGEX_SPACE "]+",
                                YK_REGEX_SEARCHES);
    }
    if (!strcmp(type, yk_digits.type)) {
        bool individual = false;
        YK_TRY(yk_read_flag(spec, "individual_digits", &individual));
        self->rule = individual ? ISOLATED : CONTIGUOUS;
        return yk_pattern_compile(&self->pattern, yk_text_of("\\p{N}"));
    }
    YK_TRY(read_behavior(spec, &self->rule));
    if (!strcmp(type, yk_punctuation.type)) {
        self->is_delimiter = yk_is_punctuation;
        return YOKE_OK;
    }
    YK_TRY(yk_read_flag(spec, "invert", &self->inverted));
    return yk_pattern_load(&self->pattern, json_object_get(spec, "pattern"));
}

static void release(void *state)
{
    pcre2_code_free(((splitter *)state)->pattern.regex.code);
}

#define SPLITTER(type) {type, sizeof(splitter), load, release, .split = split}

const yk_stage_kind yk_split = SPLITTER("Split");
const yk_stage_kind yk_digits = SPLITTER("Digits");
const yk_stage_kind yk_punctuation = SPLITTER("Punctuation");
const yk_stage_kind yk_whitespace = SPLITTER("Whitespace");
const yk_stage_kind yk_whitespace_split = SPLITTER("WhitespaceSplit");
const yk_stage_kind yk_bert_pre_tokenizer = SPLITTER("BertPreTokenizer");
