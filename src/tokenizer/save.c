#include "base/file.h"
#include "tokenizer/pipeline.h"

/* What an earlier save may have left that some reader would still go by. */
static const char *const superseded[] = {"special_tokens_map.json", "added_tokens.json",
                                         "vocab.json", "merges.txt", "chat_template.jinja"};

static int remove_unless_saved(const yk_tokenizer_files *files, const char *folder,
                               const char *name)
{
    return json_object_get(files->chat_templates, name) ? YOKE_OK
                                                        : yk_remove_outdated(folder, name);
}

static int write_template(const char *folder, const char *name, yk_text text)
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

int yoke_tokenizer_save(const yoke_tokenizer *tokenizer, const char *folder)
{
    const yk_tokenizer_files *files = &tokenizer->files;
    YK_TRY(yk_make_folders(folder));
    YK_TRY(yk_json_write(folder, "tokenizer.json", files->spec));
    YK_TRY(yk_json_write(folder, "tokenizer_config.json", files->config));

    const char *name;
    json_t *text;
    json_object_foreach (files->chat_templates, name, text)
        YK_TRY(write_template(folder, name, yk_text_of_json(text)));

    /* Last, so that a save over the source that is cut short loses nothing. */
    for (size_t i = 0; i < YK_COUNT(superseded); i++)
        YK_TRY(remove_unless_saved(files, folder, superseded[i]));
    json_auto_t *names = NULL;
    YK_TRY(yk_list_named_templates(folder, &names));
    for (size_t i = 0; i < json_array_size(names); i++)
        YK_TRY(remove_unless_saved(files, folder, json_string_value(json_array_get(names, i))));
    return YOKE_OK;
}

void yk_tokenizer_add_to_hash(const yoke_tokenizer *tokenizer, yk_hash *hash)
{
    yk_hash_add_json(hash, tokenizer->files.spec);
    yk_hash_add_json(hash, tokenizer->files.config);
    yk_hash_add_json(hash, tokenizer->files.chat_templates);
}
