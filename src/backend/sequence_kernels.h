/* Kernels without weights that go by whole rows of tokens. backend/kernels.h has the rules for all
 * kernels. A row's tokens are its keys: `kv_count` of them, from `kv_start` on. No two rows share a
 * token. Only zero_padding touches any other. */
#ifndef YK_BACKEND_SEQUENCE_KERNELS_H
#define YK_BACKEND_SEQUENCE_KERNELS_H

#include "backend/kernels.h"

/* means[r] = the mean of row r's tokens. Going `backward`, each of those tokens gets means[r]
 * divided by their count. */
typedef struct {
    yk_matrix means, tokens;
    const yk_attention_row *rows;
    int64_t row_count, cols;
    bool backward;
} yk_mean_pool_args;

/* Lays each token's neighbours side by side, which makes a convolution a matmul (im2col):
 *     windows[t][c * taps + j] = tokens[t + j - taps / 2][c], or 0 beyond the ends of t's row.
 * Going `backward`, each element of `tokens` gets the sum of its places in `windows`. */
typedef struct {
    yk_matrix windows, tokens;
    const yk_attention_row *rows;
    int64_t row_count, cols;
    int32_t taps;
    bool backward;
} yk_unfold_args;

/* Zeroes each row's padding: those of its queries that are not among its keys. */
typedef struct {
    yk_matrix tokens;
    const yk_attention_row *rows;
    int64_t row_count, cols;
} yk_zero_padding_args;

#endif
