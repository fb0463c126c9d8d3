#include "optim/torch_optimizer.h"

#include <math.h>

#include "base/printable.h"
#include "base/system.h"
#include "hub/layout.h"
#include "hub/torch_state.h"
#include "optim/bnb_moments.h"
#include "optim/moments.h"
#include "optim/state_list.h"
#include "optim/torch_groups.h"
#include "weights/torch_restore.h"

#define ONLY_WEIGHTS "delete that file to go on from the weights with a new optimizer"

enum { PIECE = 1 << 20 };

typedef struct {
    yk_optimizer *optimizer;
    const yk_torch_state *saved;
    const char *name; /* of the file */
    json_t *states, *groups;
} importer;

const char *yk_torch_optimizer_file(const char *folder)
{
    return yk_folder_has(folder, "optimizer.pt")    ? "optimizer.pt"
           : yk_folder_has(folder, "optimizer.bin") ? "optimizer.bin"
                                                    : NULL;
}

/* What the state holds. */

/* bitsandbytes numbers AdamW's moments. Adafactor does not factor a vector's, which here is a
 * matrix of one row. */
static const json_t *array_in(const json_t *state, const char *name)
{
    static const struct {
        const char *name, *other;
    } aliases[] = {{"exp_avg", "state1"},
                   {"exp_avg_sq", "state2"},
                   {"exp_avg_sq_row", "exp_avg_sq"},
                   {"exp_avg_sq_col", "exp_avg_sq"}};
    const json_t *array = json_object_get(state, name);
    for (size_t i = 0; i < YK_COUNT(aliases) && !array; i++)
        if (!strcmp(name, aliases[i].name))
            array = json_object_get(state, aliases[i].other);
    return array;
}

static bool is_empty(const json_t *state)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)state, key, value)
        if (!json_is_null(value))
            return false;
    return true;
}

static bool is_quantized(const importer *m, json_t *state)
{
    const char *key;
    json_t *value;
    json_object_foreach (state, key, value) {
        const yk_stored_tensor *tensor = yk_torch_state_tensor(m->saved, value);
        if (yk_matches("@(absmax*|qmap*|*quant_state*)", key) ||
            (yk_matches("exp_avg*", key) && !tensor) || (tensor && strchr(tensor->type, '8')))
            return true;
    }
    return false;
}

static int other_kind(const importer *m, const char *how, const char *key)
{
    return yk_fail(
        YOKE_EUNSUPPORTED,
        "%s is from another optimizer than %s: it has %s\"%s\"; give the same --optim as "
        "before, or " ONLY_WEIGHTS,
        m->name, m->optimizer->name, how, yk_printable(key).text);
}

static int check_kind(const importer *m, json_t *state)
{
    const yk_optimizer *optimizer = m->optimizer;
    const bool has_8bit_moments = yk_has_bnb_8bit_moments(m->saved, state);
    if (is_quantized(m, state) && !has_8bit_moments)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s has quantized state other than that of bitsandbytes' block-wise 8-bit "
                       "Adam, which yoke cannot take over; " ONLY_WEIGHTS,
                       m->name);
    const char *key;
    json_t *value;
    json_object_foreach (state, key, value) {
        bool is_known = json_is_null(value) || yk_matches("@(step|RMS)", key) ||
                        (has_8bit_moments && yk_matches("@(qmap|absmax)[12]", key));
        for (int i = 0; i < optimizer->array_count; i++)
            is_known |= array_in(state, optimizer->arrays[i].name) == value;
        if (!is_known)
            return other_kind(m, "", key);
    }
    for (int i = 0; i < optimizer->array_count; i++)
        if (!yk_torch_state_tensor(m->saved, array_in(state, optimizer->arrays[i].name)))
            return other_kind(m, "no ", optimizer->arrays[i].name);
    return YOKE_OK;
}

static int check_contents(const importer *m)
{
    bool is_sound = json_is_object(m->states) && json_is_array(m->groups);
    for (size_t i = 0; i < json_array_size(m->groups); i++)
        is_sound &= json_is_array(json_object_get(json_array_get(m->groups, i), "params"));
    if (!is_sound)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is not the state_dict() of one of PyTorch's optimizers; " ONLY_WEIGHTS,
                       m->name);
    const char *key;
    json_t *state;
    json_object_foreach (m->states, key, state) {
        YK_TRY(yk_unwrap_bnb_state(state));
        if (!is_empty(state))
            YK_TRY(check_kind(m, state));
    }
    return YOKE_OK;
}

