/* Logs to MLflow from a thread of its own, which keeps what the server has not yet taken. */
#include <ctype.h>
#include <math.h>
#include <pthread.h>
#include <time.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "net/url.h"
#include "options/options.h"
#include "report/mlflow_client.h"
#include "report/trackers.h"
#include "yoke/report.h"

/* By this tag a resumed run finds itself. */
#define RUN_TAG "yoke.run_id"

/* The first two are the server's limits. */
enum { METRICS_PER_CALL = 1000, PARAMS_PER_CALL = 100, MOST_WAITING = 1 << 20 };
enum { SECONDS_TO_FINISH = 10, LONGEST_PAUSE = 60 };

typedef struct {
    yoke_metric metric;
    int64_t step, milliseconds;
} figure;

typedef struct {
    char text[251]; /* the server takes 250 characters */
} metric_name;

typedef struct {
    yk_mlflow_client client;
    pthread_t thread;
    bool has_thread;

    /* The thread's own, once it has started. */
    json_t *new_run, *params;
    json_t *project; /* NULL, or the experiment's name if the environment gives none */
    char own_id[YOKE_RUN_ID_SIZE];
    json_t *run_id;
    bool owns_status; /* it trains, or has created the run; otherwise it only adds figures */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    YK_LIST(figure) waiting;
    const char *outcome; /* the run's last status; NULL until the tracker is closed */
} tracker;

static json_int_t milliseconds_now(void)
{
    return (json_int_t)(1000 * yk_calendar_seconds());
}

static int find_experiment(tracker *t, json_t **id)
{
    const char *name = yk_getenv("MLFLOW_EXPERIMENT_NAME"),
               *number = yk_getenv("MLFLOW_EXPERIMENT_ID");
    if (!name && !number)
        name = json_string_value(t->project);
    if (!name) {
        *id = json_string(number ? number : "0");
        return YOKE_OK;
    }
    json_auto_t *answer = NULL;
    YK_AUTO_FREE char *escaped = yk_url_escape(name, "");
    YK_AUTO_FREE char *path =
        escaped ? yk_format("experiments/get-by-name?experiment_name=%s", escaped) : NULL;
    int status = path ? yk_mlflow_call(&t->client, path, NULL, &answer) : YOKE_ENOMEM;
    if (status == YOKE_ENOTFOUND)
        status = yk_mlflow_call(&t->client, "experiments/create", json_pack("{ss}", "name", name),
                                &answer);
    json_t *found = json_object_get(answer, "experiment");
    *id = json_incref(json_object_get(found ? found : answer, "experiment_id"));
    return status;
}

static int find_or_create_run(tracker *t)
{
    json_auto_t *experiment = NULL, *found = NULL, *created = NULL;
    YK_TRY(find_experiment(t, &experiment));
    YK_TRY(yk_mlflow_call(&t->client, "runs/search",
                          json_pack("{s[O] ss++ si}", "experiment_ids", experiment, "filter",
                                    "tags.`" RUN_TAG "` = '", t->own_id, "'", "max_results", 1),
                          &found));
    json_t *run = json_array_get(json_object_get(found, "runs"), 0);
    if (!run) {
        YK_TRY(yk_json_put(t->new_run, "experiment_id", json_incref(experiment)));
        YK_TRY(yk_mlflow_call(&t->client, "runs/create", json_incref(t->new_run), &created));
        run = json_object_get(created, "run");
        t->owns_status = true;
    }
    t->run_id = json_incref(json_object_get(json_object_get(run, "info"), "run_id"));
    return t->run_id ? YOKE_OK : yk_fail(YOKE_ENETWORK, "its answer names no run");
}

static int set_status(tracker *t, const char *status)
{
    json_t *end = strcmp(status, "RUNNING") != 0 ? json_integer(milliseconds_now()) : NULL;
    return yk_mlflow_call(
        &t->client, "runs/update",
        json_pack("{sO ss so*}", "run_id", t->run_id, "status", status, "end_time", end), NULL);
}

/* What the server refuses once, such as a changed parameter, it would refuse for ever. */
static int send_batch(tracker *t, const char *kind, json_t *items)
{
    int status = yk_mlflow_call(&t->client, "runs/log-batch",
                                json_pack("{sO so}", "run_id", t->run_id, kind, items), NULL);
    if (status == YOKE_EINVALID)
        yk_log_warning("MLflow refused some %s: %s", kind, yoke_error_last());
    return status == YOKE_EINVALID ? YOKE_OK : status;
}

