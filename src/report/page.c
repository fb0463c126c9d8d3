/* yoke_report_page(): reads the runs' logs, and lays the page out. */
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/meter.h"
#include "checkpoint/log_file.h"
#include "checkpoint/manifest.h"
#include "report/chart.h"
#include "yoke/report.h"

#define STATE "trainer_state.json"

static const char head[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
    "'unsafe-inline'\">\n"
    "<title>yoke report</title>\n<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px system-ui,sans-serif;max-width:1200px;margin:2em auto;padding:0 1em}\n"
    "main{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(440px,100%),1fr));gap:1."
    "5em}\n"
    "figure{margin:0}figcaption{font-weight:600}p{opacity:.75}div{overflow-x:auto}\n"
    "table{border-collapse:collapse}td,th{padding:.3em 1.4em .3em 0;text-align:right}\n"
    "tr>:first-child{text-align:left;overflow-wrap:anywhere;min-width:8em}\n"
    "text{font-size:120px;fill:currentColor;text-anchor:middle;opacity:.75}.y{text-anchor:end}\n"
    ".grid{stroke:#8884;stroke-width:10}\n"
    ".line,.best{fill:none;stroke:currentColor;stroke-width:15;stroke-linejoin:round}\n"
    ".dashed{stroke-dasharray:50 35}.best{stroke-width:10;stroke-dasharray:12 30}\n"
    ".dot,.checkpoint,.spot:hover{fill:currentColor}.spot{fill:transparent}\n"
    ".star{font-size:170px;opacity:1}\n"
    ".run0{color:#2f7ed8}.run1{color:#e07000}.run2{color:#1a9e6a}.run3{color:#d63f6e}\n"
    ".run4{color:#9463d6}.run5{color:#12a3b4}.run6{color:#a08a00}.run7{color:#808080}\n"
    "</style>\n<h1>Training report</h1>\n";

static const char legend[] =
    "<p>Solid lines are training, and dashed ones evaluation. &#9650; is a checkpoint, and &#9733; "
    "the best evaluation.</p>\n";

static const struct {
    const char *title, *line_key, *point_key;
} charts[] = {
    {"Loss", "loss", "eval_loss"},
    {"Learning rate", "learning_rate", NULL},
    {"Gradient norm", "grad_norm", NULL},
    {"Speed, in tokens per second", "tokens_per_second", NULL},
    {"Accuracy", NULL, "eval_accuracy"},
    {"F1", NULL, "eval_f1"},
    {"Pearson correlation", NULL, "eval_pearson"},
    {"Exact match", NULL, "eval_exact_match"},
    {"ROUGE-L", NULL, "eval_rougeL"},
};

static json_t *read_if_sound(const char *folder, const char *name)
{
    YK_AUTO_FREE char *path = folder ? yk_path_join(folder, name) : NULL;
    json_t *object = NULL;
    if (path)
        yk_json_read(path, &object);
    return object;
}

static int64_t whole_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* The folder's own log is older than a checkpoint's if another run has started there since. */
static int read_log(yk_shown_run *run, const char *folder)
{
    json_auto_t *record = read_if_sound(folder, YK_RUN_RECORD);
    run->state = read_if_sound(folder, STATE);
    YK_TRY(yk_log_file_restore(folder, record, run->state));
    for (size_t i = run->checkpoints.count; i-- > 0;) {
        YK_AUTO_FREE char *path = yk_checkpoint_path(folder, run->checkpoints.items[i]);
        json_auto_t *state = read_if_sound(path, STATE), *own = read_if_sound(path, YK_RUN_RECORD);
        if (!state)
            continue;
        bool is_other_run =
            own && record &&
            !json_equal(json_object_get(own, "run_id"), json_object_get(record, "run_id"));
        if (is_other_run || run->checkpoints.items[i] > whole_number(run->state, "global_step")) {
            YK_TRY(yk_log_file_restore(path, own, state));
            json_decref(run->state);
            json_decref(record);
            run->state = json_incref(state);
            record = json_incref(own);
        }
        break;
    }
    const char *name = json_string_value(json_object_get(record, "run_name"));
    run->name = json_string_nocheck(name ? name : folder);
    if (json_is_array(json_object_get(run->state, "log_history")))
        return run->name ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
    if (yk_folder_has(folder, STATE))
        return yk_fail(YOKE_EINVALID,
                       "%s/" STATE
                       " is not JSON with a log_history; give a checkpoint's folder instead",
                       folder);
    return yk_fail(YOKE_ENOTFOUND,
                   "%s has no " STATE " and no checkpoint; give a run's --output_dir", folder);
}

/* The step of the log's last value of `key`, or of its lowest; 0 and NaN if it has none. */
static int64_t find(const yk_shown_run *run, const char *key, bool seeks_lowest, double *value)
{
    const json_t *log = json_object_get(run->state, "log_history");
    int64_t step = 0;
    *value = NAN;
    for (size_t i = 0; i < json_array_size(log); i++) {
        const json_t *entry = json_array_get(log, i), *found = json_object_get(entry, key);
        if (json_is_number(found) && !(seeks_lowest && json_number_value(found) >= *value)) {
            *value = json_number_value(found);
            step = whole_number(entry, "step");
        }
    }
    return step;
}

static int read_run(yk_shown_run *run, const char *folder)
{
    double loss;
    YK_TRY(yk_list_checkpoints(folder, &run->checkpoints));
    YK_TRY(read_log(run, folder));
    run->best_step = whole_number(run->state, "best_global_step");
    if (!run->best_step)
        run->best_step = find(run, "eval_loss", true, &loss);
    return YOKE_OK;
}

static void write_cell(FILE *out, const yk_shown_run *run, const char *key, bool seeks_lowest)
{
    double value;
    find(run, key, seeks_lowest, &value);
    if (isnan(value))
        fprintf(out, "<td>&ndash;");
    else
        fprintf(out, fabs(value) < 100 ? "<td>%.4f" : "<td>%.0f", value);
}

static void write_table(FILE *out, const yk_shown_run *runs, size_t count)
{
    fprintf(out, "<div><table><tr><th>Run<th>Steps<th>Last loss<th>Lowest eval loss<th>Best step"
                 "<th>Checkpoints<th>Tokens/s\n");
    for (size_t i = 0; i < count; i++) {
        const yk_shown_run *run = &runs[i];
        fprintf(out, "<tr><td><span class=run%zu>&#9632;</span> ", i % YK_COLOURS);
        yk_write_escaped(out, json_string_value(run->name));
        fprintf(out, "<td>%s of %s", yk_show_count(whole_number(run->state, "global_step")).text,
                yk_show_count(whole_number(run->state, "max_steps")).text);
        write_cell(out, run, "loss", false);
        write_cell(out, run, "eval_loss", true);
        fprintf(out, "<td>%s<td>%zu",
                run->best_step ? yk_show_count(run->best_step).text : "&ndash;",
                run->checkpoints.count);
        double speed;
        write_cell(out, run,
                   find(run, "train_tokens_per_second", false, &speed) ? "train_tokens_per_second"
                                                                       : "tokens_per_second",
                   false);
        fputc('\n', out);
    }
    fprintf(out, "</table></div>\n");
}

static int write_page(FILE *out, yk_shown_run *runs, const char *const *folders, size_t count)
{
    for (size_t i = 0; i < count; i++)
        YK_TRY(read_run(&runs[i], folders[i]));
    fputs(head, out);
    write_table(out, runs, count);
    fprintf(out, "%s<main>\n", legend);
    long before = ftell(out);
    for (size_t i = 0; i < YK_COUNT(charts); i++)
        YK_TRY(yk_draw_chart(out, runs, count, charts[i].title, charts[i].line_key,
                             charts[i].point_key));
    if (ftell(out) == before)
        fprintf(out, "<p>No step was logged. Lower --logging_steps to get curves.</p>\n");
    fprintf(out, "</main></html>\n");
    return YOKE_OK;
}

int yoke_report_page(const char *const *folders, size_t count, char **html)
{
    size_t size;
    *html = NULL;
    YK_AUTO_FREE yk_shown_run *runs = yk_alloc(count, sizeof *runs);
    FILE *out = runs ? open_memstream(html, &size) : NULL;
    if (!out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    int status = write_page(out, runs, folders, count);
    if (fclose(out) != 0 && !status)
        status = yk_fail(YOKE_ENOMEM, "out of memory");
    for (size_t i = 0; i < count; i++) {
        json_decref(runs[i].name);
        json_decref(runs[i].state);
        free(runs[i].checkpoints.items);
    }
    if (status) {
        free(*html);
        *html = NULL;
    }
    return status;
}
