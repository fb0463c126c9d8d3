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

/* Room for an event with one figure, whose tag is a yk_tag. */
typedef struct {
    unsigned char bytes[256];
    size_t size;
} message;

typedef struct {
    FILE *file; /* NULL until the run begins, and after a failure */
    char *folder;
    bool keeps_names;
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

static void write_figure(const writer *w, int64_t step, yoke_metric figure)
{
    message value = {0}, summary = {0};
    yk_tag tag = yk_tag_of(figure.name);
    if (w->keeps_names)
        snprintf(tag.text, sizeof tag.text, "%s", figure.name);
    const float number = (float)figure.value;
    put_bytes(&value, VALUE_TAG, COUNTED, tag.text, strlen(tag.text));
    put_bytes(&value, VALUE_NUMBER, FOUR_BYTES, &number, sizeof number);
    put_bytes(&summary, SUMMARY_VALUE, COUNTED, value.bytes, value.size);
    write_event(w->file, step, EVENT_SUMMARY, summary.bytes, summary.size);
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

static int open_tracker(void **out)
{
    *out = yk_alloc(1, sizeof(writer));
    return *out ? YOKE_OK : YOKE_ENOMEM;
}

static int create_file(writer *w, const yk_tracked_run *run)
{
    static const char version[] = "brain.Event:2";
    w->keeps_names = run->settings != NULL;
    w->folder = choose_folder(run->options, run->id);
    YK_TRY(w->folder ? yk_make_folders(w->folder) : YOKE_ENOMEM);
    int64_t micros = (int64_t)(1e6 * yk_calendar_seconds());
    YK_AUTO_FREE char *path = yk_format("%s/events.out.tfevents.%lld.%06lld.yoke", w->folder,
                                        (long long)micros / 1000000, (long long)micros % 1000000);
    w->file = path ? fopen(path, "wbxe") : NULL;
    if (!w->file)
        return yk_fail_errno("cannot write in %s", w->folder);
    write_event(w->file, 0, EVENT_VERSION, version, strlen(version));
    if (!run->trains)
        return YOKE_OK;
    /* TensorBoard then forgets what a killed run logged after its last checkpoint. */
    message start = {0};
    put_number(&start, SESSION_STATUS, STATUS_START);
    write_event(w->file, run->step + (run->step > 0), EVENT_SESSION, start.bytes, start.size);
    yk_log_info("tracking   in TensorBoard's files under %s", w->folder);
    return YOKE_OK;
}

/* Gives up the file after any failure. */
static void flush(writer *w, int status)
{
    if (w->file && (fflush(w->file) != 0 || ferror(w->file)))
        status = yk_fail_errno("cannot write in %s", w->folder);
    if (!status)
        return;
    yk_log_warning("%s; the run goes on without TensorBoard", yoke_error_last());
    if (w->file)
        fclose(w->file);
    w->file = NULL;
}

static int begin(void *user, const yk_tracked_run *run)
{
    flush(user, create_file(user, run));
    return YOKE_OK;
}

static void log_figures(void *user, int64_t step, const yoke_metric *figures, size_t count)
{
    writer *w = user;
    for (size_t i = 0; w->file && i < count; i++)
        if (!isnan(figures[i].value))
            write_figure(w, step, figures[i]);
    flush(w, YOKE_OK);
}

static void close_tracker(void *user, yk_run_outcome outcome)
{
    writer *w = user;
    (void)outcome;
    if (w->file)
        fclose(w->file);
    free(w->folder);
    free(w);
}

const yk_tracker_kind yk_tensorboard = {
    .open = open_tracker, .begin = begin, .log = log_figures, .close = close_tracker};
