#include "editor.h"

#include <dlfcn.h>
#include <histedit.h>
#include <lauxlib.h>
#include <locale.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HISTORY_LINES 1000

#define LIBEDIT_FUNCTIONS(X)                                                                                 \
    X(el_init)                                                                                               \
    X(el_set) X(el_source) X(el_gets) X(el_line) X(el_insertstr) X(el_resize) X(history_init) X(history)

enum { PROMPT_ARGUMENT = 1, COMPLETE_ARGUMENT = 2 };

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    LIBEDIT_FUNCTIONS(DECLARE)
#undef DECLARE
} libedit;

static struct {
    EditLine *line;
    History *history;
    char *history_path;
    FILE *screen; /* the terminal itself, without the lines and tags of stdout */
    lua_State *L; /* while xr_editor_read runs, with its arguments on the stack */
} editor;

static bool load_libedit(void)
{
    void *library = dlopen("libedit.so.2", RTLD_NOW);
    if (!library)
        library = dlopen("libedit.so.0", RTLD_NOW);
    bool complete = library != NULL;
#define LOAD(name) complete = complete && (libedit.name = (__typeof__(name) *)dlsym(library, #name)) != NULL;
    LIBEDIT_FUNCTIONS(LOAD)
#undef LOAD
    return complete;
}

static const char *get_prompt(EditLine *line)
{
    (void)line;
    return lua_tostring(editor.L, PROMPT_ARGUMENT);
}

/* Lua gets the text before the cursor, and returns what to insert, or else candidates to show. */
static unsigned char complete(EditLine *line, int key)
{
    (void)key;
    lua_State *L = editor.L;
    const LineInfo *info = libedit.el_line(line);
    lua_pushvalue(L, COMPLETE_ARGUMENT);
    lua_pushlstring(L, info->buffer, (size_t)(info->cursor - info->buffer));
    bool called = lua_pcall(L, 1, 2, 0) == 0;
    unsigned char action = CC_ERROR;
    if (called && lua_isstring(L, -2) && libedit.el_insertstr(line, lua_tostring(L, -2)) == 0) {
        action = CC_REFRESH;
    } else if (called && lua_isstring(L, -1)) {
        fprintf(editor.screen, "\n%s\n", lua_tostring(L, -1));
        action = CC_REDISPLAY;
    }
    lua_settop(L, COMPLETE_ARGUMENT);
    return action;
}

static void open_history(const char *path)
{
    HistEvent event;
    editor.history_path = path ? strdup(path) : NULL;
    libedit.history(editor.history, &event, H_SETSIZE, HISTORY_LINES);
    libedit.history(editor.history, &event, H_SETUNIQUE, 1);
    if (editor.history_path)
        libedit.history(editor.history, &event, H_LOAD, editor.history_path);
    libedit.el_set(editor.line, EL_HIST, libedit.history, editor.history);
}

static void bind_keys(void)
{
    libedit.el_set(editor.line, EL_EDITOR, "emacs");
    libedit.el_set(editor.line, EL_ADDFN, "complete", "Complete a name", complete);
    libedit.el_set(editor.line, EL_BIND, "^I", "complete", NULL);
    libedit.el_set(editor.line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    libedit.el_set(editor.line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    libedit.el_set(editor.line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    libedit.el_source(editor.line, NULL);
}

static bool open_editor(const char *history_path)
{
    if (!load_libedit())
        return false;
    setlocale(LC_CTYPE, "");
    editor.screen = fdopen(STDOUT_FILENO, "w");
    editor.line = editor.screen ? libedit.el_init("xrun", stdin, editor.screen, editor.screen) : NULL;
    editor.history = editor.line ? libedit.history_init() : NULL;
    if (!editor.history)
        return false;
    libedit.el_set(editor.line, EL_PROMPT, get_prompt);
    open_history(history_path);
    bind_keys();
    return true;
}

int xr_editor_open(lua_State *L)
{
    lua_pushboolean(L, open_editor(luaL_optstring(L, 1, NULL)));
    return 1;
}

/* Saved line by line, so that a session that is killed keeps its history. */
static void remember(const char *text)
{
    HistEvent event;
    libedit.history(editor.history, &event, H_ENTER, text);
    if (editor.history_path)
        libedit.history(editor.history, &event, H_SAVE, editor.history_path);
}

int xr_editor_read(lua_State *L)
{
    luaL_checkstring(L, PROMPT_ARGUMENT);
    lua_settop(L, COMPLETE_ARGUMENT);
    editor.L = L;
    libedit.el_resize(editor.line);
    int count = 0;
    const char *text = libedit.el_gets(editor.line, &count);
    fflush(editor.screen);
    if (!text || count <= 0)
        return 0;
    lua_pushlstring(L, text, strcspn(text, "\n"));
    if (text[strspn(text, " \t\n")] != '\0')
        remember(lua_tostring(L, -1));
    return 1;
}
