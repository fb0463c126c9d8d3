#include "tokenizer/files.h"

#include <dirent.h>

#include "base/file.h"
#include "tokenizer/special_tokens.h"
#include "tokenizer/translation.h"

#define NAMED_TEMPLATES "additional_chat_templates"

static int read_optional(yk_repo *repo, const char *name, bool wanted, json_t **object)
{
    YK_AUTO_FREE char *path = NULL;
    if (wanted)
        YK_TRY(yk_repo_find(repo, name, &path));
    if (path)
        return yk_json_read(path, object);
    return (*object = json_object()) ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

static int read_text(const char *path, char **data, size_t *size)
{
    YK_TRY(yk_read_file(path, data, size));
    int status = yk_text_validate((yk_text){*data, *size});
    if (status)
        yk_error_prefix("%s", path);
    return status;
}

static int read_merges(const char *path, json_t *merges)
{
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(read_text(path, &content, &size));
    for (size_t at = 0, end; at < size; at = end + 1) {
        const char *newline = memchr(content + at, '\n', size - at);
        end = newline ? (size_t)(newline - content) : size;
        size_t length = end - at - (end > at && content[end - 1] == '\r');
        if (length && strncmp(content + at, "#version", strlen("#version")) != 0)
            YK_TRY(yk_json_push(merges, json_stringn_nocheck(content + at, length)));
    }
    return YOKE_OK;
}

/* A token's id is the number of its line. */
static int read_vocabulary_lines(const char *path, json_t **spec)
{
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(read_text(path, &content, &size));
    if (!(*spec = json_pack("{sss{s{}}}", "version", "1.0", "model", "vocab")))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    json_t *ids = json_object_get(json_object_get(*spec, "model"), "vocab");
    json_int_t id = 0;
    for (size_t at = 0, end; at < size; at = end + 1) {
        const char *newline = memchr(content + at, '\n', size - at);
        end = newline ? (size_t)(newline - content) : size;
        content[yk_text_skip_space_back((yk_text){content, size}, end, at)] = '\0';
        YK_TRY(yk_json_put(ids, content + at, json_integer(id++)));
    }
    return YOKE_OK;
}

/* Leaves the spec NULL if there is no such file. */
static int read_sentencepiece(yk_tokenizer_files *files, yk_repo *repo)
{
    static const char *const names[] = {"spiece.model", "sentencepiece.bpe.model", "spm.model",
                                        "tokenizer.model"};
    for (size_t i = 0; i < YK_COUNT(names); i++) {
        YK_AUTO_FREE char *path = NULL;
        YK_TRY(yk_repo_find(repo, names[i], &path));
        files->spec_origin = names[i];
        if (path)
            return yk_read_sentencepiece(files, path);
    }
    return YOKE_OK;
}

static int read_single_file(yk_tokenizer_files *files, yk_repo *repo)
{
    YK_AUTO_FREE char *path = NULL;
    YK_TRY(yk_repo_find(repo, "vocab.txt", &path));
    files->spec_origin = "vocab.txt";
    files->form = YK_VOCAB_LINES;
    YK_TRY(path ? read_vocabulary_lines(path, &files->spec) : read_sentencepiece(files, repo));
    return files->spec ? YOKE_OK
                       : yk_fail(YOKE_ENOTFOUND,
                                 "%s has no tokenizer: it needs tokenizer.json, vocab.txt, a "
                                 "SentencePiece model, or vocab.json and merges.txt",
                                 yk_repo_name(repo));
}

static int read_vocabulary_and_merges(yk_tokenizer_files *files, yk_repo *repo)
{
    YK_AUTO_FREE char *vocabulary_path = NULL;
    YK_AUTO_FREE char *merges_path = NULL;
    YK_TRY(yk_repo_find(repo, "vocab.json", &vocabulary_path));
    YK_TRY(yk_repo_find(repo, "merges.txt", &merges_path));
    if (!vocabulary_path && !merges_path)
        return read_single_file(files, repo);
    files->form = YK_VOCAB_AND_MERGES;
    files->spec_origin = "vocab.json and merges.txt";
    if (!vocabulary_path || !merges_path)
        return yk_fail(YOKE_EINVALID, "%s: %s is missing; add it, or a tokenizer.json",
                       yk_repo_name(repo), merges_path ? "vocab.json" : "merges.txt");

    json_auto_t *vocabulary = NULL;
    YK_TRY(yk_json_read(vocabulary_path, &vocabulary));
    files->spec =
        json_pack("{sss{sOs[]}}", "version", "1.0", "model", "vocab", vocabulary, "merges");
    if (!files->spec)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    return read_merges(merges_path,
                       json_object_get(json_object_get(files->spec, "model"), "merges"));
}

static int read_chat_template(yk_tokenizer_files *files, yk_repo *repo, const char *name)
{
    YK_AUTO_FREE char *path = NULL;
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(yk_repo_find(repo, name, &path));
    if (!path)
        return YOKE_OK;
    YK_TRY(read_text(path, &content, &size));
    return yk_json_put(files->chat_templates, name, json_stringn_nocheck(content, size));
}

int yk_list_named_templates(const char *folder, json_t **names)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, NAMED_TEMPLATES);
    if (!path || !(*names = json_array()))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (!yk_is_folder(path))
        return YOKE_OK;
    DIR *listing = opendir(path);
    if (!listing)
        return yk_fail_errno("cannot list %s", path);
    int status = YOKE_OK;
    for (const struct dirent *entry; !status && (entry = readdir(listing));)
        if (yk_has_extension(entry->d_name, ".jinja"))
            status = yk_json_push(*names, json_sprintf(NAMED_TEMPLATES "/%s", entry->d_name));
    closedir(listing);
    return status;
}