static int send_params(tracker *t)
{
    size_t count = json_array_size(t->params);
    if (count)
        YK_TRY(set_status(t, "RUNNING"));
    for (size_t first = 0; first < count; first += PARAMS_PER_CALL) {
        json_t *batch = json_array();
        for (size_t i = first; i < YK_MIN(first + PARAMS_PER_CALL, count); i++)
            json_array_append(batch, json_array_get(t->params, i));
        YK_TRY(send_batch(t, "params", batch));
    }
    json_array_clear(t->params);
    return YOKE_OK;
}

/* The server refuses a whole batch for one name with other characters than these, or that is not
 * a plain relative path. Each such character becomes an underscore, as in Trainer. */
static metric_name clean_name(const char *name)
{
    metric_name clean = {""};
    size_t size = 0;
    for (const char *c = name; *c && size + 1 < sizeof clean.text; c++) {
        if ((*c & 0xC0) == 0x80) /* the rest of a UTF-8 character */
            continue;
        bool starts_part = size == 0 || clean.text[size - 1] == '/';
        bool is_last = !c[1] || size + 2 == sizeof clean.text;
        bool is_allowed = isascii(*c) && (isalnum(*c) || strchr("_-. :/", *c));
        if ((*c == '/' && (starts_part || is_last)) || (*c == '.' && starts_part))
            is_allowed = false;
        clean.text[size++] = (char)(is_allowed ? *c : '_');
    }
    if (size == 0)
        clean.text[0] = '_';
    return clean;
}

int yoke_report_mlflow_name(const char *name, char **json)
{
    *json = yk_format("\"%s\"", clean_name(name).text); /* it has nothing to escape */
    return *json ? YOKE_OK : YOKE_ENOMEM;
}

static int send_figures(tracker *t)
{
    json_t *batch = json_array();
    pthread_mutex_lock(&t->lock);
    size_t count = YK_MIN(t->waiting.count, METRICS_PER_CALL);
    for (size_t i = 0; i < count; i++) {
        const figure *f = &t->waiting.items[i];
        json_array_append_new(batch,
                              json_pack("{ss sf sI sI}", "key", clean_name(f->metric.name).text,
                                        "value", f->metric.value, "step", (json_int_t)f->step,
                                        "timestamp", (json_int_t)f->milliseconds));
    }
    pthread_mutex_unlock(&t->lock);
    if (count == 0) {
        json_decref(batch);
        return YOKE_OK;
    }
    YK_TRY(send_batch(t, "metrics", batch));
    pthread_mutex_lock(&t->lock);
    t->waiting.count -= count;
    memmove(t->waiting.items, t->waiting.items + count, t->waiting.count * sizeof(figure));
    pthread_mutex_unlock(&t->lock);
    return YOKE_OK;
}

static int send_some(tracker *t)
{
    const char *named = yk_getenv("MLFLOW_RUN_ID");
    if (!t->run_id && named)
        t->run_id = json_string(named);
    if (!t->run_id)
        YK_TRY(find_or_create_run(t));
    if (t->owns_status)
        YK_TRY(send_params(t));
    return send_figures(t);
}

/* For `seconds`, or if those are 0 until there is something to send. Closing ends either. */
static void pause_sending(tracker *t, int seconds)
{
    const struct timespec until = {.tv_sec = time(NULL) + seconds + 1};
    pthread_mutex_lock(&t->lock);
    while (!t->outcome && (seconds || t->waiting.count == 0))
        if (seconds ? pthread_cond_timedwait(&t->changed, &t->lock, &until)
                    : pthread_cond_wait(&t->changed, &t->lock))
            break;
    pthread_mutex_unlock(&t->lock);
}

