/* Gated attention, whose query layer gives each head a query and then a gate of the same width.
 * Both ops must get that layer's result, in this order, and nothing else may use it. */
#ifndef YK_AUTOGRAD_QUERY_GATES_H
#define YK_AUTOGRAD_QUERY_GATES_H

#include "autograd/ops.h"

/* The queries without their gates, and beside them `kv`: what attention takes. */
yk_tensor *yk_join_gated_queries(yk_tape *t, yk_tensor *gated_queries, yk_tensor *kv,
                                 int32_t heads);

/* Attention's result times the sigmoid of the gates. */
yk_tensor *yk_apply_query_gates(yk_tape *t, yk_tensor *attended, yk_tensor *gated_queries,
                                int32_t heads);

#endif
