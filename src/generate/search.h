/* The search for one prompt's continuation: greedy, sampled, or over several beams. */
#ifndef YK_GENERATE_SEARCH_H
#define YK_GENERATE_SEARCH_H

#include "generate/choose.h"

typedef struct {
    yk_ids text; /* what the decoder has read or will read next */
    float score;
    int32_t slot;   /* its place in the KV cache, among this search's */
    int32_t source; /* the slot that holds its past, which the caller copies if it is another */
} yk_beam;

/* A beam with one more token. */
typedef struct {
    float score;
    int32_t beam, id;
} yk_continuation;

/* What all searches share. */
typedef struct {
    const yk_generation_settings *settings;
    yk_ids stop_ids;
    int32_t vocab_size;
    yk_candidate *candidates; /* room for the vocabulary */
} yk_search_rules;

/* Lengths of a whole text: before it may end by a stop id, and at which it ends anyway. */
typedef struct {
    size_t shortest, longest;
} yk_lengths;

typedef struct {
    const yk_search_rules *rules;
    uint64_t key;
    size_t given; /* the length of the text at the start */
    yk_lengths lengths;
    yk_beam *beams, *next;
    int32_t running; /* how many of the beams go on; 0 once it is over */
    YK_LIST(yk_continuation) options;
    YK_LIST(float) finished; /* the best scores of beams that have ended */
    yk_ids best;             /* the new tokens of the best of those */
} yk_search;

/* Close it even on failure. */
int yk_search_open(yk_search *search, const yk_search_rules *rules, const int32_t *start,
                   size_t count, yk_lengths lengths, uint64_t key);
void yk_search_close(yk_search *search);

/* Adds a token to each running beam, whose logits lie `stride` apart. */
int yk_search_step(yk_search *search, const float *logits, int64_t stride);

bool yk_is_stop_id(const yk_search_rules *rules, int32_t id);

#endif
