#include "net/settings.h"

#include "net/nccl_release.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINES_MAX = 10000, NCCL_THAT_READS_CRLF = 23003 };

typedef struct {
    const char *path;
    int number;
    char text[4096]; /* without its ending */
    bool had_return;
    bool had_more; /* after the carriage return, which NCCL does not take for the end of a line */
} conf_line;

/* Returns true to stop. */
typedef bool (*line_visitor)(const conf_line *line, void *user);

static bool visit_file(const char *path, line_visitor visit, void *user)
{
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return false;
    conf_line line = {.path = path};
    bool stop = false;
    while (!stop && line.number++ < LINES_MAX && fgets(line.text, sizeof(line.text), file) != NULL) {
        char *ending = line.text + strcspn(line.text, "\r\n");
        line.had_return = *ending == '\r';
        line.had_more = ending[strspn(ending, "\r\n")] != '\0';
        *ending = '\0';
        stop = visit(&line, user);
    }
    fclose(file);
    return stop;
}

static void visit_files(line_visitor visit, void *user)
{
    const char *chosen = getenv("NCCL_CONF_FILE");
    const char *home = getenv("HOME");
    char personal[PATH_MAX] = "";
    if (chosen != NULL && chosen[0] != '\0')
        snprintf(personal, sizeof(personal), "%s", chosen);
    else if (home != NULL)
        snprintf(personal, sizeof(personal), "%s/.nccl.conf", home);
    if (!visit_file(personal, visit, user))
        visit_file("/etc/nccl.conf", visit, user);
}

typedef struct {
    const char *name;
    xr_setting setting;
} lookup;

static bool take_if_named(const conf_line *line, void *user)
{
    lookup *wanted = user;
    size_t length = strlen(wanted->name);
    if (strncmp(line->text, wanted->name, length) != 0 || line->text[length] != '=')
        return false;
    snprintf(wanted->setting.value, sizeof(wanted->setting.value), "%s", line->text + length + 1);
    wanted->setting.is_set = true;
    return true;
}

xr_setting xr_setting_read(const char *name)
{
    const char *value = getenv(name);
    lookup wanted = {.name = name, .setting.is_set = value != NULL};
    if (value != NULL)
        snprintf(wanted.setting.value, sizeof(wanted.setting.value), "%s", value);
    else
        visit_files(take_if_named, &wanted);
    return wanted.setting;
}

bool xrun_nccl_setting(const char *name, char *value, size_t capacity)
{
    if (name == NULL || (value == NULL && capacity > 0))
        return false;
    xr_setting setting = xr_setting_read(name);
    snprintf(value, capacity, "%s", setting.value);
    return setting.is_set;
}

typedef struct {
    int nccl_version;
    xr_text *notes;
} review;

static const char *fault_of(const conf_line *line, int nccl_version)
{
    const char *text = line->text;
    const char *name = strstr(text, "NCCL_");
    const char *equals = strchr(text, '=');
    if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
        return "NCCL cannot read UTF-16; save the file as plain UTF-8";
    if (line->had_more)
        return "NCCL does not end lines at a lone carriage return; save the file with LF";
    if (name == NULL || equals == NULL || equals < name || memchr(text, '#', (size_t)(name - text)) != NULL)
        return NULL;
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        return "NCCL ignores this line, which starts with a byte-order mark";
    if (name != text || text + strcspn(text, " \t") < equals)
        return "NCCL ignores this line; write NAME=value with nothing before or between";
    if (strpbrk(equals, " \t\"'") != NULL)
        return "NCCL takes quotes, spaces and comments as part of the value";
    if (line->had_return && !xr_nccl_is_at_least(nccl_version, NCCL_THAT_READS_CRLF))
        return "NCCL before 2.30.3 takes the carriage return as part of the value; save the file with LF";
    return NULL;
}

static bool note_fault(const conf_line *line, void *user)
{
    const review *self = user;
    const char *fault = fault_of(line, self->nccl_version);
    if (fault != NULL)
        xr_text_add(self->notes, "%s:%d: %s\n", line->path, line->number, fault);
    return false;
}

void xr_settings_review(int nccl_version, xr_text *notes)
{
    visit_files(note_fault, &(review){nccl_version, notes});
}
