/* TensorBoard's event files: checksummed records, each an Event in protobuf's encoding. */
#include <ctype.h>
#include <math.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "options/options.h"
#include "report/trackers.h"

/* The fields' numbers. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_NUMBER = 2, SESSION_STATUS = 1, STATUS_START = 1 };

enum { VARINT = 0, EIGHT_BYTES = 1, COUNTED = 2, FOUR_BYTES = 5 };

/* Room for one of the log's figures, whose names are yoke's own. */
typedef struct {
    unsigned char bytes[256];
    size_t size;
} message;

typedef struct {
    FILE *file; /* NULL until training begins, and after a failure */
    bool for_wandb;
    char *folder;
} writer;

static void put_varint(message *m, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        m->bytes[m->size++] = (unsigned char)(value | 0x80);
    m->bytes[m->size++] = (unsigned char)value;
}

static void put_number(message *m, unsigned field, uint64_t value)
{
    put_varint(m, field << 3 | VARINT);
    put_varint(m, value);
}

static void put_bytes(message *m, unsigned field, unsigned kind, const void *data, size_t size)
{
    put_varint(m, field << 3 | kind);
    if (kind == COUNTED)
        put_varint(m, size);
    memcpy(m->bytes + m->size, data, size);
    m->size += size;
}

/* CRC-32C, then turned and offset as the format asks. */
static uint32_t masked_crc(const void *data, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const unsigned char *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8U;
}

static void write_event(FILE *file, int64_t step, unsigned field, const void *data, size_t size)
{
    message event = {0};
    const double now = yk_calendar_seconds();
    put_bytes(&event, EVENT_TIME, EIGHT_BYTES, &now, sizeof now);
    put_number(&event, EVENT_STEP, (uint64_t)step);
    put_bytes(&event, field, COUNTED, data, size);
    const uint64_t length = event.size;
    const uint32_t crcs[] = {masked_crc(&length, sizeof length), masked_crc(event.bytes, length)};
    fwrite(&length, sizeof length, 1, file);
    fwrite(&crcs[0], sizeof *crcs, 1, file);
    fwrite(event.bytes, 1, length, file);
    fwrite(&crcs[1], sizeof *crcs, 1, file);
}

/* Under the tags that Trainer gives, such as train/loss and eval/loss. */
static void write_figure(FILE *file, int64_t step, yoke_metric figure)
{
    bool is_evaluation = !strncmp(figure.name, "eval_", 5);
    message value = {0}, summary = {0};
    char tag[96];
    const float number = (float)figure.value;
    snprintf(tag, sizeof tag, "%s/%s", is_evaluation ? "eval" : "train",
             figure.name + (is_evaluation ? 5 : 0));
    put_bytes(&value, VALUE_TAG, COUNTED, tag, strlen(tag));
    put_bytes(&value, VALUE_NUMBER, FOUR_BYTES, &number, sizeof number);
    put_bytes(&summary, SUMMARY_VALUE, COUNTED, value.bytes, value.size);
    write_event(file, step, EVENT_SUMMARY, summary.bytes, summary.size);
}

static char *choose_folder(const yoke_options *options, const char *run_id)
{
    const char *given =
        options->logging_dir ? options->logging_dir : yk_getenv("TENSORBOARD_LOGGING_DIR");
    if (given)
        return yk_format("%s", given);
    char name[66] = "";
    if (options->run_name)
        snprintf(name, sizeof name, "%.64s_", options->run_name);
    for (char *c = name; *c; c++)
        *c = (char)(isascii(*c) && (isalnum(*c) || *c == '-') ? *c : '_');
    return yk_format("%s/runs/%s%s", options->output_dir, name, run_id);
}

static int begin(writer *w, const yoke_options *options, const yoke_trainer_state *state)
{
    static const char version[] = "brain.Event:2";
    if (!(w->folder = choose_folder(options, state->run_id)))
        return YOKE_ENOMEM;
    YK_TRY(yk_make_folders(w->folder));
    int64_t micros = (int64_t)(1e6 * yk_calendar_seconds());
    YK_AUTO_FREE char *path = yk_format("%s/events.out.tfevents.%lld.%06lld.yoke", w->folder,
                                        (long long)micros / 1000000, (long long)micros % 1000000);
    if (!path || !(w->file = fopen(path, "wbxe")))
        return yk_fail_errno("cannot write in %s", w->folder);
    write_event(w->file, 0, EVENT_VERSION, version, strlen(version));
    /* TensorBoard then forgets what a killed run logged after its last checkpoint. */
    message start = {0};
    put_number(&start, SESSION_STATUS, STATUS_START);
    write_event(w->file, state->step + (state->step > 0), EVENT_SESSION, start.bytes, start.size);
    yk_log_info("tracking   in TensorBoard's files under %s%s", w->folder,
                w->for_wandb ? "; to upload them, run `wandb sync --sync-tensorboard` on that "
                               "folder, with wandb 0.28 or earlier"
                             : "");
    return YOKE_OK;
}

static void stop(writer *w)
{
    if (w->file)
        fclose(w->file);
    w->file = NULL;
}

static int on_event(yoke_trainer *trainer, yoke_event event, void *user)
{
    writer *w = user;
    const yoke_trainer_state *state = yoke_trainer_get_state(trainer);
    bool begins = event == YOKE_ON_TRAIN_BEGIN && !w->folder;
    int status = begins ? begin(w, yoke_trainer_get_options(trainer), state) : YOKE_OK;
    for (size_t i = 0; w->file && yk_brings_logs(event) && i < state->log_count; i++)
        if (!isnan(state->logs[i].value))
            write_figure(w->file, state->step, state->logs[i]);
    if (w->file && (fflush(w->file) != 0 || ferror(w->file)))
        status = yk_fail_errno("cannot write in %s", w->folder);
    if (status) {
        yk_log_warning("%s; the run goes on without TensorBoard", yoke_error_last());
        stop(w);
    }
    return YOKE_OK;
}

static void release(void *user)
{
    writer *w = user;
    stop(w);
    free(w->folder);
    free(w);
}

int yk_add_tensorboard(yoke_trainer *trainer, bool for_wandb)
{
    writer *w = yk_alloc(1, sizeof *w);
    if (!w)
        return YOKE_ENOMEM;
    w->for_wandb = for_wandb;
    return yoke_trainer_add_callback(trainer, on_event, w, release);
}
