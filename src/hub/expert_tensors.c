#include "hub/expert_tensors.h"

#include <string.h>

#include "base/memory.h"
#include "base/printable.h"

#define EXPERTS "mlp.experts."

/* A stack, and the layers that each expert has in it. */
typedef struct {
    const char *name, *layers[2];
    int layer_count;
} stack_kind;

static const stack_kind kinds[] = {{"gate_up_proj", {"gate_proj", "up_proj"}, 2},
                                   {"down_proj", {"down_proj"}, 1}};

/* What follows EXPERTS in a name, or NULL. */
static const char *within_experts(const char *name)
{
    const char *found = strstr(name, EXPERTS);
    return found ? found + strlen(EXPERTS) : NULL;
}

/* `sibling` is the name of any tensor of the same experts. */
static char *piece_name(const char *sibling, const stack_kind *kind, int64_t piece)
{
    return yk_format("%.*s%lld.%s.weight", (int)(within_experts(sibling) - sibling), sibling,
                     (long long)(piece / kind->layer_count),
                     kind->layers[piece % kind->layer_count]);
}

static int check_piece(const yk_weights *weights, size_t first, size_t piece)
{
    const yk_tensor_info *wanted = yk_weights_at(weights, first);
    const yk_tensor_info *found = yk_weights_at(weights, piece);
    yk_dtype wanted_dtype = YK_F32, dtype;
    if (!yk_weights_dtype(weights, piece, &dtype))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "\"%s\" is quantized, and yoke reads only experts that are not; use the "
                       "model that it was made from, with --load_in_4bit or --load_in_8bit",
                       yk_printable(found->name).text);
    yk_weights_dtype(weights, first, &wanted_dtype);
    if (found->rank == 2 && found->shape[0] == wanted->shape[0] &&
        found->shape[1] == wanted->shape[1] && yk_tensor_info_count(found) && dtype == wanted_dtype)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "\"%s\" is not a matrix of the shape and type of its fellow experts'; get the "
                   "weights again",
                   yk_printable(found->name).text);
}

/* `pieces` has room for all of the files' tensors. The experts end at the first that is missing. */
static int stack_from(yk_weights *weights, size_t first, const stack_kind *kind, size_t *pieces)
{
    const yk_tensor_info matrix = *yk_weights_at(weights, first);
    int64_t count = 0;
    for (;; count++) {
        YK_AUTO_FREE char *name = piece_name(matrix.name, kind, count);
        if (!name)
            return YOKE_ENOMEM;
        const ptrdiff_t piece = yk_weights_find(weights, name);
        if (piece < 0 && count % kind->layer_count == 0)
            break;
        if (piece < 0)
            return yk_fail(YOKE_EINVALID, "the weights lack \"%s\"; get them again",
                           yk_printable(name).text);
        YK_TRY(check_piece(weights, first, (size_t)piece));
        pieces[count] = (size_t)piece;
    }
    YK_AUTO_FREE char *name = yk_format("%.*s%s", (int)(within_experts(matrix.name) - matrix.name),
                                        matrix.name, kind->name);
    if (!name)
        return YOKE_ENOMEM;
    if (yk_weights_find(weights, name) >= 0)
        return yk_fail(YOKE_EINVALID,
                       "the weights have both \"%s\" and each expert's own part of it; get all "
                       "shards from one save",
                       yk_printable(name).text);
    const yk_tensor_info stack = {
        .name = name,
        .rank = 3,
        .shape = {count / kind->layer_count, matrix.shape[0] * kind->layer_count, matrix.shape[1]}};
    return yk_weights_join(weights, &stack, pieces, (size_t)count);
}

int yk_stack_experts(yk_weights *weights)
{
    const size_t count = yk_weights_count(weights);
    YK_AUTO_FREE size_t *pieces = yk_alloc(count, sizeof *pieces);
    if (!pieces)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < count; i++) {
        const char *ending = within_experts(yk_weights_at(weights, i)->name);
        for (size_t j = 0; ending && j < YK_COUNT(kinds); j++) {
            char first[32];
            snprintf(first, sizeof first, "0.%s.weight", kinds[j].layers[0]);
            if (!strcmp(ending, first))
                YK_TRY(stack_from(weights, i, &kinds[j], pieces));
        }
    }
    return YOKE_OK;
}

/* Where a saved tensor's elements come from. */
typedef struct {
    size_t index;
    int64_t first;
} origin;

typedef struct {
    const yk_save *what;
    YK_LIST(yk_tensor_info) tensors; /* owns the names */
    YK_LIST(origin) origins;
} unstacking;

static const stack_kind *kind_of(const yk_tensor_info *tensor)
{
    const char *ending = tensor->rank == 3 ? within_experts(tensor->name) : NULL;
    for (size_t i = 0; ending && i < YK_COUNT(kinds); i++)
        if (!strcmp(ending, kinds[i].name))
            return &kinds[i];
    return NULL;
}

bool yk_is_made_of_layers(const yk_tensor_info *tensor)
{
    return kind_of(tensor) != NULL;
}

static int list_pieces(unstacking *u, size_t index)
{
    const yk_tensor_info *whole = &u->what->tensors[index];
    const stack_kind *kind = kind_of(whole);
    yk_tensor_info piece = *whole;
    if (kind)
        piece = (yk_tensor_info){.rank = 2,
                                 .shape = {whole->shape[1] / kind->layer_count, whole->shape[2]}};
    for (int64_t i = 0; i < (kind ? whole->shape[0] * kind->layer_count : 1); i++) {
        YK_TRY(yk_list_push(&u->origins, (origin){index, i * yk_tensor_info_count(&piece)}));
        YK_TRY(yk_list_reserve(&u->tensors, 1));
        piece.name = kind ? piece_name(whole->name, kind, i) : yk_format("%s", whole->name);
        if (!piece.name)
            return YOKE_ENOMEM;
        u->tensors.items[u->tensors.count++] = piece;
    }
    return YOKE_OK;
}

static int supply_piece(void *user, size_t index, int64_t first, int64_t count, float *out)
{
    const unstacking *u = user;
    const origin from = u->origins.items[index];
    return u->what->source(u->what->user, from.index, from.first + first, count, out);
}

int yk_save_unstacked(const char *folder, const yk_save *what,
                      int (*save)(const char *folder, const yk_save *what))
{
    bool has_stacks = false;
    for (size_t i = 0; what->role == YK_WHOLE_MODEL && i < what->count; i++)
        has_stacks |= yk_is_made_of_layers(&what->tensors[i]);
    if (!has_stacks)
        return save(folder, what);
    unstacking u = {.what = what};
    int status = YOKE_OK;
    for (size_t i = 0; i < what->count && !status; i++)
        status = list_pieces(&u, i);
    yk_save pieces = *what;
    pieces.tensors = u.tensors.items;
    pieces.count = u.tensors.count;
    pieces.source = supply_piece;
    pieces.user = &u;
    if (!status)
        status = save(folder, &pieces);
    for (size_t i = 0; i < u.tensors.count; i++)
        free((char *)u.tensors.items[i].name);
    free(u.tensors.items);
    free(u.origins.items);
    return status;
}
