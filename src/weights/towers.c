#include "weights/towers.h"

#include "base/file.h"
#include "base/log.h"
#include "base/printable.h"
#include "weights/bitsandbytes.h"
#include "weights/quantizer.h"
#include "weights/text_names.h"

/* The chat template is saved with the tokenizer. */
static const char *const processor_files[] = {"processor_config.json", "preprocessor_config.json",
                                              "video_preprocessor_config.json"};

typedef struct {
    yk_verbatim verbatim; /* first, since it stands for the whole in read_tensor() */
    yk_towers *towers;
    yk_hub_tensor tensor; /* owns its name */
    const char *memory;   /* the caller's; or NULL if it is in the files */
    char type[16];
} tower_tensor;

struct yk_towers {
    const yoke_model *model;
    yk_weights *files; /* or NULL */
    YK_LIST(tower_tensor *) tensors;
    json_t *processor; /* each file's text, by its name */

    /* Saved weights are never quantized. This holds one such tensor while it is written. */
    float *dequantized;
    yk_param layer; /* which says that such a tensor is not transposed */
    yk_dtype dequantized_dtype;
};

static int dequantize(const tower_tensor *t)
{
    yk_towers *towers = t->towers;
    const yk_hub_tensor *tensor = &t->tensor;
    const yk_quantized_shape shape = yk_quantized_shape_of(tensor);
    YK_AUTO_FREE void *memory = yk_alloc(yk_quantized_size(shape), 1);
    free(towers->dequantized);
    towers->dequantized = yk_alloc((size_t)yk_tensor_info_count(&tensor->info), sizeof(float));
    if (!memory || !towers->dequantized)
        return YOKE_ENOMEM;
    const yk_quantized_tensor quantized = yk_quantized_view(shape, memory);
    YK_TRY(yk_bnb_read(towers->model, &(yoke_model_source){0}, tensor, &quantized));
    yk_dequantize_all(&quantized, false, towers->dequantized);
    return YOKE_OK;
}

static int read_tensor(const yk_verbatim *verbatim, int64_t offset, int64_t size, void *out)
{
    const tower_tensor *t = (const tower_tensor *)verbatim;
    yk_towers *towers = t->towers;
    if (t->memory) {
        memcpy(out, t->memory + offset, (size_t)size);
        return YOKE_OK;
    }
    if (!t->tensor.prequantized)
        return yk_weights_read_verbatim(towers->files, t->tensor.stored, offset, size, out);
    if (offset == 0)
        YK_TRY(dequantize(t));
    const size_t width = yk_dtype_size(towers->dequantized_dtype);
    yk_convert(out, towers->dequantized_dtype, towers->dequantized + (size_t)offset / width, YK_F32,
               (size_t)size / width);
    return YOKE_OK;
}

/* `tensor` borrows its name. */
static int add_tensor(yk_towers *towers, yk_hub_tensor tensor, const char *type, const void *memory)
{
    const int64_t bits = yk_type_bits(type);
    if (bits < 8 || bits % 8 != 0 || strlen(type) >= sizeof(((tower_tensor){0}).type))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "tensor \"%s\" has the type %s, which yoke cannot save; use the model in "
                       "16 bits",
                       yk_printable(tensor.info.name).text, yk_printable(type).text);
    YK_TRY(yk_list_reserve(&towers->tensors, 1));
    tower_tensor *t = yk_alloc(1, sizeof *t);
    if (!t)
        return YOKE_ENOMEM;
    towers->tensors.items[towers->tensors.count++] = t;
    *t =
        (tower_tensor){.verbatim = {.type = t->type, .element_size = bits / 8, .read = read_tensor},
                       .towers = towers,
                       .tensor = tensor,
                       .memory = memory};
    snprintf(t->type, sizeof t->type, "%s", type);
    t->tensor.info.verbatim = &t->verbatim;
    t->tensor.info.name = yk_format("%s", tensor.info.name);
    return t->tensor.info.name ? YOKE_OK : YOKE_ENOMEM;
}

static int add_stored(yk_towers *towers, size_t index)
{
    yk_hub_tensor tensor = {.info = *yk_weights_at(towers->files, index),
                            .param = &towers->layer,
                            .files = towers->files,
                            .stored = index};
    YK_TRY(yk_bnb_find_unlisted(towers->model, &tensor));
    const char *type = !tensor.prequantized                  ? yk_weights_type(towers->files, index)
                       : towers->dequantized_dtype == YK_F16 ? "F16"
                                                             : "BF16";
    return add_tensor(towers, tensor, type, NULL);
}

