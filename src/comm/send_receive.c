#include "comm/send_receive.h"

#include "base/system.h"

/* A pipeline has up to a micro-batch in flight for each stage, and each sends up to two tensors. */
enum { MESSAGES_PER_STAGE = 4 };

struct yk_stage_queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    yk_bytes *messages; /* a ring */
    int64_t depth, sent, taken;
};

yk_stage_queue *yk_stage_queues_new(int threads)
{
    yk_stage_queue *queues = yk_alloc(2 * (size_t)threads, sizeof *queues);
    for (int i = 0; queues && i < 2 * threads; i++) {
        int64_t depth = (int64_t)MESSAGES_PER_STAGE * threads;
        queues[i] = (yk_stage_queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                     yk_alloc((size_t)depth, sizeof(yk_bytes)), .depth = depth};
        if (!queues[i].messages) {
            yk_stage_queues_free(queues, threads);
            return NULL;
        }
    }
    return queues;
}

void yk_stage_queues_free(yk_stage_queue *queues, int threads)
{
    for (int i = 0; queues && i < 2 * threads; i++) {
        for (int64_t k = 0; queues[i].messages && k < queues[i].depth; k++)
            free(queues[i].messages[k].items);
        free(queues[i].messages);
    }
    free(queues);
}

static yk_stage_queue *queue_of(const yk_rank *rank, int receiver, yk_direction direction)
{
    return &rank->stage_queues[2 * (receiver % rank->threads) + (int)direction];
}

static int wait_until_not(yk_rank *rank, yk_stage_queue *queue, int64_t messages)
{
    int status = YOKE_OK;
    double start = yk_seconds();
    YK_WAITING(wait, rank->control);
    pthread_mutex_lock(&queue->lock);
    while (!status && queue->sent - queue->taken == messages)
        status = yk_wait_for(&wait, &queue->changed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
    rank->seconds += yk_seconds() - start;
    return status;
}

static void advance(yk_stage_queue *queue, int64_t *counter)
{
    pthread_mutex_lock(&queue->lock);
    ++*counter;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

int yk_stage_send(yk_rank *rank, yk_direction direction, yk_device *device, const void *data,
                  size_t size)
{
    yk_stage_queue *queue =
        queue_of(rank, rank->index + (direction == YK_ONWARD ? 1 : -1), direction);
    YK_TRY(wait_until_not(rank, queue, queue->depth));
    yk_bytes *message = &queue->messages[queue->sent % queue->depth];
    message->count = 0;
    YK_TRY(yk_list_reserve(message, size + 1));
    message->count = size;
    device->backend->download(device, message->items, data, size);
    advance(queue, &queue->sent);
    return YOKE_OK;
}

int yk_stage_receive(yk_rank *rank, yk_direction direction, yk_device *device, void *data,
                     size_t size)
{
    yk_stage_queue *queue = queue_of(rank, rank->index, direction);
    YK_TRY(wait_until_not(rank, queue, 0));
    yk_bytes *message = &queue->messages[queue->taken % queue->depth];
    if (message->count != size)
        return yk_fail(YOKE_EINVALID,
                       "the ranks that share a split model were given different rows");
    device->backend->upload(device, data, message->items, size);
    /* A ring of full-sized messages would hold several times what is ever in flight. */
    free(message->items);
    *message = (yk_bytes){0};
    advance(queue, &queue->taken);
    return YOKE_OK;
}
