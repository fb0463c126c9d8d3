/* Groups parameters into units, and decides what this rank holds of each, and where. */
#include <string.h>

#include "autograd/params.h"

int yk_slot_of(const yk_sharing *sharing, int section)
{
    /* The embedding and the head may be far larger than a block, so they share one. */
    return (section ? section : sharing->starts[sharing->stages] - 1) % 2;
}

static int stage_of(const yk_sharing *sharing, int section)
{
    int stage = 0;
    while (sharing->starts[stage + 1] <= section)
        stage++;
    return stage;
}

/* Only the fields that tell units apart. One that no op was seen to read goes everywhere. */
static yk_unit kind_of_unit(const yk_params *params, const yk_param *param)
{
    const yk_sharing *s = &params->sharing;
    bool is_traced = param->first_section >= 0, is_vector = yk_is_vector(param);
    yk_unit unit = {.frozen = param->frozen,
                    .is_vectors = is_vector,
                    .read_as_master = is_vector || !is_traced || param->read_as_master,
                    .read_as_working = is_vector || !is_traced || param->read_as_working,
                    .dtype = yk_master_dtype(params, param)};
    int first = is_traced ? stage_of(s, param->first_section) : 0;
    int last = is_traced ? stage_of(s, param->last_section) : s->stages - 1;
    if (first != last) {
        unit.reach = is_traced && !param->in_blocks ? YK_AT_BOTH_ENDS : YK_IN_ALL_STAGES;
        unit.section = -1;
    } else if (param->first_section != param->last_section ||
               (unit.read_as_master && unit.read_as_working)) {
        unit.reach = YK_IN_ONE_STAGE;
        unit.stage = first;
        unit.section = s->starts[first];
    } else {
        unit.stage = first;
        unit.section = param->first_section;
    }
    return unit;
}

static int64_t sort_key(const yk_unit *unit)
{
    return (int64_t)unit->frozen << 48 | (int64_t)(unit->section + 1) << 8 | unit->reach << 3 |
           unit->is_vectors << 2 | unit->read_as_master << 1 | unit->read_as_working;
}

/* Where a unit of that kind is in the list, or belongs. */
static size_t place_of(const yk_params *params, const yk_unit *kind)
{
    size_t low = 0, high = params->units.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sort_key(&params->units.items[middle]) < sort_key(kind))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int make_units(yk_params *params)
{
    params->units.count = 0;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_unit kind = kind_of_unit(params, params->list.items[i]);
        size_t at = place_of(params, &kind);
        if (at < params->units.count && sort_key(&params->units.items[at]) == sort_key(&kind))
            continue;
        YK_TRY(yk_list_reserve(&params->units, 1));
        yk_unit *units = params->units.items;
        memmove(units + at + 1, units + at, (params->units.count++ - at) * sizeof *units);
        units[at] = kind;
    }
    return YOKE_OK;
}

static void number_elements(yk_params *params)
{
    yk_unit *units = params->units.items;
    for (size_t i = 0; i < params->list.count; i++) {
        yk_param *param = params->list.items[i];
        const yk_unit kind = kind_of_unit(params, param);
        param->unit = place_of(params, &kind);
        param->offset = units[param->unit].size;
        units[param->unit].size += param->size;
    }
    params->trained_size = 0;
    params->trained_units = 0;
    for (size_t i = 0; i < params->units.count; i++) {
        units[i].first = i ? units[i - 1].first + units[i - 1].size : 0;
        units[i].size =
            yk_round_up(units[i].size, (int64_t)YK_ALIGNED_ELEMENTS * params->sharing.replicas);
        params->trained_size += units[i].frozen ? 0 : units[i].size;
        params->trained_units += !units[i].frozen;
    }
    for (size_t i = 0; i < params->list.count; i++)
        params->list.items[i]->offset += units[params->list.items[i]->unit].first;
}

