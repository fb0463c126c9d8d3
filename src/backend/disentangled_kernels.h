/* DeBERTa's disentangled attention. The rules at the top of backend/kernels.h hold here too. */
#ifndef YK_BACKEND_DISENTANGLED_KERNELS_H
#define YK_BACKEND_DISENTANGLED_KERNELS_H

#include "backend/kernels.h"

enum { YK_MAX_DISENTANGLED_HEAD_DIM = 128 };

/* Self-attention whose score for query i and key j is, in each head,
 *     scale * (q[i] . k[j] + q[i] . position_keys[b] + k[j] . position_queries[b])
 * where b = buckets[reach + j - i] - first_bucket, with j - i clamped to the reach either way.
 * A kernel may round the last two products to the dtype, and q_grad and k_grad before it adds
 * those terms' shares.
 *
 * `attention` is not causal, and has no window, soft cap, bias or grouped heads. Its rows lie end
 * to end and cover all q_tokens. A row's keys are among its queries, so kv_start is q_start +
 * q_before, and its other tokens are padding. As in `transformers`, a query of padding scores 0
 * with every token of its row. For dropout, positions and columns count from q_start. */
typedef struct {
    yk_attention_args attention; /* its scratch has disentangled_scratch_size() bytes */
    /* [bucket_count, heads * head_dim], in q's dtype. Either may be absent, and its term with it.
     */
    yk_matrix position_keys, position_queries;
    const int32_t *buckets; /* 2 * reach + 1 of them, of which none is above the one before it */
    int32_t reach;          /* at least 1 */
    int32_t first_bucket, bucket_count;
} yk_disentangled_args;

/* `forward` is as the forward pass left it, except that its scratch is new. The last two are both
 * absent, or else each is present if its term is. */
typedef struct {
    yk_disentangled_args forward;
    yk_matrix out_grad, q_grad, k_grad, v_grad;
    yk_matrix position_keys_grad, position_queries_grad;
} yk_disentangled_backward_args;

#endif
