/* yoke report. */
#include <limits.h>
#include <unistd.h>

#include "cli.h"

static int write_file(const char *path, const char *html)
{
    FILE *file = fopen(path, "w");
    if (!file)
        return fail_to_write(path);
    bool failed = fputs(html, file) < 0;
    if (fclose(file) != 0 || failed)
        return fail_to_write(path);
    yoke_log(YOKE_LOG_INFO, "saved      %s", path);
    return YOKE_OK;
}

/* A terminal cannot show the page, so there it goes into the first run's folder. */
int run_report(job *j)
{
    char *html, path[PATH_MAX];
    for (int i = 0; i < j->argument_count; i++)
        if (j->arguments[i][0] == '-')
            return refuse("report takes only folders, as in: yoke report out > report.html");
    if (j->argument_count == 0)
        return refuse("the run's folder is missing; give its --output_dir, as in: yoke report out");
    TRY(yoke_report_page(j->arguments, (size_t)j->argument_count, &html));
    snprintf(path, sizeof path, "%s/report.html", j->arguments[0]);
    int status = YOKE_OK;
    if (isatty(STDOUT_FILENO))
        status = write_file(path, html);
    else
        fputs(html, stdout);
    yoke_free(html);
    return status;
}