/* Vectors are too small to be worth sharding, and what several sections read cannot come and go. */
static int level_of(const yk_sharing *s, const yk_unit *unit)
{
    int most = unit->is_vectors || s->replicas == 1 ? 0 : unit->reach == YK_IN_ONE_SECTION ? 3 : 1;
    int level = YK_MIN(s->zero, most);
    return unit->frozen && level < 3 ? 0 : level;
}

static int lightest(const int64_t *loads, int count)
{
    int best = 0;
    for (int i = 1; i < count; i++)
        best = loads[i] < loads[best] ? i : best;
    return best;
}

static int divide(yk_params *params)
{
    const yk_sharing *s = &params->sharing;
    YK_AUTO_FREE int64_t *loads = yk_alloc((size_t)s->replicas, sizeof *loads);
    if (!loads)
        return YOKE_ENOMEM;
    for (yk_unit *u = params->units.items; u < params->units.items + params->units.count; u++) {
        u->is_held = u->stage == s->stage || u->reach == YK_IN_ALL_STAGES ||
                     (u->reach == YK_AT_BOTH_ENDS && s->stage == s->stages - 1);
        u->level = level_of(s, u);
        u->owner = YK_EVEN_PARTS;
        u->has_copy = u->dtype != params->dtype && u->read_as_working;
        if (!u->is_held)
            continue;
        if (s->keeps_units_whole && u->level && !u->frozen)
            loads[u->owner = lightest(loads, s->replicas)] += u->size;
        const yk_range whole = {0, u->size};
        u->own = u->level ? yk_part_of(u->size, u->owner, s->replica, s->replicas) : whole;
        u->kept = u->level == 3 || (u->has_copy && !u->read_as_master) ? u->own : whole;
    }
    return YOKE_OK;
}

static size_t take(size_t *used, int64_t count, size_t width)
{
    *used += (size_t)count * width;
    return *used - (size_t)count * width;
}

/* Lays each section's units of `level` or more side by side in its slot, after `*used`. */
static void fill_slots(yk_params *params, int level, size_t *used)
{
    const yk_sharing *s = &params->sharing;
    for (int slot = 0; slot < 2; slot++) {
        size_t start = *used;
        for (int section = s->starts[s->stage]; section < s->starts[s->stage + 1]; section++) {
            size_t at = start;
            for (size_t i = 0; i < params->units.count && yk_slot_of(s, section) == slot; i++) {
                yk_unit *u = &params->units.items[i];
                if (u->section != section || u->level < level)
                    continue;
                if (level == 3)
                    u->master_at = u->working_at =
                        take(&at, u->size, yk_dtype_size(u->has_copy ? params->dtype : u->dtype));
                else if (!u->frozen)
                    u->grad_at = (int64_t)take(&at, u->size, 1);
            }
            *used = YK_MAX(*used, at);
        }
    }
}

static void place(yk_params *params)
{
    size_t bytes = 0, grads = 0, owned = 0;
    for (yk_unit *u = params->units.items; u < params->units.items + params->units.count; u++) {
        if (!u->is_held)
            continue;
        u->kept_at = u->master_at = u->working_at =
            take(&bytes, u->kept.count, yk_dtype_size(u->dtype));
        if (u->has_copy && u->level < 3)
            u->working_at = take(&bytes, u->size, yk_dtype_size(params->dtype));
        if (u->frozen)
            continue;
        u->grad_at = (int64_t)take(&grads, u->level < 2 ? u->size : u->own.count, 1);
        u->sum_at = u->grad_at + (u->level < 2 ? u->own.first : 0);
        u->state_at = (int64_t)take(&owned, u->own.count, 1);
    }
    fill_slots(params, 3, &bytes);
    fill_slots(params, 2, &grads);
    params->bytes = YK_MAX(bytes, YK_DEVICE_ALIGNMENT);
    params->grad_size = (int64_t)YK_MAX(grads, YK_ALIGNED_ELEMENTS);
    params->own_size = (int64_t)owned;
}

int yk_params_lay_out(yk_params *params, yk_sharing sharing)
{
    params->sharing = sharing;
    YK_TRY(make_units(params));
    number_elements(params);
    YK_TRY(divide(params));
    place(params);
    return YOKE_OK;
}