/* Which tensor each parameter is. */

static const json_t *parameters_of(const importer *m, size_t group)
{
    return json_object_get(json_array_get(m->groups, group), "params");
}

/* NULL for a parameter that has never had a gradient. */
static json_t *state_of(const importer *m, const json_t *parameter)
{
    char number[24];
    snprintf(number, sizeof number, "%lld", (long long)json_integer_value(parameter));
    json_t *state = json_object_get(
        m->states, json_is_string(parameter) ? json_string_value(parameter) : number);
    return is_empty(state) ? NULL : state;
}

static bool has_shape_for(const importer *m, const json_t *state, const yk_hub_tensor *tensor)
{
    const yk_tensor_info *wanted = &tensor->info;
    for (int i = 0; i < m->optimizer->array_count; i++) {
        const yk_state_array *array = &m->optimizer->arrays[i];
        const yk_tensor_info *found =
            &yk_torch_state_tensor(m->saved, array_in(state, array->name))->info;
        const bool is_factor = array->length && wanted->rank > 1;
        if (is_factor ? found->rank != wanted->rank - 1 ||
                            yk_tensor_info_count(found) != yk_array_length(array, tensor)
                      : found->rank != wanted->rank ||
                            memcmp(found->shape, wanted->shape,
                                   (size_t)found->rank * sizeof *found->shape) != 0)
            return false;
    }
    return true;
}

static int check_sizes(const importer *m, const json_t *groups)
{
    if (json_array_size(groups) != json_array_size(m->groups))
        return yk_fail(YOKE_EINVALID, "it has %zu groups of parameters, and this run has %zu",
                       json_array_size(m->groups), json_array_size(groups));
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const size_t saved = json_array_size(parameters_of(m, i));
        const size_t own = json_array_size(json_array_get(groups, i));
        if (saved != own)
            return yk_fail(YOKE_EINVALID,
                           "its group %zu has %zu parameters, and this run's has %zu", i, saved,
                           own);
    }
    return YOKE_OK;
}

/* Fills `by_name` with each tensor's state. YOKE_EINVALID says that the groups do not fit. */
static int match(const importer *m, const json_t *groups, json_t *by_name)
{
    YK_TRY(check_sizes(m, groups));
    for (size_t i = 0; i < json_array_size(groups); i++) {
        for (size_t j = 0; j < json_array_size(parameters_of(m, i)); j++) {
            const char *name = json_string_value(json_array_get(json_array_get(groups, i), j));
            json_t *state = state_of(m, json_array_get(parameters_of(m, i), j));
            const yk_hub_tensor *tensor;
            if (!name || !state)
                continue;
            if (yk_find_tensor(m->optimizer->model, name, &tensor) ||
                !has_shape_for(m, state, tensor))
                return yk_fail(YOKE_EINVALID,
                               "parameter %zu of its group %zu cannot be this run's %s", j, i,
                               yk_printable(name).text);
            YK_TRY(yk_json_put(by_name, tensor->info.name, json_incref(state)));
        }
    }
    return YOKE_OK;
}

/* FSDP gives the parameters' names in place of their positions. */
static int add_own_names(const importer *m, json_t *ways)
{
    json_auto_t *groups = json_array();
    for (size_t i = 0; i < json_array_size(m->groups); i++) {
        YK_TRY(yk_json_push(groups, json_array()));
        for (size_t j = 0; j < json_array_size(parameters_of(m, i)); j++) {
            const char *name = json_string_value(json_array_get(parameters_of(m, i), j));
            if (!name)
                return YOKE_OK;
            YK_AUTO_FREE char *plain = yk_plain_name(name);
            YK_TRY(
                yk_json_push(json_array_get(groups, i), plain ? json_string_nocheck(plain) : NULL));
        }
    }
    return yk_json_push(ways, json_incref(groups));
}