/* A model with towers also has a processor, which reads chat_template.json or chat_template.jinja,
 * and not tokenizer_config.json. So its template becomes the one file that both read. */
static int read_processors_template(yk_tokenizer_files *files, yk_repo *repo)
{
    if (!yk_json_field(files->model_config, "text_config") ||
        json_object_size(files->chat_templates))
        return YOKE_OK;
    json_auto_t *file = NULL;
    json_t *own = yk_json_field(files->config, "chat_template");
    YK_TRY(read_optional(repo, "chat_template.json", !own, &file));
    json_t *text = own ? own : json_object_get(file, "chat_template");
    if (!json_is_string(text))
        return YOKE_OK;
    YK_TRY(yk_json_put(files->chat_templates, "chat_template.jinja", json_incref(text)));
    json_object_del(files->config, "chat_template");
    return YOKE_OK;
}

static int read_chat_templates(yk_tokenizer_files *files, yk_repo *repo)
{
    if (!(files->chat_templates = json_object()))
        return yk_fail(YOKE_ENOMEM, "out of memory");

    /* Only a local folder can be listed, so a Hub repository gives its default template alone. */
    json_auto_t *names = NULL;
    YK_TRY(yk_list_named_templates(yk_repo_name(repo), &names));
    for (size_t i = 0; i < json_array_size(names); i++)
        YK_TRY(read_chat_template(files, repo, json_string_value(json_array_get(names, i))));
    YK_TRY(read_chat_template(files, repo, "chat_template.jinja"));
    return read_processors_template(files, repo);
}

static int list_new_tokens(json_t *list, const char *option, const char *value, bool special)
{
    json_auto_t *tokens = NULL;
    YK_TRY(yk_option_items(option, value, &tokens));
    for (size_t i = 0; i < json_array_size(tokens); i++)
        YK_TRY(yk_json_push(list, json_pack("{sOsbsb}", "content", json_array_get(tokens, i),
                                            "special", special, "normalized", !special)));
    return YOKE_OK;
}

static int apply_options(yk_tokenizer_files *files, const yoke_options *options)
{
    files->is_for_words = YK_CHOSEN(options, task, "token-classification");
    if (!(files->new_tokens = json_array()))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(list_new_tokens(files->new_tokens, "add_tokens", options->add_tokens, false));
    YK_TRY(list_new_tokens(files->new_tokens, "add_special_tokens", options->add_special_tokens,
                           true));
    if (!options->chat_template_path)
        return YOKE_OK;
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    YK_TRY(read_text(options->chat_template_path, &content, &size));
    json_object_del(files->config, "chat_template");
    json_object_clear(files->chat_templates);
    return yk_json_put(files->chat_templates, "chat_template.jinja",
                       json_stringn_nocheck(content, size));
}

/* A folder may hold the files of several classes, so those of its own class come first. A class
 * that yoke lacks is refused later, since a folder without any tokenizer is another error. */
static int read_spec(yk_tokenizer_files *files, yk_repo *repo)
{
    const yk_tokenizer_class *class;
    const yk_vocabulary_form wanted =
        !yk_tokenizer_class_choose(files, &class) && class ? class->older_form : YK_TOKENIZER_JSON;
    if (wanted == YK_MARIAN_FILES || wanted == YK_M2M100_FILES)
        return yk_translation_read_files(files, repo, wanted);

    YK_AUTO_FREE char *path = NULL;
    YK_TRY(yk_repo_find(repo, "tokenizer.json", &path));
    files->has_tokenizer_json = path != NULL;
    files->spec_origin = "tokenizer.json";
    if (path)
        return yk_json_read(path, &files->spec);
    if (wanted == YK_SENTENCEPIECE_UNIGRAM || wanted == YK_SENTENCEPIECE_BPE)
        YK_TRY(read_sentencepiece(files, repo));
    return files->spec ? YOKE_OK : read_vocabulary_and_merges(files, repo);
}

int yk_tokenizer_files_read(yk_tokenizer_files *files, yk_repo *repo, const yoke_options *options)
{
    YK_TRY(read_optional(repo, "tokenizer_config.json", true, &files->config));
    YK_TRY(read_optional(repo, "config.json", true, &files->model_config));
    bool legacy = !json_object_get(files->config, "added_tokens_decoder");
    YK_TRY(read_optional(repo, "special_tokens_map.json", legacy, &files->special_tokens_map));
    YK_TRY(read_optional(repo, "added_tokens.json", legacy, &files->added_token_ids));
    YK_TRY(yk_merge_special_tokens_map(files));
    YK_TRY(read_spec(files, repo));
    YK_TRY(read_chat_templates(files, repo));
    return apply_options(files, options);
}

void yk_tokenizer_files_release(yk_tokenizer_files *files)
{
    json_decref(files->spec);
    json_decref(files->config);
    json_decref(files->model_config);
    json_decref(files->special_tokens_map);
    json_decref(files->added_token_ids);
    json_decref(files->chat_templates);
    json_decref(files->originals);
    json_decref(files->new_tokens);
}
