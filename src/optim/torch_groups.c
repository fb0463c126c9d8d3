#include "optim/torch_groups.h"

#include "hub/layout.h"

/* The catalog lists tensors in the order of their use. In `transformers` these come after the rest
 * of the module that holds theirs, */
#define LAST_IN_PARENT                                                                       \
    "@(*.@(input_layernorm|post_attention_layernorm|q_norm|k_norm|relative_attention_bias)|" \
    "*.layer.[0-9].layer_norm).weight"

/* and these before the rest of their own. */
#define FIRST_IN_MODULE "@(cls.predictions|lm_head).bias"

/* From version 5 on, RoBERTa's positions come last in its embeddings, and XLM-RoBERTa's head comes
 * before the model. */
typedef struct {
    bool positions_last, head_first;
} variant;

typedef struct {
    const yk_hub_tensor **items;
    size_t count;
} order;

static void move(order o, size_t from, size_t to)
{
    const yk_hub_tensor *moved = o.items[from];
    for (; from < to; from++)
        o.items[from] = o.items[from + 1];
    for (; from > to; from--)
        o.items[from] = o.items[from - 1];
    o.items[to] = moved;
}

/* The length of the name's start without its last `levels` parts, up to and with a dot. */
static size_t scope_length(const char *name, int levels)
{
    size_t length = strlen(name);
    while (length > 0 && (name[length - 1] != '.' || --levels > 0))
        length--;
    return length;
}

static size_t place_of(order o, const yk_hub_tensor *tensor)
{
    size_t place = 0;
    while (o.items[place] != tensor)
        place++;
    return place;
}

/* Moves the tensor to the end of those whose names start as its own does, or to their start. */
static void move_in_scope(order o, const yk_hub_tensor *tensor, int levels, bool to_end)
{
    const char *name = tensor->info.name;
    const size_t from = place_of(o, tensor), length = scope_length(name, levels);
    size_t first = o.count, last = 0;
    for (size_t i = 0; i < o.count; i++) {
        if (i != from && !strncmp(o.items[i]->info.name, name, length)) {
            first = YK_MIN(first, i);
            last = i;
        }
    }
    if (first == o.count)
        return;
    move(o, from, to_end ? last + (last < from) : first - (first > from));
}

/* LoRA's factors lie at the catalog's end, and join their layers one by one. */
static void arrange(const yk_catalog *catalog, variant v, order *o)
{
    o->count = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++)
        if (!catalog->tensors.items[i].is_lora)
            o->items[o->count++] = &catalog->tensors.items[i];
    size_t in_head = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const char *name = tensor->info.name;
        if (tensor->is_lora)
            o->items[o->count++] = tensor;
        if (tensor->is_lora || yk_matches(LAST_IN_PARENT, name) ||
            (v.positions_last && yk_ends_with(name, ".position_embeddings.weight")))
            move_in_scope(*o, tensor, 2, true);
        else if (yk_matches(FIRST_IN_MODULE, name))
            move_in_scope(*o, tensor, 1, false);
    }
    for (size_t i = 0; v.head_first && i < o->count; i++)
        if (strncmp(o->items[i]->info.name, catalog->base_prefix, strlen(catalog->base_prefix)) !=
            0)
            move(*o, i, in_head++);
}

/* Biases and LayerNorms have never decayed. Other norms were added in two steps. */
typedef enum { ALL_NORMS, NAMED_LAYERNORM, ONLY_LAYERNORM, DECAY_RULES } decay_rule;

static bool is_layer_norm(const yk_catalog *catalog, const yk_hub_tensor *gain)
{
    const yk_hub_tensor *next = gain + 1;
    return next < catalog->tensors.items + catalog->tensors.count && next->param->kind == YK_BIAS &&
           !strncmp(next->info.name, gain->info.name, scope_length(gain->info.name, 1));
}

static bool decays(const yk_catalog *catalog, const yk_hub_tensor *tensor, decay_rule rule)
{
    if (tensor->param->kind != YK_GAIN)
        return !yk_is_vector(tensor->param);
    if (rule == ALL_NORMS || is_layer_norm(catalog, tensor))
        return false;
    return rule == ONLY_LAYERNORM || !strstr(tensor->info.name, "layernorm");
}

static int add_groups(const yk_catalog *catalog, order o, decay_rule rule, json_t *ways)
{
    json_auto_t *groups = json_pack("[[][]]");
    for (size_t i = 0; groups && i < o.count; i++)
        if (!o.items[i]->param->frozen)
            YK_TRY(yk_json_push(json_array_get(groups, decays(catalog, o.items[i], rule) ? 0 : 1),
                                json_string(o.items[i]->info.name)));
    return yk_json_push(ways, json_incref(groups));
}

int yk_list_trainers_groups(const yoke_model *model, json_t *ways)
{
    const yk_catalog *catalog = &model->catalog;
    const bool is_xlm = !strcmp(model->config->family->model_type, "xlm-roberta");
    const variant variants[] = {{0}, {.positions_last = true, .head_first = is_xlm}};
    const size_t variant_count = model->config->shape.positions_follow_pad ? 2 : 1;
    YK_AUTO_FREE const yk_hub_tensor **items =
        (const yk_hub_tensor **)yk_alloc(catalog->tensors.count, sizeof(void *));
    if (!items)
        return YOKE_ENOMEM;
    order o = {.items = items};
    for (size_t i = 0; i < variant_count; i++) {
        arrange(catalog, variants[i], &o);
        for (decay_rule rule = ALL_NORMS; rule < DECAY_RULES; rule++)
            YK_TRY(add_groups(catalog, o, rule, ways));
    }
    return YOKE_OK;
}
