/* Gemma 2's soft cap on the scores: softcap * tanh(score / softcap). */
#ifndef YK_BACKEND_CUDA_ATTENTION_SOFTCAP_CUH
#define YK_BACKEND_CUDA_ATTENTION_SOFTCAP_CUH

#include "backend/cuda/attention/tiles.cuh"

template <class Math> YK_DEVICE bool is_capped(const yk_attention_args &args)
{
    return Math::can_cap && args.softcap > 0;
}

/* The scores have yet to be multiplied by the scale, before and after. */
template <class Math>
YK_DEVICE void cap_scores(score_fragment<Math> &scores, const yk_attention_args &args)
{
    if (!is_capped<Math>(args))
        return;
    const float cap = __fdividef(args.softcap, args.scale);
    const float inverse = __fdividef(args.scale, args.softcap);
    YK_UNROLLED(r, scores.lane_rows)
        YK_UNROLLED(c, scores.lane_cols)
            scores.at(r, c) = cap * tanhf(scores.at(r, c) * inverse);
}

/* The cap's derivative, from a score that it made; 1 without a cap. For a masked score, which is
 * infinite, fmaxf() makes it 0. */
template <class Math> YK_DEVICE float cap_slope(float capped, const yk_attention_args &args)
{
    if (!Math::can_cap)
        return 1;
    const float ratio = capped * (args.softcap > 0 ? __fdividef(args.scale, args.softcap) : 0);
    return fmaxf(1 - ratio * ratio, 0);
}

#endif
