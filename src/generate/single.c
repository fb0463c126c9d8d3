/* Generation for one prompt. */
#include "generate/generate.h"

typedef struct {
    yk_prompt prompt;
    yk_ids *out;
} single;

static yk_prompt single_prompt(void *user, size_t index)
{
    (void)index;
    return ((single *)user)->prompt;
}

static int keep_single(void *user, size_t index, const int32_t *ids, size_t count)
{
    (void)index;
    return yk_list_append(((single *)user)->out, ids, count);
}

int yk_generate_one(const yoke_model *model, yk_prompt prompt, const yoke_options *options,
                    int32_t stop_id, yk_ids *out)
{
    return yk_generate_all(&(yk_generation){.model = model,
                                            .options = options,
                                            .stop_id = stop_id,
                                            .count = 1,
                                            .prompt_at = single_prompt,
                                            .deliver = keep_single,
                                            .user = &(single){.prompt = prompt, .out = out},
                                            .own = &(yk_range){.count = 1}});
}