static void *work(void *user)
{
    tracker *t = user;
    for (int pause = 0;; pause_sending(t, pause)) {
        pthread_mutex_lock(&t->lock);
        const char *outcome = t->outcome;
        bool is_last = outcome && t->waiting.count <= METRICS_PER_CALL;
        pthread_mutex_unlock(&t->lock);
        int status = send_some(t);
        if (!status && is_last && t->owns_status)
            status = set_status(t, outcome);
        if (status && outcome)
            yk_log_warning(
                "MLflow lacks the end of this run (%s); trainer_state.json has the whole log",
                yoke_error_last());
        else if (status && pause == 0)
            yk_log_warning(
                "MLflow cannot be reached (%s); training goes on, and its log is kept for later",
                yoke_error_last());
        if (is_last || (status && outcome))
            return NULL;
        pause = status ? YK_MIN(2 * pause + 1, LONGEST_PAUSE) : 0;
    }
}

static void add_pair(json_t *pairs, const char *key, const char *value)
{
    enum { LONGEST_VALUE = 500 }; /* that every server takes */
    if (value && strlen(value) <= LONGEST_VALUE)
        json_array_append_new(pairs, json_pack("{ss ss}", "key", key, "value", value));
}

static void add_pairs(json_t *pairs, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        YK_AUTO_FREE char *text = yk_json_text(value, JSON_ENCODE_ANY);
        add_pair(pairs, key, json_is_string(value) ? json_string_value(value) : text);
    }
}

static int begin(void *user, const yk_tracked_run *run)
{
    tracker *t = user;
    const yoke_options *options = run->options;
    json_auto_t *asked =
        json_loads(yk_getenv("MLFLOW_TAGS") ? yk_getenv("MLFLOW_TAGS") : "{}", 0, NULL);
    json_t *tags = json_array();
    add_pairs(tags, asked);
    add_pair(tags, RUN_TAG, run->id);
    snprintf(t->own_id, sizeof t->own_id, "%s", run->id);
    t->new_run = json_pack("{so* sI so}", "run_name",
                           options->run_name ? json_string(options->run_name) : NULL, "start_time",
                           milliseconds_now(), "tags", tags);
    t->params = json_array();
    t->project = json_string(run->project);
    add_pairs(t->params, run->settings);
    for (size_t i = 0; !run->settings && yoke_option_at(NULL, i); i++) {
        const char *name = yoke_option_at(NULL, i)->name;
        if (yk_is_tracked_option(i))
            add_pair(t->params, name, yoke_options_get(options, name));
    }
    t->owns_status = run->trains;
    t->has_thread = pthread_create(&t->thread, NULL, work, t) == 0;
    if (!t->has_thread)
        yk_log_warning("no thread could be started, so the run goes on without MLflow");
    return YOKE_OK;
}

static void log_figures(void *user, int64_t step, const yoke_metric *figures, size_t count)
{
    tracker *t = user;
    if (!t->has_thread)
        return;
    pthread_mutex_lock(&t->lock);
    for (size_t i = 0; i < count && t->waiting.count < MOST_WAITING; i++) {
        const figure entry = {
            .metric = figures[i], .step = step, .milliseconds = milliseconds_now()};
        if (isfinite(entry.metric.value) && yk_list_push(&t->waiting, entry))
            break;
    }
    pthread_cond_signal(&t->changed);
    pthread_mutex_unlock(&t->lock);
}

static void close_tracker(void *user, yk_run_outcome outcome)
{
    static const char *const statuses[] = {[YK_RUN_FAILED] = "FAILED",
                                           [YK_RUN_INTERRUPTED] = "KILLED",
                                           [YK_RUN_FINISHED] = "FINISHED"};
    tracker *t = user;
    t->client.deadline = yk_seconds() + SECONDS_TO_FINISH;
    pthread_mutex_lock(&t->lock);
    t->outcome = statuses[outcome];
    pthread_cond_signal(&t->changed);
    pthread_mutex_unlock(&t->lock);
    if (t->has_thread)
        pthread_join(t->thread, NULL);
    yk_mlflow_close(&t->client);
    json_decref(t->new_run);
    json_decref(t->params);
    json_decref(t->project);
    json_decref(t->run_id);
    free(t->waiting.items);
    free(t);
}

static int open_tracker(void **out)
{
    tracker *t = yk_alloc(1, sizeof *t);
    if (!t)
        return YOKE_ENOMEM;
    *t = (tracker){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    *out = t;
    return yk_mlflow_open(&t->client);
}

const yk_tracker_kind yk_mlflow = {
    .open = open_tracker, .begin = begin, .log = log_figures, .close = close_tracker};
