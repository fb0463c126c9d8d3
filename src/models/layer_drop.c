#include "models/layer_drop.h"

#include "base/counter_random.h"

float yk_layer_drop_rate(const yk_model_shape *shape, int block)
{
    return block < shape->encoder_blocks ? shape->encoder_layer_drop : shape->layer_drop;
}

bool yk_drops_block(const yk_model_shape *shape, yk_layer_draw draw, int block)
{
    const double chance = (double)(yk_random_fold(draw.key, (uint64_t)block) >> 11) * 0x1p-53;
    return draw.is_on && chance < yk_layer_drop_rate(shape, block);
}

static bool drops_decoder(const yk_model_shape *shape, yk_layer_draw draw)
{
    for (int block = shape->encoder_blocks; block < shape->blocks; block++)
        if (!yk_drops_block(shape, draw, block))
            return false;
    return true;
}

bool yk_drops_param(const yk_model_shape *shape, yk_layer_draw draw, const yk_param *param)
{
    if (!draw.is_on)
        return false;
    return (param->only_in_block && yk_drops_block(shape, draw, param->first_section - 1)) ||
           (param->only_in_encoder && drops_decoder(shape, draw));
}
