/* Sinusoidal position embeddings (Vaswani et al., 2017). A position's row has all its sines, and
 * then all its cosines. The two kinds differ in their frequencies and their rounding. */
#ifndef YK_MODELS_SINUSOIDS_H
#define YK_MODELS_SINUSOIDS_H

#include <stdint.h>

/* Each fills a zeroed table of [positions, width]. */
void yk_fill_marian_sinusoids(float *table, int32_t positions, int32_t width);

/* The row of the padding id stays zero. */
void yk_fill_fairseq_sinusoids(float *table, int32_t positions, int32_t width, int32_t pad_id);

#endif
