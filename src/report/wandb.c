/* Logs to Weights & Biases. It has no documented API but its Python SDK, so a Python process makes
 * the SDK's calls, and gets their arguments over a socket as lines of JSON. */
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/printable.h"
#include "base/system.h"
#include "report/trackers.h"

#define STEP_KEY "train/global_step"

enum { SECONDS_TO_SEND = 10, SECONDS_TO_FINISH = 60 };

/* It answers the import, and then init(), with an empty line or an error's text. An input that ends
 * with no exit code is a run that was killed. */
static const char relay[] =
    "import sys\n"
    "sys.path = [folder for folder in sys.path if folder]\n"
    "import json, os\n"
    "def answered(call):\n"
    "    try:\n"
    "        result = call()\n"
    "    except Exception as error:\n"
    "        os.write(0, ascii(error)[:300].encode() + b'\\n')\n"
    "        sys.exit(1)\n"
    "    os.write(0, b'\\n')\n"
    "    return result\n"
    "wandb = answered(lambda: __import__('wandb'))\n"
    "messages = map(json.loads, sys.stdin.buffer)\n"
    "arguments = next(messages, None) or sys.exit()\n"
    "run = answered(lambda: wandb.init(**arguments))\n"
    "run.define_metric('*', step_metric='" STEP_KEY "')\n"
    "end = {'exit_code': 1}\n"
    "for message in messages:\n"
    "    run.log(message) if '" STEP_KEY "' in message else end.update(message)\n"
    "run.finish(**end)\n";

typedef struct {
    pid_t process; /* 0 until it has started */
    int socket;
    bool is_logging;
} tracker;

/* In a process group of its own, the relay outlives a Ctrl-C and gets the end of the log. Its
 * output goes to standard error, since the command's standard output is its result. */
static int spawn_relay(tracker *t, const char *python, int its_socket)
{
    char *arguments[] = {(char *)python, "-c", (char *)relay, NULL};
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn_file_actions_adddup2(&files, its_socket, STDIN_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    if (!error)
        error = posix_spawnp(&t->process, python, &files, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    if (!error)
        return YOKE_OK;
    t->process = 0;
    return yk_fail(YOKE_EINVALID, "%s", strerror(error));
}

/* Fails with the relay's own words. */
static int await_answer(const tracker *t)
{
    char line[320] = "";
    for (size_t size = 0; size + 1 < sizeof line; size++) {
        if (TEMP_FAILURE_RETRY(read(t->socket, line + size, 1)) != 1)
            return yk_fail(YOKE_EINVALID, "it ended without an answer");
        if (line[size] == '\n') {
            line[size] = '\0';
            break;
        }
    }
    return *line ? yk_fail(YOKE_EINVALID, "%s", line) : YOKE_OK;
}

static int open_tracker(void **out)
{
    const char *python = yk_getenv("YOKE_PYTHON") ? yk_getenv("YOKE_PYTHON") : "python3";
    const struct timeval patience = {.tv_sec = SECONDS_TO_SEND};
    int ends[2];
    tracker *t = yk_alloc(1, sizeof *t);
    if (!t)
        return YOKE_ENOMEM;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        free(t);
        return yk_fail_errno("cannot connect to W&B's SDK");
    }
    *out = t;
    t->socket = ends[0];
    setsockopt(t->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    int status = spawn_relay(t, python, ends[1]);
    close(ends[1]);
    if (!status)
        status = await_answer(t);
    if (!status)
        return YOKE_OK;
    return yk_fail(status,
                   "--report_to wandb needs W&B's SDK, and %s cannot import it (%s); run `pip "
                   "install wandb`, set YOKE_PYTHON to a Python that has it, or use --report_to "
                   "tensorboard",
                   yk_printable(python).text, yoke_error_last());
}

/* Takes over `message`. */
static int send_message(const tracker *t, json_t *message)
{
    YK_AUTO_FREE char *json = yk_json_text(message, JSON_COMPACT);
    YK_AUTO_FREE char *line = json ? yk_format("%s\n", json) : NULL;
    json_decref(message);
    if (!line)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    for (const char *left = line; *left;) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(t->socket, left, strlen(left), MSG_NOSIGNAL));
        if (sent < 0)
            return yk_fail_errno("W&B's SDK takes no more of the log");
        left += sent;
    }
    return YOKE_OK;
}

/* Numbers and truth values keep their types, so that W&B can sort and plot by them. */
static json_t *config_of(const yoke_options *options)
{
    json_t *config = json_object();
    for (size_t i = 0; yoke_option_at(NULL, i); i++) {
        const char *name = yoke_option_at(NULL, i)->name, *text = yoke_options_get(options, name);
        if (!text || !yk_is_tracked_option(i))
            continue;
        json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);
        json_object_set_new(config, name, value ? value : json_string(text));
    }
    return config;
}

/* A resumed run has the same id, and so goes on in the same W&B run. */
static int begin(void *user, const yk_tracked_run *run)
{
    tracker *t = user;
    const char *project = yk_getenv("WANDB_PROJECT"), *id = yk_getenv("WANDB_RUN_ID");
    const char *name = run->options->run_name;
    int status = send_message(
        t, json_pack("{ss ss ss so* so}", "project", project ? project : "huggingface", "id",
                     id ? id : run->id, "resume", "allow", "name", name ? json_string(name) : NULL,
                     "config", config_of(run->options)));
    if (!status)
        status = await_answer(t);
    if (status)
        return yk_fail(status,
                       "W&B cannot start a run (%s); run `wandb login`, or set WANDB_MODE=offline "
                       "and upload it later with `wandb sync`",
                       yoke_error_last());
    t->is_logging = true;
    return YOKE_OK;
}

static void log_figures(void *user, int64_t step, const yoke_metric *figures, size_t count)
{
    tracker *t = user;
    if (!t->is_logging)
        return;
    json_t *entry = json_pack("{sI}", STEP_KEY, (json_int_t)step);
    for (size_t i = 0; i < count; i++)
        if (isfinite(figures[i].value))
            json_object_set_new(entry, yk_tag_of(figures[i].name).text,
                                json_real(figures[i].value));
    if (send_message(t, entry)) {
        yk_log_warning("%s; the run goes on without W&B", yoke_error_last());
        t->is_logging = false;
    }
}

static bool await_exit(pid_t process)
{
    const double deadline = yk_seconds() + SECONDS_TO_FINISH;
    while (waitpid(process, NULL, WNOHANG) == 0) {
        if (yk_seconds() > deadline)
            return false;
        poll(NULL, 0, 20);
    }
    return true;
}

static void close_tracker(void *user, yk_run_outcome outcome)
{
    tracker *t = user;
    if (t->is_logging && outcome == YK_RUN_FINISHED)
        send_message(t, json_pack("{si}", "exit_code", 0));
    close(t->socket);
    if (t->process && !await_exit(t->process))
        yk_log_warning("W&B's SDK is still uploading, and goes on as process %d", (int)t->process);
    free(t);
}

const yk_tracker_kind yk_wandb = {
    .open = open_tracker, .begin = begin, .log = log_figures, .close = close_tracker};
