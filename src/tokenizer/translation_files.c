/* The files and settings of Marian's and M2M100's tokenizers. */
#include "base/file.h"
#include "tokenizer/languages.h"
#include "tokenizer/special_tokens.h"
#include "tokenizer/stage.h"
#include "tokenizer/translation.h"

/* With a `key`, the file is also parsed, and put under it in the spec's model. */
static int keep_file(yk_tokenizer_files *files, yk_repo *repo, const char *name, const char *key)
{
    YK_AUTO_FREE char *path = NULL;
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(yk_repo_find(repo, name, &path));
    if (!path)
        return yk_fail(YOKE_EINVALID, "%s: %s is missing; add it", yk_repo_name(repo), name);
    YK_TRY(yk_read_file(path, &content, &size));
    YK_TRY(yk_json_put(files->originals, name, json_stringn_nocheck(content, size)));
    json_t *parsed = NULL;
    if (key)
        YK_TRY(yk_json_read(path, &parsed));
    return key ? yk_json_put(json_object_get(files->spec, "model"), key, parsed) : YOKE_OK;
}

int yk_translation_read_files(yk_tokenizer_files *files, yk_repo *repo, yk_vocabulary_form form)
{
    const char *model = form == YK_MARIAN_FILES ? "source.spm" : "sentencepiece.bpe.model";
    YK_AUTO_FREE char *model_path = NULL;
    YK_AUTO_FREE char *vocabulary_path = NULL;
    YK_TRY(yk_repo_find(repo, model, &model_path));
    YK_TRY(yk_repo_find(repo, "vocab.json", &vocabulary_path));
    if (!model_path && !vocabulary_path)
        return yk_fail(YOKE_ENOTFOUND, "%s has no tokenizer: its class needs %s and vocab.json",
                       yk_repo_name(repo), model);
    files->form = form;
    files->spec_origin = "vocab.json";
    files->originals = json_object();
    if (!files->originals || !(files->spec = json_pack("{s{}}", "model")))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(keep_file(files, repo, model, NULL));
    YK_TRY(keep_file(files, repo, "vocab.json", "vocab"));
    if (form != YK_MARIAN_FILES)
        return YOKE_OK;
    YK_TRY(keep_file(files, repo, "target.spm", NULL));
    return json_is_true(json_object_get(files->config, "separate_vocabs"))
               ? keep_file(files, repo, "target_vocab.json", "target_vocab")
               : YOKE_OK;
}

static int rebuild(yk_tokenizer_files *files)
{
    if (json_object_size(json_object_get(files->config, "sp_model_kwargs")))
        return yk_fail(YOKE_EUNSUPPORTED, "tokenizer_config.json: \"sp_model_kwargs\", which makes "
                                          "SentencePiece sample, is not supported; remove it");
    json_auto_t *model = yk_json_copy(json_object_get(files->spec, "model"));
    YK_TRY(yk_json_put(model, "unk_token",
                       json_string(yk_token_in_role(files, "unk_token", "<unk>"))));
    return yk_json_put(files->spec, "model", json_incref(model));
}

int yk_rebuild_marian(yk_tokenizer_files *files)
{
    enum { USUAL_MAX_LENGTH = 512 };
    if (!json_object_get(files->config, "model_max_length"))
        YK_TRY(yk_json_put(files->config, "model_max_length", json_integer(USUAL_MAX_LENGTH)));
    return rebuild(files);
}

int yk_rebuild_m2m100(yk_tokenizer_files *files)
{
    if (!files->is_derived)
        YK_TRY(yk_append_m2m100_languages(
            files->config, json_object_get(json_object_get(files->spec, "model"), "vocab")));
    return rebuild(files);
}
