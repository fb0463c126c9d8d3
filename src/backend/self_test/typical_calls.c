/* Calls of every kernel, as the models make them. */
#include "backend/self_test/survey.h"
#include "base/memory.h"

enum { TOKENS = 1024, WIDTH = 768, ADDRESSES = 64, ADDRESS_STEP = 16 };

typedef struct {
    yk_dtype dtype;
    yk_call_visitor visit;
    void *user;
    int next_address;
    _Alignas(ADDRESS_STEP) char addresses[ADDRESSES][ADDRESS_STEP];
} caller;

/* An aligned address that differs from the last few dozen. */
static void *address(caller *c)
{
    return c->addresses[c->next_address++ % ADDRESSES];
}

static void *address_if(caller *c, bool is_present)
{
    return is_present ? address(c) : NULL;
}

static yk_matrix matrix_if(caller *c, bool is_present, yk_dtype dtype)
{
    return (yk_matrix){.data = address_if(c, is_present), .dtype = dtype, .stride = WIDTH};
}

static yk_matrix in_dtype(caller *c)
{
    return matrix_if(c, true, c->dtype);
}

static yk_matrix fp32(caller *c)
{
    return matrix_if(c, true, YK_F32);
}

#define VISIT(kernel, args) c->visit(c->user, YK_KERNEL_##kernel, args, YK_FASTEST)

static yk_dropout_add_args dropout_add(caller *c, yk_matrix out, yk_matrix x, yk_matrix residual,
                                       int64_t cols, bool drops)
{
    yk_dropout_add_args args = {.out = out, .x = x, .residual = residual, .factor = 1};
    args.rows = TOKENS;
    args.cols = cols;
    args.dropout.threshold = drops;
    args.places = address(c);
    args.positions = address(c);
    return args;
}

static yk_quantized_tensor weight_in(caller *c, yk_quantization quantization)
{
    const bool is_nested = quantization == YK_4BIT_NESTED;
    return (yk_quantized_tensor){
        .shape = {.quantization = quantization, .dtype = c->dtype, .rows = WIDTH, .cols = WIDTH},
        .values = address(c),
        .scales = address_if(c, quantization != YK_UNQUANTIZED),
        .levels = address_if(c, quantization == YK_4BIT || is_nested),
        .scale_codes = address_if(c, is_nested),
        .scale_levels = address_if(c, is_nested),
        .scale_offset = address_if(c, is_nested)};
}

static void visit_dequantize(caller *c, yk_quantization quantization)
{
    const yk_dequantize_args args = {
        .out = in_dtype(c), .tensor = weight_in(c, quantization), .rows = WIDTH};
    VISIT(dequantize, &args);
}

static void visit_sequences(caller *c, bool backward)
{
    const yk_zero_padding_args zero = {
        .tokens = fp32(c), .rows = address(c), .row_count = 8, .cols = WIDTH};
    VISIT(zero_padding, &zero);
    const yk_mean_pool_args pool = {.means = in_dtype(c),
                                    .tokens = in_dtype(c),
                                    .rows = zero.rows,
                                    .row_count = zero.row_count,
                                    .cols = WIDTH,
                                    .backward = backward};
    VISIT(mean_pool, &pool);
    const yk_unfold_args unfold = {.windows = in_dtype(c),
                                   .tokens = zero.tokens,
                                   .rows = zero.rows,
                                   .row_count = zero.row_count,
                                   .cols = WIDTH,
                                   .taps = 3,
                                   .backward = backward};
    VISIT(unfold, &unfold);
}

