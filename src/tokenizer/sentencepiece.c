/* A SentencePiece model, which is a protocol buffer, in the shape of tokenizer.json. */
#include <math.h>
#include <openssl/evp.h>

#include "base/file.h"
#include "tokenizer/files.h"

enum { VARINT, FIXED_64, BYTES, FIXED_32 = 5 };
enum { MODEL_PIECE = 1, MODEL_TRAINER, MODEL_NORMALIZER };
enum { PIECE_TEXT = 1, PIECE_SCORE, PIECE_TYPE, TRAINER_TYPE = 3, NORMALIZER_MAP = 2 };
enum { UNIGRAM = 1, CONTROL = 3, USER_DEFINED = 4 };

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

/* Leaves `*found` alone if the message has no such field. */
static int find_field(yk_text message, uint64_t number, field *found)
{
    for (field next; message.size;) {
        YK_TRY(read_field(&message, &next));
        if (next.number == number)
            *found = next;
    }
    return YOKE_OK;
}

static int add_piece(json_t *spec, yk_text message)
{
    field text = {.bytes = {"", 0}}, stored_score = {0}, type = {0};
    YK_TRY(find_field(message, PIECE_TEXT, &text));
    YK_TRY(find_field(message, PIECE_SCORE, &stored_score));
    YK_TRY(find_field(message, PIECE_TYPE, &type));
    float score = 0;
    if (stored_score.bytes.size == sizeof score)
        memcpy(&score, stored_score.bytes.data, sizeof score);
    json_t *vocabulary = json_object_get(json_object_get(spec, "model"), "vocab");
    json_int_t id = (json_int_t)json_array_size(vocabulary);
    if (!isfinite(score) || yk_text_validate(text.bytes))
        return damaged();
    YK_TRY(yk_json_push(vocabulary,
                        json_pack("[s%f]", text.bytes.data, text.bytes.size, (double)score)));
    if (type.value != CONTROL && type.value != USER_DEFINED)
        return YOKE_OK;
    return yk_json_push(json_object_get(spec, "added_tokens"),
                        json_pack("{sIss%sbsb}", "id", id, "content", text.bytes.data,
                                  text.bytes.size, "special", type.value == CONTROL, "normalized",
                                  false));
}

static int add_normalizer(json_t *spec, yk_text message)
{
    field map = {0};
    YK_TRY(find_field(message, NORMALIZER_MAP, &map));
    if (!map.bytes.size || map.bytes.size > INT32_MAX / 2)
        return map.bytes.size ? damaged() : YOKE_OK;
    YK_AUTO_FREE char *encoded = yk_alloc(map.bytes.size / 3 + 2, 4);
    if (!encoded)
        return YOKE_ENOMEM;
    EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)map.bytes.data, (int)map.bytes.size);
    return yk_json_put(spec, "normalizer",
                       json_pack("{ssss}", "type", "Precompiled", "precompiled_charsmap", encoded));
}

static int convert(json_t *spec, yk_text rest)
{
    field type = {.value = UNIGRAM};
    for (field next; rest.size;) {
        YK_TRY(read_field(&rest, &next));
        if (next.number == MODEL_PIECE)
            YK_TRY(add_piece(spec, next.bytes));
        else if (next.number == MODEL_TRAINER)
            YK_TRY(find_field(next.bytes, TRAINER_TYPE, &type));
        else if (next.number == MODEL_NORMALIZER)
            YK_TRY(add_normalizer(spec, next.bytes));
    }
    if (type.value != UNIGRAM)
        return yk_fail(YOKE_EUNSUPPORTED, "only unigram models are read from such a file; add a "
                                          "tokenizer.json, as save_pretrained() does");
    return YOKE_OK;
}

int yk_read_sentencepiece(const char *path, json_t **spec)
{
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(yk_read_file(path, &content, &size));
    if (!(*spec = json_pack("{sss[]s{s[]}}", "version", "1.0", "added_tokens", "model", "vocab")))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    int status = convert(*spec, (yk_text){content, size});
    if (status)
        yk_error_prefix("%s", path);
    return status;
}