static int add_files(yk_towers *towers, yk_repo *repo)
{
    YK_TRY(yk_weights_open(&towers->files, repo, YK_WHOLE_MODEL));
    for (size_t i = 0; i < yk_weights_count(towers->files); i++) {
        const char *name = yk_weights_at(towers->files, i)->name;
        if (yk_is_in_tower(towers->model->config->wrapper, name) && !yk_bnb_is_extra_entry(name))
            YK_TRY(add_stored(towers, i));
    }
    return YOKE_OK;
}

static int add_given(yk_towers *towers, const yoke_tower_tensor *given)
{
    yk_hub_tensor tensor = {.info = {.name = given->name, .rank = given->rank}};
    if (given->rank < 0 || given->rank > YK_MAX_RANK || !given->data ||
        !yk_is_in_tower(towers->model->config->wrapper, given->name))
        return yk_fail(
            YOKE_EINVALID,
            "\"%s\" must be a tensor of the model's towers, with values and a rank of up "
            "to %d",
            yk_printable(given->name).text, YK_MAX_RANK);
    for (int i = 0; i < given->rank; i++)
        tensor.info.shape[i] = given->shape[i];
    return add_tensor(towers, tensor, given->type, given->data);
}

/* A processor's files overrule each other, so they all come from one place. */
static int read_processor(yk_towers *towers, yk_repo *repo)
{
    if (!repo || json_object_size(towers->processor))
        return YOKE_OK;
    for (size_t i = 0; i < YK_COUNT(processor_files); i++) {
        YK_AUTO_FREE char *path = NULL;
        YK_AUTO_FREE char *text = NULL;
        size_t size;
        YK_TRY(yk_repo_find(repo, processor_files[i], &path));
        if (!path)
            continue;
        YK_TRY(yk_read_file(path, &text, &size));
        YK_TRY(
            yk_json_put(towers->processor, processor_files[i], json_stringn_nocheck(text, size)));
    }
    return YOKE_OK;
}

/* A model in the caller's memory does not depend on the folder that it came from. */
static int try_processor(yk_towers *towers, const char *name, const yoke_options *options)
{
    yk_repo *repo = NULL;
    int status = yk_repo_open(&repo, name, options);
    if (!status)
        status = read_processor(towers, repo);
    yk_repo_close(repo);
    if (status && status != YOKE_ENOMEM)
        yk_log_warning("the saved model will lack its processor's files: %s", yoke_error_last());
    return status == YOKE_ENOMEM ? status : YOKE_OK;
}

int yk_towers_open(yoke_model *model, yk_repo *repo, yk_repo *adapter, const yk_given_towers *given,
                   const yoke_options *options)
{
    if (!model->config->wrapper)
        return YOKE_OK;
    yk_towers *towers = model->towers = yk_alloc(1, sizeof *towers);
    if (!towers)
        return YOKE_ENOMEM;
    *towers = (yk_towers){
        .model = model,
        .layer.kind = YK_LINEAR,
        .processor = json_object(),
        .dequantized_dtype = yk_config_dtype(model->config) == YK_F16 ? YK_F16 : YK_BF16,
    };
    if (repo) {
        YK_TRY(add_files(towers, repo));
        YK_TRY(read_processor(towers, adapter));
        return read_processor(towers, repo);
    }
    if (!given->is_set) {
        yk_log_warning("yoke makes only the text model of a %s, so the saved model will lack the "
                       "towers",
                       model->config->wrapper->model_type);
        return YOKE_OK;
    }
    for (size_t i = 0; i < given->count; i++)
        YK_TRY(add_given(towers, &given->tensors[i]));
    return given->processor ? try_processor(towers, given->processor, options) : YOKE_OK;
}

void yk_towers_free(yk_towers *towers)
{
    if (!towers)
        return;
    for (size_t i = 0; i < towers->tensors.count; i++) {
        free((char *)towers->tensors.items[i]->tensor.info.name);
        free(towers->tensors.items[i]);
    }
    free((void *)towers->tensors.items);
    free(towers->dequantized);
    json_decref(towers->processor);
    yk_weights_close(towers->files);
    free(towers);
}

size_t yk_towers_count(const yk_towers *towers)
{
    return towers ? towers->tensors.count : 0;
}

const yk_tensor_info *yk_towers_at(const yk_towers *towers, size_t index)
{
    return &towers->tensors.items[index]->tensor.info;
}

bool yk_towers_have_older_naming(const yk_towers *towers)
{
    return towers && towers->files && yk_has_older_naming(towers->files);
}

int yk_towers_save_processor(const yk_towers *towers, const char *folder)
{
    const char *name;
    json_t *text;
    json_object_foreach (towers ? towers->processor : NULL, name, text) {
        YK_AUTO_FREE char *path = yk_path_join(folder, name);
        YK_TRY(path ? yk_write_file(path, json_string_value(text), json_string_length(text))
                    : YOKE_ENOMEM);
    }
    return YOKE_OK;
}