static void visit_routing(caller *c, bool second)
{
    const yk_route_args route = {.logits = address(c),
                                 .choices = address(c),
                                 .weights = address(c),
                                 .slots = address(c),
                                 .slot_tokens = address(c),
                                 .starts = address(c),
                                 .tokens = TOKENS,
                                 .experts = 128,
                                 .top_k = 8,
                                 .normalizes = second};
    VISIT(route, &route);
    const yk_route_backward_args backward = {
        .forward = route, .weight_grads = address(c), .logits_grad = in_dtype(c)};
    VISIT(route_backward, &backward);
    const yk_balance_args balance = {.out = second ? in_dtype(c) : fp32(c),
                                     .logits = route.logits,
                                     .choices = route.choices,
                                     .padding = address(c),
                                     .slopes = second ? address(c) : NULL,
                                     .tokens = TOKENS,
                                     .experts = route.experts,
                                     .top_k = route.top_k};
    VISIT(balance, &balance);
    const yk_combine_args combine = {.out = second ? in_dtype(c) : fp32(c),
                                     .x = in_dtype(c),
                                     .accumulate = second,
                                     .slots = route.slots,
                                     .weights = second ? NULL : route.weights,
                                     .tokens = TOKENS,
                                     .cols = WIDTH};
    VISIT(combine, &combine);
    const yk_weigh_slots_args weigh = {.x = in_dtype(c),
                                       .grad = in_dtype(c),
                                       .slots = route.slots,
                                       .weights = route.weights,
                                       .weight_grads = address(c),
                                       .pairs = TOKENS,
                                       .cols = WIDTH + second};
    VISIT(weigh_slots, &weigh);
    const yk_transpose_args transpose = {.out = second ? fp32(c) : in_dtype(c),
                                         .x = second ? fp32(c) : in_dtype(c),
                                         .rows = WIDTH,
                                         .cols = WIDTH,
                                         .accumulate = second};
    VISIT(transpose, &transpose);
}

static void visit_grouped_matmuls(caller *c)
{
    const yk_groups groups = {.starts = address(c), .count = 128, .rows = TOKENS};
    static const struct {
        yk_quantization quantization;
        bool is_forward;
    } kinds[] = {
        {YK_UNQUANTIZED, true}, {YK_UNQUANTIZED, false}, {YK_INT8, false}, {YK_4BIT_NESTED, true}};
    for (size_t i = 0; i < YK_COUNT(kinds); i++) {
        const yk_grouped_matmul_args product = {.out = in_dtype(c),
                                                .a = in_dtype(c),
                                                .b = weight_in(c, kinds[i].quantization),
                                                .groups = groups,
                                                .n = WIDTH,
                                                .k = WIDTH,
                                                .b_transposed = kinds[i].is_forward,
                                                .accumulate = !kinds[i].is_forward};
        VISIT(grouped_matmul, &product);
    }
    const yk_grouped_gradient_args grad = {.out = fp32(c),
                                           .a = in_dtype(c),
                                           .b = in_dtype(c),
                                           .groups = groups,
                                           .m = WIDTH,
                                           .n = WIDTH};
    VISIT(grouped_gradient, &grad);
}

static void visit_rows(caller *c)
{
    for (int i = 0; i < 2; i++) {
        const bool second = i == 1;
        yk_matrix own = in_dtype(c), full = fp32(c);
        own.stride += second; /* so that rows are read element by element */
        const yk_copy_args copy = {.out = second ? full : own,
                                   .x = second ? own : full,
                                   .rows = TOKENS,
                                   .cols = WIDTH + i,
                                   .out_rows = address_if(c, second)};
        VISIT(copy, &copy);
        const yk_gather_args gather = {.out = full,
                                       .table = own,
                                       .ids = address(c),
                                       .rows = TOKENS,
                                       .cols = WIDTH,
                                       .accumulate = second};
        VISIT(gather, &gather);
        const void *ids = address(c);
        const yk_scatter_add_args scatter = {.table = full,
                                             .x = own,
                                             .group_ids = ids,
                                             .group_starts = ids,
                                             .members = ids,
                                             .groups = TOKENS,
                                             .cols = WIDTH};
        VISIT(scatter_add, &scatter);
        visit_sequences(c, second);
        const yk_dropout_add_args add = dropout_add(c, full, own, full, WIDTH, second);
        VISIT(dropout_add, &add);
        const yk_add_noise_args noise = {
            .x = full, .rows = TOKENS, .cols = WIDTH, .places = ids, .positions = address(c)};
        VISIT(add_noise, &noise);
        const yk_column_sum_args sum = {
            .sums = address(c), .x = own, .rows = TOKENS, .cols = WIDTH};
        c->visit(c->user, second ? YK_KERNEL_column_sum : YK_KERNEL_deferred_column_sum, &sum,
                 YK_FASTEST);
        const yk_rotate_args rotate = {.x = in_dtype(c),
                                       .positions = ids,
                                       .frequencies = address(c),
                                       .rows = TOKENS,
                                       .heads = 12,
                                       .head_dim = 64 << i,
                                       .pairs = second ? 24 : 32 << i,
                                       .scale = 1,
                                       .backward = second,
                                       .lengths = second ? ids : NULL,
                                       .growing_heads = second ? 8 : 0};
        VISIT(rotate, &rotate);
    }
}

