#include "weights/bitsandbytes.h"

#include <math.h>

#include "base/printable.h"
#include "weights/quantizer.h"

#define NF4_STATE "weight.quant_state.bitsandbytes__nf4"
#define FP4_STATE "weight.quant_state.bitsandbytes__fp4"

/* The codes may be stored as elements of any type, and then fill up the last of those. */
enum { WIDEST_STORAGE = 8, LONGEST_STATE = 4096 };

/* A layer's entries are the caller's if there are no `files`. */
typedef struct {
    const yoke_model *model;
    const yoke_model_source *given;
    const yk_weights *files;
    const char *name; /* X.weight, as they spell it */
    yk_quantized_shape shape;
} layer;

typedef struct {
    char name[320];
    int64_t size;      /* in bytes, or -1 if there is no such entry */
    const void *bytes; /* the caller's, until it is asked again */
    size_t index;      /* in the files */
} entry;

static layer layer_of(const yoke_model *model, const yoke_model_source *given,
                      const yk_hub_tensor *tensor, yk_prequantized where)
{
    const yk_weights *files = where == YK_PREQUANTIZED_IN_FILES ? tensor->files : NULL;
    return (layer){.model = model,
                   .given = given,
                   .files = files,
                   .name = files ? yk_weights_at(files, tensor->stored)->name : tensor->info.name,
                   .shape = yk_quantized_shape_of(tensor)};
}

static int find_entry(const layer *l, const char *ending, entry *e)
{
    *e = (entry){.size = -1};
    snprintf(e->name, sizeof e->name, "%.*s%s", (int)(strlen(l->name) - strlen("weight")), l->name,
             ending);
    if (!l->files) {
        size_t size = 0;
        const int status = l->given->supply_raw(e->name, &e->bytes, &size, l->given->user);
        e->size = e->bytes ? (int64_t)size : -1;
        return YK_MIN(status, YOKE_OK);
    }
    const ptrdiff_t index = yk_weights_find(l->files, e->name);
    e->index = (size_t)index;
    e->size = index < 0 ? -1 : yk_weights_size(l->files, e->index);
    return YOKE_OK;
}

static int copy_entry(const layer *l, const entry *e, int64_t size, void *out)
{
    if (l->files)
        return yk_weights_read_bytes(l->files, e->index, size, out);
    if (e->bytes)
        memcpy(out, e->bytes, (size_t)size);
    return YOKE_OK;
}

static const char *source_of(const layer *l)
{
    return l->model->source ? l->model->source : "the model";
}

static int damaged(const layer *l, const entry *e, const char *problem)
{
    return yk_fail(YOKE_EINVALID,
                   "%s: the quantized weights are damaged: \"%s\" %s; get them again, or quantize "
                   "the model anew",
                   source_of(l), yk_printable(e->name).text, problem);
}

/* An entry of `size` bytes, and up to `spare` more. It is only checked if `out` is NULL. */
static int read_bytes(const layer *l, const char *ending, int64_t size, int64_t spare, void *out)
{
    entry e;
    YK_TRY(find_entry(l, ending, &e));
    if (e.size < 0)
        return damaged(l, &e, "is missing");
    if (e.size < size || e.size > size + spare) {
        char problem[160];
        snprintf(problem, sizeof problem,
                 "has %lld bytes, where a layer of %lld inputs and %lld outputs needs %lld",
                 (long long)e.size, (long long)l->shape.cols, (long long)l->shape.rows,
                 (long long)size);
        return damaged(l, &e, problem);
    }
    return out ? copy_entry(l, &e, size, out) : YOKE_OK;
}

/* The same for `count` floats, which a file may hold in 16 bits. */
static int read_floats(const layer *l, const char *ending, int64_t count, float *out)
{
    entry e;
    yk_dtype dtype = YK_F32;
    YK_TRY(find_entry(l, ending, &e));
    if (l->files && e.size >= 0 && !yk_weights_dtype(l->files, e.index, &dtype))
        return damaged(l, &e, "does not hold floats");
    YK_TRY(read_bytes(l, ending, count * (int64_t)yk_dtype_size(dtype), 0, l->files ? NULL : out));
    if (l->files && out)
        YK_TRY(yk_weights_read(l->files, e.index, 0, count, out));
    for (int64_t i = 0; out && i < count; i++)
        if (!isfinite(out[i]))
            return damaged(l, &e, "is not finite");
    return YOKE_OK;
}

