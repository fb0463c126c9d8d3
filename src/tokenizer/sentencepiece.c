/* Reads a SentencePiece model file, which is a protocol buffer. */
#include "tokenizer/sentencepiece.h"

#include <math.h>

#include "tokenizer/vocabulary.h"

enum { VARINT, FIXED_64, BYTES, FIXED_32 = 5 };

/* The numbers of the fields, by message. */
enum { MODEL_PIECE = 1, MODEL_TRAINER, MODEL_NORMALIZER, MODEL_DENORMALIZER = 5 };
enum { PIECE_TEXT = 1, PIECE_SCORE, PIECE_TYPE };
enum { TRAINER_ALGORITHM = 3, TRAINER_SPACE_IS_SUFFIX = 24, TRAINER_BYTE_FALLBACK = 35 };
enum { TRAINER_UNK_ID = 40, TRAINER_BOS_ID, TRAINER_EOS_ID };
enum { TRAINER_UNK_SURFACE = 44, TRAINER_UNK_PIECE, TRAINER_BOS_PIECE, TRAINER_EOS_PIECE };
enum { NORMALIZER_MAP = 2, NORMALIZER_PREFIX, NORMALIZER_TRIMS, NORMALIZER_ESCAPES };

typedef struct {
    uint64_t number, value;
    yk_text bytes;
} field;

static int damaged(void)
{
    return yk_fail(YOKE_EINVALID, "not a whole SentencePiece model; get the file again");
}

static int read_varint(yk_text *rest, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && rest->size; shift += 7) {
        uint8_t byte = rest->data[0];
        *rest = yk_text_slice(*rest, 1, rest->size);
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return YOKE_OK;
    }
    return damaged();
}

static int read_field(yk_text *rest, field *out)
{
    uint64_t tag;
    YK_TRY(read_varint(rest, &tag));
    uint64_t kind = tag & 7, size = kind == FIXED_64 ? 8 : 4;
    *out = (field){.number = tag >> 3, .bytes = {"", 0}};
    if (kind == VARINT)
        return read_varint(rest, &out->value);
    if (kind == BYTES)
        YK_TRY(read_varint(rest, &size));
    if (size > rest->size || (kind > BYTES && kind != FIXED_32))
        return damaged();
    out->bytes = yk_text_slice(*rest, 0, size);
    *rest = yk_text_slice(*rest, size, rest->size);
    return YOKE_OK;
}

static int read_piece(yk_sentencepiece *model, yk_text rest)
{
    yk_scored_piece piece = {.text = {"", 0}, .type = YK_NORMAL_PIECE};
    for (field next; rest.size;) {
        YK_TRY(read_field(&rest, &next));
        if (next.number == PIECE_TEXT)
            piece.text = next.bytes;
        else if (next.number == PIECE_SCORE && next.bytes.size == sizeof piece.score)
            memcpy(&piece.score, next.bytes.data, sizeof piece.score);
        else if (next.number == PIECE_TYPE && next.value && next.value <= YK_BYTE_PIECE)
            piece.type = (yk_piece_type)next.value;
    }
    if (!piece.text.size || !isfinite(piece.score) || yk_text_validate(piece.text) ||
        model->pieces.count == YK_MAX_TOKEN_ID)
        return damaged();
    return yk_list_push(&model->pieces, piece);
}

static int read_trainer_field(yk_sentencepiece *model, field given)
{
    yk_role_piece *const roles[] = {&model->unk, &model->bos, &model->eos};
    if (given.number >= TRAINER_UNK_SURFACE && given.number <= TRAINER_EOS_PIECE &&
        yk_text_validate(given.bytes))
        return damaged();
    if (given.number == TRAINER_ALGORITHM) {
        if (given.value != YK_UNIGRAM_MODEL && given.value != YK_BPE_MODEL)
            return yk_fail(YOKE_EUNSUPPORTED,
                           "only SentencePiece's unigram and BPE models are supported; tokenize "
                           "the data with `transformers` and give rows of input_ids instead");
        model->algorithm = (yk_sentencepiece_algorithm)given.value;
    } else if (given.number == TRAINER_SPACE_IS_SUFFIX) {
        model->treat_whitespace_as_suffix = given.value != 0;
    } else if (given.number == TRAINER_BYTE_FALLBACK) {
        model->byte_fallback = given.value != 0;
    } else if (given.number >= TRAINER_UNK_ID && given.number <= TRAINER_EOS_ID) {
        roles[given.number - TRAINER_UNK_ID]->id = (int32_t)given.value;
    } else if (given.number == TRAINER_UNK_SURFACE) {
        model->unk_surface = given.bytes;
    } else if (given.number >= TRAINER_UNK_PIECE && given.number <= TRAINER_EOS_PIECE &&
               given.bytes.size) {
        roles[given.number - TRAINER_UNK_PIECE]->text = given.bytes;
    }
    return YOKE_OK;
}

static int read_normalizer_field(yk_sentencepiece *model, field given)
{
    if (given.number == NORMALIZER_MAP)
        model->charsmap = given.bytes;
    else if (given.number == NORMALIZER_PREFIX)
        model->add_dummy_prefix = given.value != 0;
    else if (given.number == NORMALIZER_TRIMS)
        model->remove_extra_whitespaces = given.value != 0;
    else if (given.number == NORMALIZER_ESCAPES)
        model->escape_whitespaces = given.value != 0;
    return model->charsmap.size > INT32_MAX / 2 ? damaged() : YOKE_OK;
}

static int read_denormalizer_field(yk_sentencepiece *model, field given)
{
    model->has_denormalizer |= given.number == NORMALIZER_MAP && given.bytes.size;
    return YOKE_OK;
}

static int read_message(yk_sentencepiece *model, yk_text rest,
                        int (*read)(yk_sentencepiece *model, field given))
{
    for (field next; rest.size;) {
        YK_TRY(read_field(&rest, &next));
        YK_TRY(read(model, next));
    }
    return YOKE_OK;
}

int yk_sentencepiece_parse(yk_sentencepiece *model, yk_text file)
{
    *model = (yk_sentencepiece){.algorithm = YK_UNIGRAM_MODEL,
                                .unk = {0, yk_text_of("<unk>")},
                                .bos = {1, yk_text_of("<s>")},
                                .eos = {2, yk_text_of("</s>")},
                                .unk_surface = yk_text_of(" \xE2\x81\x87 "),
                                .add_dummy_prefix = true,
                                .remove_extra_whitespaces = true,
                                .escape_whitespaces = true};
    bool has_normalizer = false;
    for (field next; file.size;) {
        YK_TRY(read_field(&file, &next));
        has_normalizer |= next.number == MODEL_NORMALIZER;
        if (next.number == MODEL_PIECE)
            YK_TRY(read_piece(model, next.bytes));
        else if (next.number == MODEL_TRAINER)
            YK_TRY(read_message(model, next.bytes, read_trainer_field));
        else if (next.number == MODEL_NORMALIZER)
            YK_TRY(read_message(model, next.bytes, read_normalizer_field));
        else if (next.number == MODEL_DENORMALIZER)
            YK_TRY(read_message(model, next.bytes, read_denormalizer_field));
    }
    /* The normalizer comes after the pieces, so a file that was cut between two lacks it. */
    return model->pieces.count && has_normalizer ? YOKE_OK : damaged();
}