/* Of the ways to read the file, all that fit must agree. The error is that of the first. */
static int match_any(const importer *m, const json_t *ways, json_t **found)
{
    char problem[512] = "";
    for (size_t i = 0; i < json_array_size(ways); i++) {
        json_auto_t *by_name = json_object();
        const int status = by_name ? match(m, json_array_get(ways, i), by_name) : YOKE_ENOMEM;
        if (status == YOKE_ENOMEM)
            return status;
        if (status && i == 0)
            snprintf(problem, sizeof problem, "%s", yoke_error_last());
        if (!status && *found && !json_equal(*found, by_name))
            return yk_fail(
                YOKE_EUNSUPPORTED,
                "the order of the parameters in %s depends on the release of "
                "`transformers`, and their shapes do not tell which; resume from a Python "
                "script, or " ONLY_WEIGHTS,
                m->name);
        if (!status && !*found)
            *found = json_incref(by_name);
    }
    if (*found)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "%s does not fit: %s. Train the same tensors in the same groups as before, "
                   "or " ONLY_WEIGHTS,
                   m->name, problem);
}

/* Trainer's groups also hold a wrapper's towers, which text gives no gradient and so no state. */
static int drop_idle_parameters(const importer *m)
{
    for (size_t i = 0; i < json_array_size(m->groups); i++) {
        json_t *group = json_array_get(m->groups, i);
        const json_t *all = parameters_of(m, i);
        json_auto_t *kept = json_array();
        for (size_t j = 0; j < json_array_size(all); j++)
            if (state_of(m, json_array_get(all, j)))
                YK_TRY(yk_json_push(kept, json_incref(json_array_get(all, j))));
        if (all)
            YK_TRY(yk_json_put(group, "params", json_incref(kept)));
    }
    return YOKE_OK;
}

static int find_states(const importer *m, const json_t *groups, json_t **by_name)
{
    json_auto_t *ways = json_array();
    YK_TRY(add_own_names(m, ways));
    if (!json_array_size(ways) && groups) {
        YK_TRY(yk_json_push(ways, json_incref((json_t *)groups)));
        const int status = match_any(m, ways, by_name);
        if (status != YOKE_EINVALID)
            return status;
    }
    if (!groups && json_array_size(ways))
        return match_any(m, ways, by_name);
    if (m->optimizer->model->config->wrapper && m->optimizer->array_count)
        YK_TRY(drop_idle_parameters(m));
    YK_TRY(yk_list_trainers_groups(m->optimizer->model, ways));
    return match_any(m, ways, by_name);
}

/* Reading it. */

static int count_updates(const importer *m, const json_t *by_name, int64_t usual, int64_t *updates)
{
    const yk_catalog *catalog = &m->optimizer->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const json_t *state = json_object_get(by_name, catalog->tensors.items[i].info.name);
        double count = state || !m->optimizer->array_count ? (double)usual : 0;
        if (json_object_get(state, "step"))
            YK_TRY(yk_torch_state_number(m->saved, json_object_get(state, "step"), &count));
        if (!(count >= 0 && count < 0x1p53))
            return yk_fail(YOKE_EINVALID, "%s is damaged: %s has no valid count of steps; %s",
                           m->name, catalog->tensors.items[i].info.name, YK_GET_IT_AGAIN);
        updates[i] = (int64_t)count;
    }
    return YOKE_OK;
}

/* The mean of a vector's second moments is its one row's. */
static int read_mean(const importer *m, const yk_stored_tensor *stored, float *buffer)
{
    const int64_t count = yk_tensor_info_count(&stored->info);
    double sum = 0;
    for (int64_t first = 0; first < count; first += PIECE) {
        const int64_t length = YK_MIN(count - first, PIECE);
        YK_TRY(yk_weight_file_read(&m->saved->file, stored, first, length, 1, buffer));
        for (int64_t i = 0; i < length; i++)
            sum += buffer[i];
    }
    buffer[0] = (float)(sum / (double)count);
    return YOKE_OK;
}

/* Where a piece of each of a tensor's arrays is read to, and its 8-bit moments are made. */
typedef struct {
    float arrays[YK_MOST_STATE_ARRAYS][PIECE];
    yk_moment_block blocks[PIECE / YK_UPDATE_BLOCK];
} staging;

/* Of an array with `whole` values. Without a state, it is zero. */
static int read_piece(const importer *m, const json_t *state, int array, int64_t whole,
                      yk_range piece, staging *to)
{
    float *out = to->arrays[array];
    const yk_stored_tensor *stored =
        yk_torch_state_tensor(m->saved, array_in(state, m->optimizer->arrays[array].name));
    if (!stored) {
        memset(out, 0, (size_t)piece.count * sizeof *out);
        return YOKE_OK;
    }
    if (yk_has_bnb_8bit_moments(m->saved, state))
        return yk_read_bnb_8bit_moments(m->saved, state, piece.first, piece.count, to->arrays[0],
                                        to->arrays[1]);
    if (yk_tensor_info_count(&stored->info) != whole)
        return read_mean(m, stored, out);
    return yk_weight_file_read(&m->saved->file, stored, piece.first, piece.count, yk_thread_count(),
                               out);
}

