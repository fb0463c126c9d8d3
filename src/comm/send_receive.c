#include "comm/send_receive.h"

#include "base/system.h"

/* A pipeline has up to a pass in flight for each stage, and a pass sends up to two tensors. */
enum { LETTERS_PER_STAGE = 4 };

struct yk_mailbox {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    yk_bytes *letters; /* a ring */
    int64_t depth, sent, taken;
};

yk_mailbox *yk_mailboxes_new(int threads)
{
    yk_mailbox *boxes = yk_alloc(2 * (size_t)threads, sizeof *boxes);
    for (int i = 0; boxes && i < 2 * threads; i++) {
        int64_t depth = (int64_t)LETTERS_PER_STAGE * threads;
        boxes[i] = (yk_mailbox){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                yk_alloc((size_t)depth, sizeof(yk_bytes)), .depth = depth};
        if (!boxes[i].letters) {
            yk_mailboxes_free(boxes, threads);
            return NULL;
        }
    }
    return boxes;
}

void yk_mailboxes_free(yk_mailbox *boxes, int threads)
{
    for (int i = 0; boxes && i < 2 * threads; i++) {
        for (int64_t k = 0; boxes[i].letters && k < boxes[i].depth; k++)
            free(boxes[i].letters[k].items);
        free(boxes[i].letters);
    }
    free(boxes);
}

static yk_mailbox *box_of(const yk_rank *rank, int receiver, yk_direction direction)
{
    return &rank->mailboxes[2 * (receiver % rank->threads) + (int)direction];
}

static int wait_until_not(yk_rank *rank, yk_mailbox *box, int64_t letters)
{
    int status = YOKE_OK;
    double start = yk_seconds();
    YK_WAITING(wait, rank->line);
    pthread_mutex_lock(&box->lock);
    while (!status && box->sent - box->taken == letters)
        status = yk_wait_for(&wait, &box->changed, &box->lock);
    pthread_mutex_unlock(&box->lock);
    rank->seconds += yk_seconds() - start;
    return status;
}

static void advance(yk_mailbox *box, int64_t *counter)
{
    pthread_mutex_lock(&box->lock);
    ++*counter;
    pthread_cond_broadcast(&box->changed);
    pthread_mutex_unlock(&box->lock);
}

int yk_stage_send(yk_rank *rank, yk_direction direction, yk_device *device, const void *data,
                  size_t size)
{
    yk_mailbox *box = box_of(rank, rank->index + (direction == YK_ONWARD ? 1 : -1), direction);
    YK_TRY(wait_until_not(rank, box, box->depth));
    yk_bytes *letter = &box->letters[box->sent % box->depth];
    letter->count = 0;
    YK_TRY(yk_list_reserve(letter, size + 1));
    letter->count = size;
    device->backend->download(device, letter->items, data, size);
    advance(box, &box->sent);
    return YOKE_OK;
}

int yk_stage_receive(yk_rank *rank, yk_direction direction, yk_device *device, void *data,
                     size_t size)
{
    yk_mailbox *box = box_of(rank, rank->index, direction);
    YK_TRY(wait_until_not(rank, box, 0));
    yk_bytes *letter = &box->letters[box->taken % box->depth];
    if (letter->count != size)
        return yk_fail(YOKE_EINVALID,
                       "the ranks that share a split model were given different rows");
    device->backend->upload(device, data, letter->items, size);
    /* A ring of full-sized letters would hold several times what is ever in flight. */
    free(letter->items);
    *letter = (yk_bytes){0};
    advance(box, &box->taken);
    return YOKE_OK;
}
