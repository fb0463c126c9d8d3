/* Gives every added token its id and flags as `transformers` does. The ids in the files only set
 * the order: a token keeps the id it has in the vocabulary, or else takes the next free one. Only
 * the classes that run SentencePiece itself go by those ids. */
#include "tokenizer/special_tokens.h"
#include "tokenizer/stage.h"

typedef struct {
    int32_t id;
    size_t order;
    json_t *token; /* owned */
} listed_token;

typedef struct {
    yk_tokenizer_files *files;
    const yk_vocabulary *vocabulary;
    yk_special_tokens special;
    YK_LIST(listed_token) listed;
    json_t *with_role; /* as keys, the contents of the named tokens */
    json_t *added;     /* content to its entry in the spec's "added_tokens" */
    int32_t next_id;
    bool keeps_listed_ids;
} numbering;

static const char *content_of(json_t *token)
{
    return json_string_value(yk_token_content(token));
}

static int32_t id_of(const numbering *n, const char *content)
{
    const json_t *entry = json_object_get(n->added, content);
    return entry ? yk_token_id(json_object_get(entry, "id"))
                 : yk_vocabulary_find(n->vocabulary, (yk_text){content, strlen(content)});
}

/* Adding a token again replaces its flags, but it never stops being special. */
static int add(numbering *n, json_t *token)
{
    YK_TRY(yk_token_check(token));
    const char *content = content_of(token);
    if (!*content)
        return YOKE_OK;
    bool special = json_is_string(token), lstrip = false, rstrip = false, single_word = false;
    YK_TRY(yk_read_flag(token, "special", &special));
    special |= json_object_get(n->with_role, content) != NULL;
    bool normalized = !special;
    YK_TRY(yk_read_flag(token, "normalized", &normalized));
    YK_TRY(yk_read_flag(token, "lstrip", &lstrip));
    YK_TRY(yk_read_flag(token, "rstrip", &rstrip));
    YK_TRY(yk_read_flag(token, "single_word", &single_word));
    special |= json_is_true(json_object_get(json_object_get(n->added, content), "special"));

    int32_t id = id_of(n, content);
    if (id < 0 && (id = n->next_id++) > YK_MAX_TOKEN_ID)
        return yk_fail(YOKE_EUNSUPPORTED, "ids above %d are not supported", YK_MAX_TOKEN_ID);
    return yk_json_put(n->added, content,
                       json_pack("{sisssbsbsbsbsb}", "id", id, "content", content, "special",
                                 special, "normalized", normalized, "lstrip", lstrip, "rstrip",
                                 rstrip, "single_word", single_word));
}

/* Takes over `token`. */
static int list(numbering *n, const char *origin, int32_t id, json_t *token)
{
    listed_token entry = {id, n->listed.count, token};
    int status = token ? yk_token_check(token) : yk_fail(YOKE_ENOMEM, "out of memory");
    if (!status && id < 0)
        status = yk_fail(YOKE_EINVALID, "the id of \"%s\" must be an integer from 0 to %d",
                         content_of(token), YK_MAX_TOKEN_ID);
    if (!status && !(status = yk_list_push(&n->listed, entry)))
        return YOKE_OK;
    json_decref(token);
    yk_error_prefix("%s", origin);
    return status;
}

static int list_from_config(numbering *n, json_t *decoder)
{
    const char *key, *origin = "tokenizer_config.json: added_tokens_decoder";
    if (!json_is_object(decoder))
        return yk_fail(YOKE_EINVALID, "%s must be an object of ids and their tokens", origin);
    json_t *token;
    json_object_foreach (decoder, key, token) {
        char *end;
        long id = strtol(key, &end, 10);
        bool valid = *key && !*end && id >= 0 && id <= YK_MAX_TOKEN_ID;
        YK_TRY(list(n, origin, valid ? (int32_t)id : -1, json_incref(token)));
    }
    return YOKE_OK;
}

static int list_from_older_files(numbering *n, const json_t *in_spec)
{
    const char *content;
    json_t *id;
    json_object_foreach (n->files->added_token_ids, content, id) {
        bool special = json_object_get(n->special.declared, content) != NULL;
        YK_TRY(list(
            n, "added_tokens.json", yk_token_id(id),
            json_pack("{sssbsb}", "content", content, "special", special, "normalized", !special)));
    }
    for (size_t i = 0; i < json_array_size(in_spec); i++) {
        json_t *token = json_array_get(in_spec, i);
        YK_TRY(list(n, "tokenizer.json: added_tokens", yk_token_id(json_object_get(token, "id")),
                    json_incref(token)));
    }
    return YOKE_OK;
}

static int compare_listed(const void *left, const void *right)
{
    const listed_token *a = left, *b = right;
    return a->id != b->id ? a->id - b->id : (a->order > b->order) - (a->order < b->order);
}