static void visit_norms(caller *c, int64_t cols, int32_t parts, bool rms)
{
    const yk_matrix x = parts == 1 ? fp32(c) : in_dtype(c), x_grad = matrix_if(c, true, x.dtype);
    yk_norm_args norm = {.x = x, .rows = TOKENS, .cols = cols, .parts = parts, .rms = rms};
    norm.out = in_dtype(c);
    norm.weight = address(c);
    norm.bias = address_if(c, !rms);
    norm.stats = address(c);
    norm.weight_offset = parts > 1 ? 1 : 0;
    VISIT(norm, &norm);

    yk_norm_backward_args backward = {.x_grad = x_grad,
                                      .out_grad = norm.out,
                                      .x = x,
                                      .weight = norm.weight,
                                      .stats = norm.stats,
                                      .weight_offset = norm.weight_offset,
                                      .rows = TOKENS,
                                      .cols = cols,
                                      .parts = parts,
                                      .rms = rms};
    backward.accumulate = parts == 1;
    backward.weight_grad = address(c);
    backward.bias_grad = address_if(c, !rms);
    if (rms && norm.out.dtype != x.dtype)
        backward.out = matrix_if(c, true, norm.out.dtype);
    VISIT(norm_backward, &backward);
    if (parts > 1)
        return;

    const yk_matrix branch = in_dtype(c);
    const yk_add_norm_args fused = {dropout_add(c, x, branch, fp32(c), cols, !rms), norm};
    VISIT(add_norm, &fused);
    yk_add_norm_backward_args fused_backward = {
        .norm = backward, .branch = dropout_add(c, branch, x_grad, (yk_matrix){0}, cols, !rms)};
    fused_backward.branch_sums = address_if(c, !rms);
    VISIT(add_norm_backward, &fused_backward);
}

static void visit_activations(caller *c, yk_activation function, bool is_gated)
{
    yk_activation_args args = {.rows = TOKENS, .cols = WIDTH, .function = function, .factor = 1};
    args.out = in_dtype(c);
    args.x = in_dtype(c);
    args.gated = matrix_if(c, is_gated, c->dtype);
    args.dropout.threshold = function == YK_RELU;
    args.places = address(c);
    args.positions = args.places;
    VISIT(activation, &args);
    args.out_grad = args.out;
    args.gated_grad = matrix_if(c, is_gated, c->dtype);
    VISIT(activation, &args);
    const yk_activation_sum_args fused = {args, address(c)};
    if (!is_gated)
        VISIT(activation_sum, &fused);
}

