/* Many texts on all threads. */
#include <stdatomic.h>

#include "base/system.h"
#include "tokenizer/pipeline.h"

/* Small enough to keep threads level, large enough that taking one costs nothing. */
enum { CHUNK_BYTES = 1 << 15 };

/* A run of texts that one thread encodes. */
typedef struct {
    size_t next, end; /* after a failure, `next` is the text that failed */
    yk_ids ids;
    int status;
    char *message; /* a copy, since the last error is the failing thread's own */
} chunk;

typedef struct {
    const yoke_tokenizer *tokenizer;
    const yk_text *texts;
    size_t *lengths;
    bool add_special_tokens;
    YK_LIST(chunk) chunks;
    size_t bytes;
    atomic_size_t taken;
    atomic_bool stop;
} batch;

static int cut_into_chunks(batch *job, size_t count)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t bytes = 0;
        while (end < count && bytes < CHUNK_BYTES)
            bytes += job->texts[end++].size + 1;
        job->bytes += bytes;
        YK_TRY(yk_list_push(&job->chunks, (chunk){.next = first, .end = end}));
    }
    return YOKE_OK;
}

static int encode_chunk(const batch *job, yk_encoder *encoder, chunk *part)
{
    for (; part->next < part->end; part->next++) {
        size_t before = part->ids.count;
        YK_TRY(
            yk_encoder_run(encoder, job->texts[part->next], job->add_special_tokens, &part->ids));
        job->lengths[part->next] = part->ids.count - before;
    }
    return YOKE_OK;
}

/* Chunks are taken in order and a taken one is finished, so the first failure is always found. */
static void work(batch *job, int threads)
{
    yk_encoder *encoder;
    int ready = yk_encoder_new(&encoder, job->tokenizer, job->bytes / threads);
    for (size_t i; !job->stop && (i = job->taken++) < job->chunks.count;) {
        /* Worked on aside, because neighbouring chunks share cache lines. */
        chunk part = job->chunks.items[i];
        if ((part.status = ready ? ready : encode_chunk(job, encoder, &part))) {
            part.message = strdup(yoke_error_last());
            job->stop = true;
        }
        job->chunks.items[i] = part;
    }
    yk_encoder_free(encoder);
}

static int collect(const batch *job, yk_ids *ids, size_t *failed)
{
    size_t total = 0;
    for (size_t i = 0; i < job->chunks.count; i++) {
        const chunk *part = &job->chunks.items[i];
        if (part->status && part->status != YOKE_ENOMEM)
            *failed = part->next;
        if (part->status)
            return yk_fail(part->status, "%s", part->message ? part->message : "out of memory");
        total += part->ids.count;
    }
    YK_TRY(yk_list_reserve(ids, total));
    for (size_t i = 0; i < job->chunks.count; i++)
        YK_TRY(yk_list_append(ids, job->chunks.items[i].ids.items, job->chunks.items[i].ids.count));
    return YOKE_OK;
}

int yk_tokenizer_encode_batch(const yoke_tokenizer *tokenizer, const yk_text *texts, size_t count,
                              bool add_special_tokens, yk_ids *ids, size_t *lengths, size_t *failed)
{
    batch job = {.tokenizer = tokenizer,
                 .texts = texts,
                 .lengths = lengths,
                 .add_special_tokens = add_special_tokens};
    *failed = count;
    int status = cut_into_chunks(&job, count);
    if (!status && job.chunks.count) {
        size_t cores = yk_thread_count();
        int threads = (int)YK_MIN(cores, job.chunks.count);
#pragma omp parallel num_threads(threads)
        work(&job, threads);
        status = collect(&job, ids, failed);
    }
    for (size_t i = 0; i < job.chunks.count; i++) {
        free(job.chunks.items[i].ids.items);
        free(job.chunks.items[i].message);
    }
    free(job.chunks.items);
    return status;
}