static int upload_array(const importer *m, const json_t *state, const yk_state_entry *entry,
                        yk_shard to, staging *buffer)
{
    yk_device *device = m->optimizer->model->device;
    const int array = (int)(entry->array - m->optimizer->arrays);
    const int64_t whole = yk_array_length(entry->array, entry->source);
    for (int64_t done = 0; done < to.count; done += PIECE) {
        const yk_range piece = {.first = to.first + done, .count = YK_MIN(to.count - done, PIECE)};
        YK_TRY(read_piece(m, state, array, whole, piece, buffer));
        device->backend->upload(device, (float *)to.data + done, buffer->arrays[array],
                                (size_t)piece.count * sizeof(float));
    }
    return yk_device_status(device);
}

static int upload_blocks(const importer *m, const json_t *state, const yk_hub_tensor *tensor,
                         yk_moment_block *to, staging *buffer)
{
    yk_device *device = m->optimizer->model->device;
    const yk_range own = yk_updated_part(m->optimizer->model, tensor);
    const int64_t whole = yk_tensor_info_count(&tensor->info);
    for (int64_t done = 0; done < own.count; done += PIECE) {
        const yk_range piece = {.first = own.first + done,
                                .count = YK_MIN(own.count - done, PIECE)};
        YK_TRY(read_piece(m, state, 0, whole, piece, buffer));
        if (!yk_has_bnb_8bit_moments(m->saved, state)) /* of which both come at once */
            YK_TRY(read_piece(m, state, 1, whole, piece, buffer));
        yk_encode_moments(buffer->blocks, piece.count, buffer->arrays[0], buffer->arrays[1]);
        device->backend->upload(device, to + done / YK_UPDATE_BLOCK, buffer->blocks,
                                (size_t)yk_ceil_div(piece.count, YK_UPDATE_BLOCK) * sizeof *to);
    }
    return yk_device_status(device);
}

static int upload_all(const importer *m, const json_t *by_name)
{
    YK_AUTO_FREE staging *buffer = yk_alloc(1, sizeof *buffer);
    yk_state_list list = {.optimizer = m->optimizer};
    int status = buffer ? yk_state_list_fill(&list) : YOKE_ENOMEM;
    yk_forget_idle_blocks(m->optimizer);
    for (size_t i = 0; !status && i < list.entries.count; i++) {
        const yk_state_entry *entry = &list.entries.items[i];
        const json_t *state = json_object_get(by_name, entry->source->info.name);
        const yk_shard to = yk_state_shard(&list, i, false);
        status = entry->array == &yk_moment_blocks
                     ? upload_blocks(m, state, entry->source, to.data, buffer)
                     : upload_array(m, state, entry, to, buffer);
    }
    yk_state_list_release(&list);
    return status;
}

int yk_optimizer_restore_torch(yk_optimizer *optimizer, const char *folder, const json_t *groups,
                               int64_t updates)
{
    YK_AUTO_TORCH_STATE(saved);
    importer m = {.optimizer = optimizer, .saved = &saved, .name = yk_torch_optimizer_file(folder)};
    if (!m.name)
        return yk_fail(YOKE_ENOTFOUND, "it has no optimizer.pt");
    YK_TRY(yk_torch_state_open(&saved, folder, m.name));
    m.states = json_object_get(saved.root, "state");
    m.groups = json_object_get(saved.root, "param_groups");
    YK_TRY(check_contents(&m));

    json_auto_t *by_name = NULL;
    YK_AUTO_FREE int64_t *counts =
        yk_alloc(optimizer->model->catalog.tensors.count, sizeof *counts);
    if (!counts)
        return YOKE_ENOMEM;
    YK_TRY(find_states(&m, groups, &by_name));
    YK_TRY(count_updates(&m, by_name, updates, counts));
    YK_TRY(upload_all(&m, by_name));
    return yk_optimizer_set_updates(optimizer, counts);
}