static void visit_matmuls(caller *c, bool a_transposed, bool b_transposed, yk_dtype out_dtype)
{
    yk_matmul_add_args fused = {.matmul = {.m = TOKENS, .n = WIDTH, .k = WIDTH}};
    yk_matmul_args *args = &fused.matmul;
    args->a_transposed = a_transposed;
    args->b_transposed = b_transposed;
    args->a = in_dtype(c);
    args->b = in_dtype(c);
    args->out = matrix_if(c, true, out_dtype);
    VISIT(matmul, args);
    args->accumulate = true;
    VISIT(matmul, args);
    if (a_transposed)
        return;

    args->accumulate = false;
    args->bias = address(c);
    fused.residual = matrix_if(c, true, out_dtype);
    VISIT(matmul, args);
    VISIT(matmul_add, &fused);
    c->visit(c->user, YK_KERNEL_matmul_add, &fused, YK_UNFUSED);
    args->m = 1; /* generation */
    VISIT(matmul, args);
    c->visit(c->user, YK_KERNEL_matmul_add, &fused, YK_PLAINEST);
    args->m = TOKENS;
    args->n = 3; /* a classifier */
    args->out.stride = args->n;
    VISIT(matmul, args);
}

typedef struct {
    int32_t head_dim, tokens, window;
    bool causal, grouped, biased, drops, capped;
    yk_kernel_choice choice;
} attention_kind;

static void visit_attention(caller *c, attention_kind kind)
{
    yk_attention_backward_args backward = {
        .forward = {.row_count = 8, .max_q_count = kind.tokens, .max_kv_count = kind.tokens}};
    yk_attention_args *args = &backward.forward;
    yk_matrix *matrices[] = {&args->out,         &args->q,         &args->k,
                             &args->v,           &backward.q_grad, &backward.k_grad,
                             &backward.out_grad, &backward.v_grad};
    for (size_t i = 0; i < YK_COUNT(matrices); i++)
        *matrices[i] = in_dtype(c);
    args->q_tokens = args->row_count * kind.tokens;
    args->log_sums = address(c);
    args->rows = address(c);
    args->heads = 8;
    args->kv_heads = kind.grouped ? 2 : 8;
    args->head_dim = kind.head_dim;
    args->causal = kind.causal;
    args->window = kind.window;
    args->softcap = kind.capped ? 50 : 0;
    args->bias = address_if(c, kind.biased);
    args->bias_reach = 128;
    args->dropout.threshold = kind.drops;
    backward.bias_grad = address_if(c, kind.biased);
    c->visit(c->user, YK_KERNEL_attention, args, kind.choice);
    c->visit(c->user, YK_KERNEL_attention_backward, &backward, kind.choice);
    args->max_q_count = 1; /* generation */
    args->q_tokens = args->row_count;
    c->visit(c->user, YK_KERNEL_attention, args, kind.choice);
}

static void visit_disentangled(caller *c)
{
    yk_disentangled_backward_args backward = {0};
    yk_disentangled_args *args = &backward.forward;
    args->attention = (yk_attention_args){.log_sums = address(c),
                                          .rows = address(c),
                                          .row_count = 8,
                                          .max_q_count = 64,
                                          .heads = 12,
                                          .head_dim = 64,
                                          .dropout.threshold = 1};
    args->buckets = address(c);
    yk_matrix *matrices[] = {&args->attention.out,
                             &args->attention.q,
                             &args->attention.k,
                             &args->attention.v,
                             &args->position_keys,
                             &args->position_queries,
                             &backward.out_grad,
                             &backward.q_grad,
                             &backward.k_grad,
                             &backward.v_grad,
                             &backward.position_keys_grad,
                             &backward.position_queries_grad};
    for (size_t i = 0; i < YK_COUNT(matrices); i++)
        *matrices[i] = in_dtype(c);
    VISIT(disentangled, args);
    VISIT(disentangled_backward, &backward);
}

static yk_recurrence recurrence(caller *c, int32_t longest)
{
    return (yk_recurrence){.rows = address(c),
                           .row_count = 4,
                           .tokens = 4 * longest,
                           .max_count = longest,
                           .states = fp32(c)};
}