/* Of several tokens listed under one id, the last counts. */
static int add_listed(numbering *n)
{
    listed_token *items = n->listed.items;
    if (n->listed.count)
        qsort(items, n->listed.count, sizeof *items, compare_listed);
    for (size_t i = 0; i < n->listed.count; i++) {
        if (i + 1 < n->listed.count && items[i + 1].id == items[i].id)
            continue;
        if (n->keeps_listed_ids && id_of(n, content_of(items[i].token)) < 0)
            n->next_id = YK_MAX(n->next_id, items[i].id);
        YK_TRY(add(n, items[i].token));
    }
    return YOKE_OK;
}

/* Leaves a listed token as it is. `seen` has the first spelling of each token added here. */
static int add_unlisted(numbering *n, json_t *token, json_t *seen)
{
    const char *content = content_of(token);
    const json_t *earlier = json_object_get(seen, content);
    if (earlier ? json_equal(earlier, token) : json_object_get(n->added, content) != NULL)
        return YOKE_OK;
    if (!earlier)
        YK_TRY(yk_json_put(seen, content, json_incref(token)));
    return add(n, token);
}

static int add_all(numbering *n, const json_t *already_added)
{
    json_auto_t *seen = json_object();
    const char *key;
    json_t *token;
    for (size_t i = 0; i < json_array_size(already_added); i++)
        YK_TRY(add(n, json_array_get(already_added, i)));
    json_object_foreach (n->added, key, token)
        n->next_id = YK_MAX(n->next_id, yk_token_id(json_object_get(token, "id")) + 1);

    json_object_foreach (n->special.named, key, token)
        YK_TRY(yk_json_put(n->with_role, content_of(token), json_true()));
    YK_TRY(add_listed(n));
    json_object_foreach (n->special.named, key, token)
        YK_TRY(add_unlisted(n, token, seen));
    for (size_t i = 0; i < json_array_size(n->special.extra); i++)
        YK_TRY(add_unlisted(n, json_array_get(n->special.extra, i), seen));
    for (size_t i = 0; i < json_array_size(n->files->new_tokens); i++)
        YK_TRY(add_unlisted(n, json_array_get(n->files->new_tokens, i), seen));
    return YOKE_OK;
}

/* Writes the result to the spec, and to the config, where it makes readers skip the older files. */
static int record_added(const numbering *n)
{
    YK_TRY(yk_json_put(n->files->spec, "added_tokens", json_array()));
    YK_TRY(yk_json_put(n->files->config, "added_tokens_decoder", json_object()));
    json_t *decoder = json_object_get(n->files->config, "added_tokens_decoder"), *entry;
    const char *content;
    json_object_foreach (n->added, content, entry) {
        char id[16];
        snprintf(id, sizeof id, "%d", id_of(n, content));
        YK_TRY(yk_json_push(json_object_get(n->files->spec, "added_tokens"), json_incref(entry)));
        /* A reader would make a token with a role special if the config listed it. */
        if (json_object_get(n->with_role, content) &&
            !json_is_true(json_object_get(entry, "special")))
            continue;
        YK_TRY(yk_json_put(decoder, id, yk_json_copy(entry)));
        json_object_del(json_object_get(decoder, id), "id");
    }
    return YOKE_OK;
}

/* Only an empty token has no id; `transformers` then gives that of the unknown token. */
static int record_roles(const numbering *n, json_t *roles)
{
    json_t *unknown = json_object_get(n->special.named, "unk_token"), *token;
    const char *role;
    json_object_foreach (n->special.named, role, token) {
        int32_t id = id_of(n, content_of(token));
        if (id < 0 && unknown)
            id = id_of(n, content_of(unknown));
        if (id >= 0)
            YK_TRY(yk_json_put(roles, role, json_integer(id)));
    }
    return YOKE_OK;
}

static int resolve(numbering *n, const yk_tokenizer_class *class, json_t *roles)
{
    const json_t *in_spec = json_object_get(n->files->spec, "added_tokens");
    if (!n->with_role || !n->added)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (yk_is_set(in_spec) && !json_is_array(in_spec))
        return yk_fail(YOKE_EINVALID, "tokenizer.json: added_tokens must be a list");
    YK_TRY(yk_special_tokens_gather(&n->special, n->files, class));
    json_t *decoder = json_object_get(n->files->config, "added_tokens_decoder");
    YK_TRY(decoder ? list_from_config(n, decoder) : list_from_older_files(n, in_spec));

    int status = add_all(n, class->rebuild ? NULL : in_spec);
    if (status) {
        yk_error_prefix("added tokens in %s or tokenizer_config.json", n->files->spec_origin);
        return status;
    }
    YK_TRY(record_added(n));
    return record_roles(n, roles);
}

int yk_resolve_tokens(yk_tokenizer_files *files, const yk_tokenizer_class *class,
                      const yk_vocabulary *vocabulary, json_t *roles)
{
    numbering n = {.files = files,
                   .vocabulary = vocabulary,
                   .with_role = json_object(),
                   .added = json_object(),
                   .next_id = (int32_t)vocabulary->count,
                   .keeps_listed_ids = class->runs_sentencepiece};
    int status = resolve(&n, class, roles);
    for (size_t i = 0; i < n.listed.count; i++)
        json_decref(n.listed.items[i].token);
    free(n.listed.items);
    json_decref(n.with_role);
    json_decref(n.added);
    yk_special_tokens_release(&n.special);
    return status;
}
