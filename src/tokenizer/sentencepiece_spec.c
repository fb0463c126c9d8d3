/* A SentencePiece model as the stages of a tokenizer.json, as `transformers` converts it. These are
 * the generic class's stages; the other classes keep only the vocabulary, merges and table. */
#include <openssl/evp.h>

#include "base/file.h"
#include "tokenizer/sentencepiece.h"
#include "tokenizer/spec.h"
#include "tokenizer/special_tokens.h"

static json_t *string_of(yk_text text)
{
    return json_stringn_nocheck(text.data, text.size);
}

static int put_unigram(json_t *spec, const yk_sentencepiece *file)
{
    json_auto_t *entries = json_array();
    for (size_t i = 0; i < file->pieces.count; i++) {
        const yk_scored_piece *piece = &file->pieces.items[i];
        YK_TRY(
            yk_json_push(entries, json_pack("[of]", string_of(piece->text), (double)piece->score)));
    }
    return yk_json_put(spec, "model",
                       json_pack("{sssOsisb}", "type", "Unigram", "vocab", entries, "unk_id",
                                 file->unk.id, "byte_fallback", file->byte_fallback));
}

/* The file has no merges. Each way to cut a piece into two others is one, in the order of ids. */
static int list_merges(const yk_sentencepiece *file, const json_t *ids, json_t *merges)
{
    for (size_t i = 0; i < file->pieces.count; i++) {
        const yk_text text = file->pieces.items[i].text;
        for (size_t at = 0; yk_text_next(text, &at), at < text.size;) {
            const yk_text left = yk_text_slice(text, 0, at);
            const yk_text right = yk_text_slice(text, at, text.size);
            if (json_object_getn(ids, left.data, left.size) &&
                json_object_getn(ids, right.data, right.size))
                YK_TRY(yk_json_push(merges, json_pack("[oo]", string_of(left), string_of(right))));
        }
    }
    return YOKE_OK;
}

static int put_bpe(json_t *spec, const yk_sentencepiece *file)
{
    json_auto_t *ids = json_object(), *merges = json_array();
    for (size_t i = 0; i < file->pieces.count; i++) {
        const yk_text text = file->pieces.items[i].text;
        if (memchr(text.data, '\0', text.size))
            return yk_fail(YOKE_EUNSUPPORTED, "a token with a NUL character is not supported");
        if (json_object_setn_new_nocheck(ids, text.data, text.size, json_integer((json_int_t)i)))
            return yk_fail(YOKE_ENOMEM, "out of memory");
    }
    YK_TRY(list_merges(file, ids, merges));
    return yk_json_put(spec, "model",
                       json_pack("{sssOsOsosbsb}", "type", "BPE", "vocab", ids, "merges", merges,
                                 "unk_token", string_of(file->unk.text), "fuse_unk", true,
                                 "byte_fallback", file->byte_fallback));
}

static int put_normalizer(json_t *spec, yk_text charsmap)
{
    json_auto_t *stages = json_array();
    if (charsmap.size) {
        YK_AUTO_FREE char *encoded = yk_alloc(charsmap.size / 3 + 2, 4);
        if (!encoded)
            return YOKE_ENOMEM;
        EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)charsmap.data, (int)charsmap.size);
        YK_TRY(yk_json_push(
            stages, json_pack("{ssss}", "type", "Precompiled", "precompiled_charsmap", encoded)));
    }
    YK_TRY(yk_json_push(stages, yk_replace_stage("String", " ", YK_VISIBLE_SPACE)));
    return yk_json_put(spec, "normalizer",
                       json_pack("{sssO}", "type", "Sequence", "normalizers", stages));
}

static int put_decoder(json_t *spec, bool byte_fallback)
{
    json_t *spaces = yk_replace_stage("String", YK_VISIBLE_SPACE, " ");
    json_t *stages = byte_fallback
                         ? json_pack("[o{ss}{ss}]", spaces, "type", "ByteFallback", "type", "Fuse")
                         : json_pack("[o]", spaces);
    return yk_json_put(spec, "decoder",
                       json_pack("{ssso}", "type", "Sequence", "decoders", stages));
}

/* These count only if the config has no list of special tokens under the newer name. */
static int list_whole_pieces(json_t *config, const yk_sentencepiece *file)
{
    json_auto_t *tokens = json_array();
    for (size_t i = 0; i < file->pieces.count; i++) {
        const yk_scored_piece *piece = &file->pieces.items[i];
        if (piece->type == YK_CONTROL_PIECE || piece->type == YK_USER_DEFINED_PIECE)
            YK_TRY(yk_json_push(tokens,
                                json_pack("{sosbsb}", "content", string_of(piece->text), "special",
                                          piece->type == YK_CONTROL_PIECE, "normalized", false)));
    }
    return yk_json_put(config, YK_ADDITIONAL_TOKENS, json_incref(tokens));
}

static int offer_role(json_t *config, const char *role, yk_role_piece piece)
{
    return piece.id < 0 || json_object_get(config, role)
               ? YOKE_OK
               : yk_json_put(config, role, string_of(piece.text));
}

/* A new token that the config lists under the id of a piece takes that piece's place. */
static int rename_pieces(json_t *ids, const json_t *config, const yk_sentencepiece *file)
{
    const char *key;
    json_t *token, *listed = json_object_get(config, "added_tokens_decoder");
    json_object_foreach (listed, key, token) {
        const size_t id = strtoul(key, NULL, 10);
        const char *content = json_string_value(yk_token_content(token));
        if (id >= file->pieces.count || !content || json_object_get(ids, content))
            continue;
        json_object_deln(ids, file->pieces.items[id].text.data, file->pieces.items[id].text.size);
        YK_TRY(yk_json_put(ids, content, json_integer((json_int_t)id)));
    }
    return YOKE_OK;
}

/* The generic class has no tokens of its own. */
static int apply_generic_class(yk_tokenizer_files *files, const yk_sentencepiece *file)
{
    const yk_tokenizer_class *class;
    if (yk_tokenizer_class_choose(files, &class) || !class || class->rebuild)
        return YOKE_OK;
    YK_TRY(offer_role(files->config, "bos_token", file->bos));
    YK_TRY(offer_role(files->config, "eos_token", file->eos));
    YK_TRY(offer_role(files->config, "unk_token", file->unk));
    json_t *ids = json_object_get(json_object_get(files->spec, "model"), "vocab");
    return json_is_object(ids) ? rename_pieces(ids, files->config, file) : YOKE_OK;
}

static int convert(yk_tokenizer_files *files, const yk_sentencepiece *file)
{
    const bool is_bpe = file->algorithm == YK_BPE_MODEL;
    files->form = is_bpe ? YK_SENTENCEPIECE_BPE : YK_SENTENCEPIECE_UNIGRAM;
    if (!(files->spec = json_pack("{ss}", "version", "1.0")))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY((is_bpe ? put_bpe : put_unigram)(files->spec, file));
    YK_TRY(put_normalizer(files->spec, file->charsmap));
    YK_TRY(put_decoder(files->spec, file->byte_fallback));
    YK_TRY(list_whole_pieces(files->config, file));
    return apply_generic_class(files, file);
}

int yk_read_sentencepiece(yk_tokenizer_files *files, const char *path)
{
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(yk_read_file(path, &content, &size));
    yk_sentencepiece file;
    int status = yk_sentencepiece_parse(&file, (yk_text){content, size});
    if (status || (status = convert(files, &file)))
        yk_error_prefix("%s", path);
    free(file.pieces.items);
    return status;
}
