/* DeBERTa's two terms in the scores. disentangled.cu multiplies each query, and each key, by the
 * position vector of every distance beforehand, so a score only looks its two products up. Going
 * backward, each kernel writes the gradients of the products of the tokens that it owns. */
#ifndef YK_BACKEND_CUDA_ATTENTION_POSITIONS_CUH
#define YK_BACKEND_CUDA_ATTENTION_POSITIONS_CUH

#include "backend/cuda/attention/row.cuh"

/* Each table is [heads, q_tokens, stride] in q's dtype, or NULL. A token's column for another token
 * is the other's index less its own, clamped to the reach either way, plus the reach. */
struct position_tables {
    void *products[2], *grads[2]; /* by rows_are. The gradients start as zeros */
    int reach, stride;
};

/* One table's part for one head of a row. */
template <class Math> class row_table
{
  public:
    YK_DEVICE row_table(void *table, const position_tables &tables, const yk_attention_args &args,
                        const ragged_row &row, int head)
        : dtype(Math::dtype_of(args.q)), stride(tables.stride),
          middle(address_of({table, dtype, tables.stride}, row.slot(args, head, 0), tables.reach))
    {
    }

    /* `distance` is within the reach. */
    YK_DEVICE float load(int token, int distance) const
    {
        const int index = token * stride + distance;
        if (dtype == YK_F32)
            return load_global(reinterpret_cast<const float *>(middle) + index);
        const uint16_t bits = load_global(reinterpret_cast<const uint16_t *>(middle) + index);
        return dtype == YK_BF16 ? __uint_as_float(uint32_t(bits) << 16) : f16_to_float(bits);
    }

    YK_DEVICE void store(int token, int distance, float value) const
    {
        const int index = token * stride + distance;
        if (dtype == YK_F32)
            store_global(reinterpret_cast<float *>(middle) + index, value);
        else
            store_global(reinterpret_cast<uint16_t *>(middle) + index,
                         uint16_t(dtype == YK_BF16 ? pack_bf16(value, 0) : pack_f16(value, 0)));
    }

  private:
    yk_dtype dtype;
    int stride;
    char *middle; /* the first token's distance 0 */
};

/* Calls visit(r, c, the warp's own token, the streamed token) for each of a lane's scores. */
template <class Math, class Visit>
YK_DEVICE void for_each_pair(token_range queries, token_range keys, Visit visit)
{
    constexpr bool by_query = Math::side == rows_are::queries;
    const int lane = reread_lane_index();
    YK_UNROLLED(r, score_fragment<Math>::lane_rows)
        YK_UNROLLED(c, score_fragment<Math>::lane_cols)
            visit(r, c, (by_query ? queries : keys).first + token_at<Math::side>(r, lane),
                  (by_query ? keys : queries).first + col_at(c, lane));
}

/* Adds the terms, hides the padding's keys, and makes the scores of the padding's queries 0. */
template <class Math>
YK_DEVICE void add_position_terms(score_fragment<Math> &scores, const position_tables &tables,
                                  const yk_attention_args &args, const ragged_row &row, int head,
                                  token_range queries, token_range keys)
{
    if constexpr (Math::disentangled) {
        constexpr bool by_query = Math::side == rows_are::queries;
        YK_UNROLLED(term, 2) {
            if (!tables.products[term])
                continue;
            const row_table<Math> table(tables.products[term], tables, args, row, head);
            const bool is_own = term == int(Math::side);
            for_each_pair<Math>(queries, keys, [&](int r, int c, int own, int other) {
                /* A token past the row's end reads the last one's products, and is masked later. */
                const int token = smaller(is_own ? own : other, row.q_count - 1);
                const int distance = is_own ? other - own : own - other;
                scores.at(r, c) +=
                    table.load(token, larger(smaller(distance, tables.reach), -tables.reach));
            });
        }
        if (row.has_padding())
            for_each_pair<Math>(queries, keys, [&](int r, int c, int own, int other) {
                if (row.is_padding(by_query ? other : own))
                    scores.at(r, c) = -INFINITY;
                if (row.is_padding(by_query ? own : other))
                    scores.at(r, c) = 0;
            });
    }
}

/* The gradients of the products of a warp's own tokens. A distance within the reach has one score.
 * Those beyond it share a column, and are added up in registers. */
template <class Math> class position_grads
{
    static constexpr int rows = score_fragment<Math>::lane_rows;

  public:
    YK_DEVICE position_grads(const position_tables &tables, const yk_attention_args &args,
                             const ragged_row &row, const block_task &task)
        : tables(tables), args(args), row(row), task(task)
    {
    }

    /* Also zeroes the gradients of the padding's queries, whose scores are constants. */
    YK_DEVICE void add(score_fragment<Math> &grads, token_range queries, token_range keys)
    {
        if (Math::disentangled && row.has_padding())
            for_each_pair<Math>(queries, keys, [&](int r, int c, int own, int other) {
                if (row.is_padding(Math::side == rows_are::queries ? own : other))
                    grads.at(r, c) = 0;
            });
        if (!is_wanted())
            return;
        const row_table<Math> table = own_table();
        for_each_pair<Math>(queries, keys, [&](int r, int c, int own, int other) {
            const bool is_present = own < row.q_count && other < row.q_count;
            const float grad = is_present ? grads.at(r, c) * args.scale : 0;
            before[r] += other - own <= -tables.reach ? grad : 0;
            after[r] += other - own >= tables.reach ? grad : 0;
            if (is_present && other - own > -tables.reach && other - own < tables.reach)
                table.store(own, other - own, grad);
        });
    }

    YK_DEVICE void finish() const
    {
        if (!is_wanted())
            return;
        const row_table<Math> table = own_table();
        YK_UNROLLED(r, rows) {
            const int own = task.warp.first + token_at<Math::side>(r);
            const float first = lanes_sum<lanes_per_row>(before[r]);
            const float last = lanes_sum<lanes_per_row>(after[r]);
            if (own < row.q_count && place_in_row() == 0) {
                table.store(own, -tables.reach, first);
                table.store(own, tables.reach, last);
            }
        }
    }

  private:
    YK_DEVICE bool is_wanted() const
    {
        return Math::disentangled && tables.grads[int(Math::side)];
    }

    YK_DEVICE row_table<Math> own_table() const
    {
        return {tables.grads[int(Math::side)], tables, args, row, task.head};
    }

    const position_tables &tables;
    const yk_attention_args &args;
    const ragged_row &row;
    const block_task &task;
    float before[rows] = {}, after[rows] = {};
};

#endif
