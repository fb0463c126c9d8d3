/* yoke report. */
#include <limits.h>
#include <unistd.h>

#include "cli.h"

static int stage_page(const char *staging, const char *html)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/report.html", staging);
    FILE *file = fopen(path, "we");
    if (!file)
        return fail_to_write("report.html");
    bool failed = fputs(html, file) < 0;
    return fclose(file) != 0 || failed ? fail_to_write("report.html") : YOKE_OK;
}

static int save_page(const char *folder, const char *html)
{
    yoke_save *save;
    TRY(yoke_save_begin(&save, folder, YOKE_SAVE_REFUSES));
    TRY(yoke_save_finish(save, stage_page(yoke_save_staging(save), html)));
    yoke_log(YOKE_LOG_INFO, "saved      %s/report.html", folder);
    return YOKE_OK;
}

/* A terminal cannot show the page, so there it goes into the first run's folder. */
int run_report(job *j)
{
    char *html;
    for (int i = 0; i < j->argument_count; i++)
        if (j->arguments[i][0] == '-')
            return refuse("report takes only folders, as in: yoke report out > report.html");
    if (j->argument_count == 0)
        return refuse("the run's folder is missing; give its --output_dir, as in: yoke report out");
    TRY(yoke_report_page(j->arguments, (size_t)j->argument_count, &html));
    int status = YOKE_OK;
    if (isatty(STDOUT_FILENO))
        status = save_page(j->arguments[0], html);
    else
        fputs(html, stdout);
    yoke_free(html);
    return status;
}