static int check_shape(const layer *l, int64_t rows, int64_t cols)
{
    if (rows == l->shape.rows && cols == l->shape.cols)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "%s: the quantized tensor \"%s\" is [%lld, %lld], but %s calls for [%lld, "
                   "%lld]; use the config that was saved with these weights",
                   source_of(l), yk_printable(l->name).text, (long long)rows, (long long)cols,
                   l->model->config->path, (long long)l->shape.rows, (long long)l->shape.cols);
}

static int check_block(const layer *l, const json_t *size, int wanted)
{
    if (json_integer_value(size) == wanted)
        return YOKE_OK;
    return yk_fail(YOKE_EUNSUPPORTED,
                   "%s: \"%s\" is quantized in blocks of %lld, and yoke has only those of %d; use "
                   "the model that it was made from, with --load_in_4bit",
                   source_of(l), yk_printable(l->name).text, (long long)json_integer_value(size),
                   wanted);
}

/* `*state` stays NULL if the entry is missing, or no JSON. */
static int parse_state(const layer *l, bool is_fp4, entry *e, json_t **state)
{
    char text[LONGEST_STATE];
    json_error_t error;
    YK_TRY(find_entry(l, is_fp4 ? FP4_STATE : NF4_STATE, e));
    if (e->size <= 0 || e->size > LONGEST_STATE)
        return YOKE_OK;
    YK_TRY(copy_entry(l, e, e->size, text));
    return yk_json_try(text, (size_t)e->size, 0, state, &error);
}

/* Checks a 4-bit layer's JSON. `*offset` is that of its nested scales, or NaN if it has none. */
static int read_state(const layer *l, bool is_fp4, float *offset)
{
    entry e;
    json_auto_t *state = NULL;
    YK_TRY(parse_state(l, is_fp4, &e, &state));
    json_int_t rows, cols;
    json_t *block, *nested_block = NULL;
    double mean = NAN;
    if (json_unpack(state, "{s[II!] so s?o s?F}", "shape", &rows, &cols, "blocksize", &block,
                    "nested_blocksize", &nested_block, "nested_offset", &mean) != 0 ||
        !nested_block != !isfinite((float)mean))
        return damaged(l, &e, "is not the JSON that bitsandbytes writes");
    *offset = nested_block ? (float)mean : NAN;
    YK_TRY(check_shape(l, rows, cols));
    YK_TRY(check_block(l, block, YK_4BIT_BLOCK));
    return nested_block ? check_block(l, nested_block, YK_NESTED_BLOCK) : YOKE_OK;
}

/* These two only check the entries whose arrays are NULL. */
static int read_4bit(const layer *l, bool is_fp4, const yk_quantized_tensor *out)
{
    const int64_t count = l->shape.rows * l->shape.cols, blocks = yk_ceil_div(count, YK_4BIT_BLOCK);
    YK_TRY(read_bytes(l, "weight", yk_ceil_div(count, 2), WIDEST_STORAGE - 1, out->values));
    YK_TRY(read_floats(l, "weight.quant_map", YK_4BIT_LEVELS, out->levels));
    if (out->shape.quantization == YK_4BIT)
        return read_floats(l, "weight.absmax", blocks, out->scales);
    YK_TRY(read_bytes(l, "weight.absmax", blocks, 0, out->scale_codes));
    YK_TRY(
        read_floats(l, "weight.nested_absmax", yk_ceil_div(blocks, YK_NESTED_BLOCK), out->scales));
    YK_TRY(read_floats(l, "weight.nested_quant_map", YK_NESTED_LEVELS, out->scale_levels));
    return out->scale_offset ? read_state(l, is_fp4, out->scale_offset) : YOKE_OK;
}

static int read_8bit(const layer *l, const yk_quantized_tensor *out)
{
    YK_TRY(read_bytes(l, "weight", l->shape.rows * l->shape.cols, 0, out->values));
    YK_TRY(read_floats(l, "SCB", l->shape.rows, out->scales));
    for (int64_t row = 0; out->scales && row < l->shape.rows; row++)
        out->scales[row] = yk_int8_scale(out->scales[row]);
    return YOKE_OK;
}

