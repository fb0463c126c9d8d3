#include "optim/torch_groups.h"

typedef struct {
    const yk_hub_tensor **items;
    size_t count;
} order;

/* Some text that need not end in NUL. */
typedef struct {
    const char *start;
    size_t length;
} word;

static word word_at(const char *text, const char *ends)
{
    return (word){.start = text, .length = strcspn(text, ends)};
}

static bool is_same_word(word a, word b)
{
    return a.length == b.length && !strncmp(a.start, b.start, a.length);
}

/* The length of the name's start without its last part. */
static size_t scope_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) + 1 : 0;
}

/* The part of a tensor's name that follows a scope of `depth` characters. */
static word child_of(const yk_hub_tensor *tensor, size_t depth)
{
    return word_at(tensor->info.name + depth, ".");
}

/* Its place in a list that ends at a semicolon, or -1. */
static int place_in_list(const char *list, word name)
{
    for (int place = 0; *list && *list != ';'; place++) {
        const word listed = word_at(list, " ;");
        if (is_same_word(listed, name))
            return place;
        list += listed.length + (list[listed.length] == ' ');
    }
    return -1;
}

/* `children` has a tensor for each of a module's children. */
static void sort_by_list(order children, size_t depth, const char *list)
{
    for (size_t i = 0; i < children.count; i++) {
        int least = place_in_list(list, child_of(children.items[i], depth));
        for (size_t j = i + 1; least >= 0 && j < children.count; j++) {
            const yk_hub_tensor *later = children.items[j];
            const int place = place_in_list(list, child_of(later, depth));
            if (place >= 0 && place < least) {
                children.items[j] = children.items[i];
                children.items[i] = later;
                least = place;
            }
        }
    }
}

/* Whether a tensor's scope of `depth` characters is the module called `name`. */
static bool is_in_module(const yk_hub_tensor *tensor, size_t depth, word name)
{
    return depth > 0 && is_same_word((word){.start = tensor->info.name, .length = depth - 1}, name);
}

static void sort_by_lists(order children, size_t depth, const char *lists)
{
    for (const char *list = lists; list && *list; list += *list == ';') {
        const word module = word_at(list, ":;");
        if (list[module.length] != ':')
            sort_by_list(children, depth, list);
        else if (is_in_module(children.items[0], depth, module))
            sort_by_list(children, depth, list + module.length + 1);
        list += strcspn(list, ";");
    }
}

typedef struct {
    const char *lists, *newer_lists;
    const yk_hub_tensor **spare; /* room for all tensors, twice */
} arrangement;

/* Brings together the tensors of each child of one module, and sorts the children. So LoRA's
 * factors, which lie at the catalog's end, join their layers. */
static void arrange_children(const arrangement *how, order module, size_t depth)
{
    order children = {.items = how->spare}, sorted = {.items = how->spare + module.count};
    for (size_t i = 0; i < module.count; i++) {
        size_t known = 0;
        while (known < children.count && !is_same_word(child_of(children.items[known], depth),
                                                       child_of(module.items[i], depth)))
            known++;
        if (known == children.count)
            children.items[children.count++] = module.items[i];
    }
    sort_by_lists(children, depth, how->lists);
    sort_by_lists(children, depth, how->newer_lists);
    for (size_t child = 0; child < children.count; child++)
        for (size_t i = 0; i < module.count; i++)
            if (is_same_word(child_of(children.items[child], depth),
                             child_of(module.items[i], depth)))
                sorted.items[sorted.count++] = module.items[i];
    for (size_t i = 0; i < sorted.count; i++)
        module.items[i] = sorted.items[i];
}

/* The same at all levels. */
static void arrange(const arrangement *how, order module, size_t depth)
{
    arrange_children(how, module, depth);
    for (size_t first = 0, end; first < module.count; first = end) {
        const word child = child_of(module.items[first], depth);
        bool has_children = true;
        for (end = first;
             end < module.count && is_same_word(child, child_of(module.items[end], depth)); end++)
            has_children &= module.items[end]->info.name[depth + child.length] == '.';
        if (has_children)
            arrange(how, (order){module.items + first, end - first}, depth + child.length + 1);
    }
}

/* Biases and LayerNorms have never decayed. Other norms were added in two steps. */
typedef enum { ALL_NORMS, NAMED_LAYERNORM, ONLY_LAYERNORM, DECAY_RULES } decay_rule;

static bool is_layer_norm(const yk_catalog *catalog, const yk_hub_tensor *gain)
{
    const yk_hub_tensor *next = gain + 1;
    return next < catalog->tensors.items + catalog->tensors.count && next->param->kind == YK_BIAS &&
           !strncmp(next->info.name, gain->info.name, scope_length(gain->info.name));
}

static bool decays(const yk_catalog *catalog, const yk_hub_tensor *tensor, decay_rule rule)
{
    if (tensor->param->kind != YK_GAIN)
        return yk_decays(tensor->param);
    if (rule == ALL_NORMS || is_layer_norm(catalog, tensor))
        return false;
    return rule == ONLY_LAYERNORM || !strstr(tensor->info.name, "layernorm");
}

/* Loading a fixed table may make it require a gradient. It never gets one, but has a place. */
static bool is_fixed_table(const yk_hub_tensor *tensor)
{
    return yk_is_fixed(tensor) && !tensor->is_buffer;
}

static int add_groups(const yk_catalog *catalog, order o, decay_rule rule, bool with_fixed_tables,
                      json_t *ways)
{
    json_auto_t *groups = json_pack("[[][]]");
    for (size_t i = 0; groups && i < o.count; i++) {
        const yk_hub_tensor *tensor = o.items[i];
        const bool is_fixed = is_fixed_table(tensor);
        if (is_fixed ? with_fixed_tables : !tensor->param->frozen)
            YK_TRY(yk_json_push(
                json_array_get(groups, is_fixed || decays(catalog, tensor, rule) ? 0 : 1),
                json_string(tensor->info.name)));
    }
    return yk_json_push(ways, json_incref(groups));
}

int yk_list_trainers_groups(const yoke_model *model, json_t *ways)
{
    const yk_catalog *catalog = &model->catalog;
    const yk_family *family = model->config->family;
    order o = {.count = catalog->tensors.count};
    YK_AUTO_FREE const yk_hub_tensor **items =
        (const yk_hub_tensor **)yk_alloc(3 * o.count, sizeof(void *));
    if (!items)
        return YOKE_ENOMEM;
    o.items = items;
    bool has_fixed_tables = false;
    for (size_t i = 0; i < o.count; i++) {
        items[i] = &catalog->tensors.items[i];
        has_fixed_tables |= is_fixed_table(items[i]);
    }
    arrangement how = {.lists = family->torch_order, .spare = items + o.count};
    for (int version = 0; version < (family->newer_torch_order ? 2 : 1); version++) {
        how.newer_lists = version ? family->newer_torch_order : NULL;
        arrange(&how, o, 0);
        for (decay_rule rule = ALL_NORMS; rule < DECAY_RULES; rule++)
            for (int with_fixed = 0; with_fixed <= has_fixed_tables; with_fixed++)
                YK_TRY(add_groups(catalog, o, rule, with_fixed, ways));
    }
    return YOKE_OK;
}
