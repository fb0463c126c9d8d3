/* GPT-2's words, and its alphabet of one visible character for each byte. */
#include "tokenizer/pipeline.h"

enum { ALPHABET_END = 0x144 };

typedef struct {
    yk_regex word; /* not compiled if "use_regex" is off */
    bool add_prefix_space;
    uint16_t character_of[256];
    int16_t byte_of[ALPHABET_END]; /* -1 outside the alphabet */
} byte_level;

static const char word_pattern[] = "'(?:[stmd]|re|ve|ll)"
                                   "| ?[" YK_REGEX_LETTER "]++"
                                   "| ?[" YK_REGEX_NUMBER "]++"
                                   "| ?[^" YK_REGEX_SPACE YK_REGEX_LETTER YK_REGEX_NUMBER "]++"
                                   "|[" YK_REGEX_SPACE "]+(?![^" YK_REGEX_SPACE "])"
                                   "|[" YK_REGEX_SPACE "]";

/* Visible Latin-1 characters stand for themselves; the other bytes count up from U+0100. */
static int load_alphabet(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)spec, (void)tokenizer;
    byte_level *self = state;
    memset(self->byte_of, -1, sizeof self->byte_of);
    for (int byte = 0, spare = 0x100; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        self->character_of[byte] = (uint16_t)(visible ? byte : spare++);
        self->byte_of[self->character_of[byte]] = (int16_t)byte;
    }
    return YOKE_OK;
}

static int load_pre_tokenizer(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    byte_level *self = state;
    bool use_regex = self->add_prefix_space = true;
    YK_TRY(load_alphabet(state, spec, tokenizer));
    YK_TRY(yk_read_flag(spec, "add_prefix_space", &self->add_prefix_space));
    YK_TRY(yk_read_flag(spec, "use_regex", &use_regex));
    tokenizer->needs_spaces = !self->add_prefix_space;
    return use_regex ? yk_regex_compile(&self->word, word_pattern, YK_REGEX_ANCHORED) : YOKE_OK;
}

static void release(void *state)
{
    pcre2_code_free(((byte_level *)state)->word.code);
}

static int spell(const byte_level *self, yk_piece word, yk_rewrite *out)
{
    yk_rewrite_clear(out);
    YK_TRY(yk_list_reserve(&out->bytes, 2 * word.text.size));
    if (word.origins)
        YK_TRY(yk_list_reserve(&out->origins, 2 * word.text.size));
    char *bytes = out->bytes.items;
    size_t size = 0;
    for (size_t at = 0; at < word.text.size; at++) {
        unsigned character = self->character_of[(uint8_t)word.text.data[at]];
        if (character >= 0x80)
            bytes[size++] = (char)(0xC0 | character >> 6);
        bytes[size++] = (char)(character < 0x80 ? character : 0x80 | (character & 0x3F));
        while (word.origins && out->origins.count < size)
            out->origins.items[out->origins.count++] = word.origins[at];
    }
    out->bytes.count = size;
    return YOKE_OK;
}

static int split(const void *state, yk_encoder *encoder, size_t place, yk_piece piece)
{
    const byte_level *self = state;
    yk_rewrite *prefixed = &encoder->stage_scratch[place][0];
    yk_rewrite *spelled = &encoder->stage_scratch[place][1];
    if (self->add_prefix_space && piece.text.data[0] != ' ') {
        yk_rewrite_clear(prefixed);
        YK_TRY(yk_rewrite_put_code(prefixed, piece, 0, 1, ' '));
        YK_TRY(yk_rewrite_keep(prefixed, piece, 0, piece.text.size));
        piece = yk_rewrite_result(prefixed, piece);
    }
    /* The pattern matches at every character, so each turn moves on. */
    for (size_t at = 0, end = piece.text.size; at < piece.text.size; at = end) {
        if (self->word.code)
            YK_TRY(yk_regex_match(&self->word, encoder->match, piece.text, at, &end));
        yk_piece word = yk_piece_slice(piece, at, end);
        YK_TRY(spell(self, word, spelled));
        YK_TRY(yk_encoder_emit(encoder, place + 1, yk_rewrite_result(spelled, word)));
    }
    return YOKE_OK;
}

/* A token with a character outside the alphabet, as an added one may have, stays as it is. */
static int append_bytes_of(const byte_level *self, yk_text token, yk_bytes *out)
{
    size_t start = out->count;
    for (size_t at = 0; at < token.size;) {
        int32_t character = yk_text_next(token, &at);
        if (character >= ALPHABET_END || self->byte_of[character] < 0) {
            out->count = start;
            return yk_list_append(out, token.data, token.size);
        }
        YK_TRY(yk_list_push(out, (char)self->byte_of[character]));
    }
    return YOKE_OK;
}

static int decode(const void *state, const yk_token_texts *tokens, yk_token_texts *out)
{
    yk_bytes bytes = {0};
    int status = YOKE_OK;
    for (size_t i = 0; !status && i < tokens->ends.count; i++)
        status = append_bytes_of(state, yk_token_texts_get(tokens, i), &bytes);
    if (!status)
        status = yk_text_repair(yk_text_of_bytes(&bytes), &out->bytes);
    free(bytes.items);
    return status ? status : yk_list_push(&out->ends, out->bytes.count);
}

const yk_stage_kind yk_byte_level_pre_tokenizer = {
    .type = "ByteLevel",
    .state_size = sizeof(byte_level),
    .load = load_pre_tokenizer,
    .release = release,
    .split = split,
};

const yk_stage_kind yk_byte_level_decoder = {
    .type = "ByteLevel",
    .state_size = sizeof(byte_level),
    .load = load_alphabet,
    .decode = decode,
};