/* Early releases could save the tiles of a GPU's own layout, for which the format is not 0. */
static int check_row_major(const layer *l)
{
    entry e;
    uint8_t format = 0;
    YK_TRY(find_entry(l, "weight_format", &e));
    if (e.size > 0)
        YK_TRY(copy_entry(l, &e, 1, &format));
    if (format == 0)
        return YOKE_OK;
    return yk_fail(YOKE_EUNSUPPORTED,
                   "%s: \"%s\" is stored in tiles, not by rows; use the model that it was made "
                   "from, with --load_in_8bit",
                   source_of(l), yk_printable(l->name).text);
}

static int find_in(const layer *l, yk_hub_tensor *tensor)
{
    entry nf4, fp4, absmax, scb;
    YK_TRY(find_entry(l, NF4_STATE, &nf4));
    YK_TRY(find_entry(l, FP4_STATE, &fp4));
    YK_TRY(find_entry(l, "weight.absmax", &absmax));
    YK_TRY(find_entry(l, "SCB", &scb));
    if (nf4.size >= 0 || fp4.size >= 0) {
        float offset;
        tensor->is_fp4 = fp4.size >= 0;
        YK_TRY(read_state(l, tensor->is_fp4, &offset));
        tensor->quantization = isnan(offset) ? YK_4BIT : YK_4BIT_NESTED;
        return read_4bit(l, tensor->is_fp4,
                         &(yk_quantized_tensor){.shape.quantization = tensor->quantization});
    }
    if (absmax.size >= 0)
        return damaged(l, &absmax, "has no quant_state beside it");
    if (scb.size < 0)
        return YOKE_OK;
    tensor->quantization = YK_INT8;
    const yk_tensor_info *stored = l->files ? yk_weights_at(l->files, tensor->stored) : NULL;
    if (stored && stored->rank == 2)
        YK_TRY(check_shape(l, stored->shape[0], stored->shape[1]));
    YK_TRY(check_row_major(l));
    return read_8bit(l, &(yk_quantized_tensor){0});
}

int yk_bnb_find(const yoke_model *model, const yoke_model_source *given, yk_hub_tensor *tensor)
{
    const yk_prequantized places[] = {YK_PREQUANTIZED_BY_CALLER, YK_PREQUANTIZED_IN_FILES};
    const bool exists[] = {given->supply_raw != NULL, tensor->files != NULL};
    for (size_t i = 0; i < YK_COUNT(places) && !tensor->prequantized; i++) {
        const layer l = layer_of(model, given, tensor, places[i]);
        if (exists[i])
            YK_TRY(find_in(&l, tensor));
        if (tensor->quantization != YK_UNQUANTIZED)
            tensor->prequantized = places[i];
    }
    return YOKE_OK;
}

int yk_bnb_find_unlisted(const yoke_model *model, yk_hub_tensor *tensor)
{
    if (!yk_ends_with(tensor->info.name, ".weight") || tensor->info.rank != 2)
        return YOKE_OK;
    const yoke_model_source none = {0};
    const layer l = layer_of(model, &none, tensor, YK_PREQUANTIZED_IN_FILES);
    json_auto_t *state = NULL;
    entry e;
    for (int is_fp4 = 0; is_fp4 < 2 && !state; is_fp4++)
        YK_TRY(parse_state(&l, is_fp4, &e, &state));
    for (size_t i = 0; state && i < 2; i++) {
        const json_t *size = json_array_get(json_object_get(state, "shape"), i);
        tensor->info.shape[i] = YK_MIN(YK_MAX(json_integer_value(size), 1), INT32_MAX);
    }
    return yk_bnb_find(model, &none, tensor);
}

int yk_bnb_read(const yoke_model *model, const yoke_model_source *given,
                const yk_hub_tensor *tensor, const yk_quantized_tensor *out)
{
    const layer l = layer_of(model, given, tensor, tensor->prequantized);
    return tensor->quantization == YK_INT8 ? read_8bit(&l, out)
                                           : read_4bit(&l, tensor->is_fp4, out);
}

bool yk_bnb_is_extra_entry(const char *entry_name)
{
    static const char *const endings[] = {
        "." NF4_STATE,           "." FP4_STATE, ".weight.absmax", ".weight.quant_map",
        ".weight.nested_absmax", ".SCB",        ".weight_format", ".weight.nested_quant_map"};
    for (size_t i = 0; i < YK_COUNT(endings); i++)
        if (yk_ends_with(entry_name, endings[i]))
            return true;
    return false;
}
