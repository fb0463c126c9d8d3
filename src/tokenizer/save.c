#include "tokenizer/save.h"

#include "base/file.h"
#include "tokenizer/pipeline.h"
#include "yoke/saving.h"

static int write_bytes(const char *folder, const char *name, yk_text text)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    if (!path)
        return YOKE_ENOMEM;
    char *slash = strrchr(path, '/');
    if (strchr(name, '/')) {
        *slash = '\0';
        YK_TRY(yk_make_folders(path));
        *slash = '/';
    }
    return yk_write_file(path, text.data, text.size);
}

/* Some classes of `transformers` 4 rebuild the template from these two keys. Version 5 goes by
 * tokenizer.json. */
static int write_config(const yoke_tokenizer *tokenizer, const char *folder)
{
    const yk_template *single = &tokenizer->templates[0];
    const int32_t first = single->items[0].id, last = single->items[single->count - 1].id;
    const bool adds_bos = first >= 0 && first == yoke_tokenizer_special_id(tokenizer, "bos");
    const bool adds_eos = last >= 0 && last == yoke_tokenizer_special_id(tokenizer, "eos");
    json_auto_t *config = yk_json_copy(tokenizer->files.config);
    YK_TRY(yk_json_put(config, "add_bos_token", json_boolean(adds_bos)));
    YK_TRY(yk_json_put(config, "add_eos_token", json_boolean(adds_eos)));
    return yk_json_write(folder, "tokenizer_config.json", config);
}

int yk_tokenizer_write(const yoke_tokenizer *tokenizer, const char *folder)
{
    const yk_tokenizer_files *files = &tokenizer->files;
    YK_TRY(yk_make_folders(folder));
    if (tokenizer->class->runs_sentencepiece) {
        YK_TRY(yk_json_write(folder, "tokenizer_config.json", files->config));
    } else {
        YK_TRY(yk_json_write(folder, "tokenizer.json", files->spec));
        YK_TRY(write_config(tokenizer, folder));
    }

    const char *name;
    json_t *text;
    json_object_foreach (files->originals, name, text)
        YK_TRY(write_bytes(folder, name, yk_text_of_json(text)));
    json_object_foreach (files->chat_templates, name, text)
        YK_TRY(write_bytes(folder, name, yk_text_of_json(text)));
    return YOKE_OK;
}

int yoke_tokenizer_save(const yoke_tokenizer *tokenizer, const char *folder)
{
    yoke_save *save;
    YK_TRY(yoke_save_begin(&save, folder, YOKE_SAVE_REPLACES));
    return yoke_save_finish(save, yk_tokenizer_write(tokenizer, yoke_save_staging(save)));
}

void yk_tokenizer_add_to_hash(const yoke_tokenizer *tokenizer, yk_hash *hash)
{
    yk_hash_add_json(hash, tokenizer->files.spec);
    yk_hash_add_json(hash, tokenizer->files.config);
    yk_hash_add_json(hash, tokenizer->files.chat_templates);
    if (tokenizer->files.originals)
        yk_hash_add_json(hash, tokenizer->files.originals);
}