/* Qwen3.5's, or if it is gated, LFM2's. */
static void visit_convolutions(caller *c, bool gated)
{
    yk_causal_conv_args forward = {.out = in_dtype(c),
                                   .x = in_dtype(c),
                                   .in_gate = matrix_if(c, gated, c->dtype),
                                   .out_gate = matrix_if(c, gated, c->dtype),
                                   .weight = address(c),
                                   .bias = address_if(c, gated),
                                   .over = recurrence(c, TOKENS),
                                   .cols = WIDTH,
                                   .taps = gated ? 3 : 4,
                                   .silu = !gated};
    VISIT(causal_conv, &forward);
    forward.over.states.data = NULL;
    const yk_causal_conv_backward_args backward = {.forward = forward,
                                                   .out_grad = in_dtype(c),
                                                   .x_grad = in_dtype(c),
                                                   .in_gate_grad = matrix_if(c, gated, c->dtype),
                                                   .out_gate_grad = matrix_if(c, gated, c->dtype),
                                                   .weight_grad = address(c),
                                                   .bias_grad = address_if(c, gated)};
    VISIT(causal_conv_backward, &backward);
}

static void visit_delta_rule(caller *c)
{
    const yk_dtype dtype = c->dtype == YK_F16 ? YK_F32 : c->dtype;
    yk_delta_rule_args forward = {.out = matrix_if(c, true, dtype),
                                  .q = matrix_if(c, true, dtype),
                                  .k = matrix_if(c, true, dtype),
                                  .v = matrix_if(c, true, dtype),
                                  .gates = in_dtype(c),
                                  .log_rates = address(c),
                                  .step_biases = address(c),
                                  .over = recurrence(c, TOKENS),
                                  .heads = 32,
                                  .key_heads = 16,
                                  .key_dim = 128,
                                  .value_dim = 128};
    VISIT(delta_rule, &forward);
    forward.over.states.data = NULL;
    const yk_delta_rule_backward_args backward = {.forward = forward,
                                                  .out_grad = matrix_if(c, true, dtype),
                                                  .q_grad = matrix_if(c, true, dtype),
                                                  .k_grad = matrix_if(c, true, dtype),
                                                  .v_grad = matrix_if(c, true, dtype),
                                                  .gates_grad = in_dtype(c),
                                                  .log_rate_grads = fp32(c)};
    VISIT(delta_rule_backward, &backward);
}

static void visit_losses(caller *c)
{
    /* A classifier, a vocabulary that fits in shared memory, and one that does not. */
    static const int64_t class_counts[] = {3, 30522, 128256};
    for (size_t i = 0; i < YK_COUNT(class_counts); i++) {
        yk_cross_entropy_args args = {.rows = TOKENS, .classes = class_counts[i]};
        args.cols = yk_round_up(args.classes, 64);
        args.losses = address(c);
        args.labels = address(c);
        args.logits = i == 0 ? fp32(c) : in_dtype(c);
        if (i == 1)
            VISIT(cross_entropy, &args);
        args.logits_grad = i == 0 ? in_dtype(c) : args.logits;
        args.smoothing = i == 1 ? 0.1F : 0;
        VISIT(cross_entropy, &args);
        if (i == 0) {
            args.weights = address(c);
        } else {
            args.hits = address(c);
            args.entropies = address(c);
            args.weighs_by_probability = i == 2;
        }
        VISIT(cross_entropy, &args);
    }
    for (int logistic = 0; logistic <= 1; logistic++) {
        yk_value_loss_args args = {.rows = TOKENS, .classes = 3, .cols = 8, .logistic = logistic};
        args.losses = address(c);
        args.targets = address(c);
        args.logits = fp32(c);
        args.logits_grad = in_dtype(c);
        VISIT(value_loss, &args);
    }
}

