#include "weights/match.h"

#include "base/log.h"
#include "base/printable.h"
#include "weights/adapter_files.h"
#include "weights/bitsandbytes.h"
#include "weights/text_names.h"

enum { MOST_NAMES_SHOWN = 8 };

typedef struct {
    char text[MOST_NAMES_SHOWN * (sizeof(yk_printable_text) + 2) + 8];
    size_t count;
} name_list;

static void add_name(name_list *list, const char *name)
{
    size_t used = strlen(list->text);
    if (list->count <= MOST_NAMES_SHOWN)
        snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "",
                 list->count < MOST_NAMES_SHOWN ? yk_printable(name).text : "...");
    list->count++;
}

static yk_printable_text show_shape(const yk_tensor_info *tensor)
{
    yk_printable_text shown = {""};
    for (int i = 0, used = 0; i < tensor->rank; i++)
        used += snprintf(shown.text + used, sizeof shown.text - used, "%s%lld", i ? ", " : "",
                         (long long)tensor->shape[i]);
    return shown;
}

/* A buffer of one row has a value for each token, and new tokens get zeros there. */
static bool is_start_of_buffer(const yk_hub_tensor *tensor, const yk_tensor_info *found)
{
    const yk_tensor_info *wanted = &tensor->info;
    return tensor->is_buffer && wanted->rank == 2 && wanted->shape[0] == 1 && found->rank == 2 &&
           found->shape[0] == 1 && found->shape[1] < wanted->shape[1];
}

static int check_shape(const yoke_model *model, const char *name, const yk_hub_tensor *tensor)
{
    const yk_tensor_info *wanted = &tensor->info;
    const yk_tensor_info *found = yk_weights_at(tensor->files, tensor->stored);
    if (is_start_of_buffer(tensor, found))
        return YOKE_OK;
    bool may_grow = tensor->per_token && model->config->changes.has_new_tokens;
    if (found->rank == wanted->rank &&
        !memcmp(found->shape + 1, wanted->shape + 1, (wanted->rank - 1) * sizeof *found->shape) &&
        (found->shape[0] == wanted->shape[0] ||
         (may_grow && found->shape[0] > 0 && found->shape[0] < wanted->shape[0])))
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "%s: tensor \"%s\" is [%s], but %s calls for [%s]; use the config that was "
                   "saved with these weights",
                   tensor->files == model->catalog.files ? name : "the adapter", found->name,
                   show_shape(found).text, model->config->path, show_shape(wanted).text);
}

static bool is_known_buffer(const yk_family *family, const char *name)
{
    for (const char *const *ending = family->not_used; *ending; ending++)
        if (yk_ends_with(name, *ending))
            return true;
    return false;
}

static int is_all_zeros(const yk_weights *files, size_t index, bool *is_zero)
{
    const int64_t count = yk_tensor_info_count(yk_weights_at(files, index));
    YK_AUTO_FREE float *values = yk_alloc((size_t)count, sizeof *values);
    YK_TRY(values ? yk_weights_read(files, index, 0, count, values) : YOKE_ENOMEM);
    *is_zero = true;
    for (int64_t i = 0; i < count; i++)
        *is_zero &= values[i] == 0;
    return YOKE_OK;
}

/* An adapter of a wrapper may hold a tensor under two names. And `peft` also adapts the towers'
 * layers of the same names as its targets, which changes nothing while their B is zero. */
static int mark_needless(const yoke_model *model, const yk_weights *adapter, bool *used)
{
    const yoke_config *config = model->config;
    const size_t prefix = strlen(YK_PEFT_PREFIX);
    for (size_t i = 0; config->wrapper && i < yk_weights_count(adapter); i++) {
        const char *name = yk_weights_at(adapter, i)->name;
        if (used[i] || strncmp(name, YK_PEFT_PREFIX, prefix) != 0)
            continue;
        if (yk_is_in_tower(config->wrapper, name + prefix)) {
            used[i] = yk_ends_with(name, ".lora_A.weight");
            if (yk_ends_with(name, ".lora_B.weight"))
                YK_TRY(is_all_zeros(adapter, i, &used[i]));
            continue;
        }
        YK_AUTO_FREE char *own = yk_catalog_name(config, name + prefix);
        YK_AUTO_FREE char *twin = own ? yk_format(YK_PEFT_PREFIX "%s", own) : NULL;
        if (!twin)
            return YOKE_ENOMEM;
        const ptrdiff_t index = yk_weights_find(adapter, twin);
        used[i] = index >= 0 && used[index];
    }
    return YOKE_OK;
}

/* Lists the tensors of `files` that nothing reads. */
static int list_unused(const yoke_model *model, const yk_weights *files, name_list *unused)
{
    const yk_catalog *catalog = &model->catalog;
    bool is_base = files == catalog->files;
    YK_AUTO_FREE bool *used = yk_alloc(yk_weights_count(files), sizeof *used);
    if (!used)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        ptrdiff_t replaced =
            is_base && tensor->files ? yk_catalog_find(catalog, tensor->info.name) : -1;
        if (replaced >= 0)
            used[replaced] = true;
        if (tensor->files == files)
            used[tensor->stored] = true;
    }
    if (!is_base)
        YK_TRY(mark_needless(model, files, used));
    for (size_t i = 0; i < yk_weights_count(files); i++) {
        const char *name = yk_weights_at(files, i)->name;
        if (!used[i] && !(catalog->tied_name && yk_ends_with(name, catalog->tied_name)) &&
            !is_known_buffer(model->config->family, name) &&
            !(is_base &&
              (yk_bnb_is_extra_entry(name) || yk_is_in_tower(model->config->wrapper, name))))
            add_name(unused, name);
    }
    return YOKE_OK;
}

/* Without one of its tensors, an adapter would be another model. */
static int check_adapter(const yoke_model *model, const yk_weights *adapter)
{
    name_list unused = {0};
    YK_TRY(list_unused(model, adapter, &unused));
    if (unused.count && !model->config->changes.has_new_labels)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "the adapter has %zu tensors that yoke has no place for in a %s: %s; check "
                       "--task, or merge it with peft",
                       unused.count, yk_config_class(model->config), unused.text);
    return YOKE_OK;
}

int yk_model_match_files(const yoke_model *model, const char *name, const yk_weights *adapter)
{
    const yk_catalog *catalog = &model->catalog;
    name_list missing = {0}, unused = {0};
    size_t found = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        found += tensor->files == catalog->files;
        if (tensor->prequantized) /* its shape has been checked */
            continue;
        if (tensor->files)
            YK_TRY(check_shape(model, name, tensor));
        else if (!tensor->is_lora && !yk_is_fixed(tensor))
            add_name(&missing, tensor->info.name);
    }
    if (found == 0)
        return yk_fail(YOKE_EINVALID,
                       "%s has none of the tensors of a %s model, such as \"%s\"; check that its "
                       "weights and %s belong together",
                       name, model->config->family->model_type, catalog->tensors.items[0].info.name,
                       model->config->path);
    if (adapter)
        YK_TRY(check_adapter(model, adapter));
    YK_TRY(list_unused(model, catalog->files, &unused));
    if (missing.count)
        yk_log_warning("%s lacks %zu of the model's tensors, which start untrained: %s", name,
                       missing.count, missing.text);
    if (unused.count)
        yk_log_warning("the model does not use, and will not save, %zu of the tensors in %s: %s",
                       unused.count, name, unused.text);
    return YOKE_OK;
}