static void visit_updates(caller *c, bool second)
{
    float *weights = address(c), *grads = address(c), *first_state = address(c);
    float *second_state = address(c);
    const yk_matrix working = matrix_if(c, c->dtype != YK_F32, c->dtype);
    const yk_sum_args sum = {.total = address(c), .x = grads, .count = WIDTH, .squares = second};
    VISIT(sum, &sum);
    const yk_adamw_args adamw = {.weights = weights,
                                 .grads = grads,
                                 .means = first_state,
                                 .variances = second_state,
                                 .working = working,
                                 .count = WIDTH,
                                 .keeps_grads = second};
    VISIT(adamw, &adamw);
    yk_adamw_8bit_args adamw_8bit = {.adamw = adamw, .blocks = address(c)};
    adamw_8bit.adamw.means = adamw_8bit.adamw.variances = NULL;
    VISIT(adamw_8bit, &adamw_8bit);
    const yk_clamp_args clamp = {.x = grads, .count = WIDTH};
    VISIT(clamp, &clamp);
    const yk_schedule_free_args schedule_free = {.weights = weights,
                                                 .grads = grads,
                                                 .offsets = first_state,
                                                 .variances = second_state,
                                                 .working = working,
                                                 .count = WIDTH,
                                                 .keeps_grads = second};
    VISIT(schedule_free, &schedule_free);
    const yk_sgd_args sgd = {.weights = weights,
                             .grads = grads,
                             .velocities = second ? first_state : NULL,
                             .working = working,
                             .count = WIDTH,
                             .keeps_grads = second};
    VISIT(sgd, &sgd);
    const yk_adafactor_args adafactor = {.weights = weights,
                                         .grads = grads,
                                         .row_means = first_state,
                                         .col_means = second_state,
                                         .working = working,
                                         .matrices = second ? 1 : WIDTH,
                                         .rows = second ? WIDTH : 1,
                                         .cols = WIDTH};
    VISIT(adafactor, &adafactor);
}

void yk_visit_typical_calls(yk_dtype dtype, yk_call_visitor visit, void *user)
{
    static const attention_kind attention_kinds[] = {
        {.head_dim = 64, .tokens = 1024, .causal = true, .drops = true},
        {.head_dim = 64, .tokens = 64, .biased = true, .drops = true},
        {.head_dim = 128, .tokens = 64, .causal = true, .grouped = true, .window = 16},
        {.head_dim = 32, .tokens = 64, .window = 16},
        {.head_dim = 80, .tokens = 16, .causal = true},
        {.head_dim = 256, .tokens = 16, .causal = true, .capped = true},
        {.head_dim = 512, .tokens = 16, .causal = true},
        {.head_dim = 64, .tokens = 16, .causal = true, .biased = true, .choice = YK_PLAINEST},
    };
    caller own = {.dtype = dtype, .visit = visit, .user = user}, *c = &own;
    visit_rows(c);
    for (yk_quantization quantization = YK_INT8; quantization <= YK_4BIT_NESTED; quantization++)
        visit_dequantize(c, quantization);
    visit_routing(c, false);
    visit_routing(c, true);
    visit_grouped_matmuls(c);
    visit_norms(c, WIDTH, 1, false);
    visit_norms(c, 2048, 1, true);
    visit_norms(c, 5120, 1, true);
    visit_norms(c, 128, 8, true);
    for (yk_activation function = YK_GELU_TANH; function <= YK_TANH; function++)
        visit_activations(c, function, false);
    visit_activations(c, YK_SILU, true);
    for (int layout = 0; layout < 4; layout++) {
        visit_matmuls(c, layout / 2, layout % 2, dtype);
        if (dtype != YK_F32)
            visit_matmuls(c, layout / 2, layout % 2, YK_F32);
    }
    for (size_t i = 0; i < YK_COUNT(attention_kinds); i++)
        visit_attention(c, attention_kinds[i]);
    visit_disentangled(c);
    visit_convolutions(c, false);
    visit_convolutions(c, true);
    visit_delta_rule(c);
    visit_losses(c);
    visit_updates(c, false);
    visit_updates(c, true);
}
