/*
 * A program that owns the context and lets a Lua script work on it:  embed_lua SCRIPT
 * The Lua modules must be on LUA_PATH. They take their context from a module named `xrun.host`.
 */
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <xrun/xrun.h>

static int push_context(lua_State *lua)
{
    lua_pushvalue(lua, lua_upvalueindex(1));
    return 1;
}

/* package.loaded["xrun.host"] = { context = function() return context end } */
static void provide_context(lua_State *lua, xrun_context *context)
{
    lua_getglobal(lua, "package");
    lua_getfield(lua, -1, "loaded");
    lua_newtable(lua);
    lua_pushlightuserdata(lua, context);
    lua_pushcclosure(lua, push_context, 1);
    lua_setfield(lua, -2, "context");
    lua_setfield(lua, -2, "xrun.host");
    lua_pop(lua, 2);
}

/* Runs the chunk that `loaded` left on the stack. xrun's errors are tables, which tostring makes readable. */
static bool run(lua_State *lua, int loaded)
{
    if (loaded == 0 && lua_pcall(lua, 0, 0, 0) == 0)
        return true;
    lua_getglobal(lua, "tostring");
    lua_insert(lua, -2);
    lua_pcall(lua, 1, 1, 0);
    fprintf(stderr, "%s\n", lua_tostring(lua, -1));
    lua_pop(lua, 1);
    return false;
}

static bool run_script(xrun_context *context, const char *path)
{
    lua_State *lua = luaL_newstate();
    if (lua == NULL)
        return false;
    luaL_openlibs(lua);
    provide_context(lua, context);
    bool succeeded = run(lua, luaL_loadfile(lua, path));
    if (!succeeded)
        xrun_fail(context);
    /* The script's clean-ups need Lua, so they run before the state closes. */
    succeeded &= run(lua, luaL_loadstring(lua, "require('xrun.context').shutdown()"));
    lua_close(lua);
    return succeeded;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s SCRIPT\n", argv[0]);
        return 2;
    }
    /* One rank. For more, add a rendezvous as examples/embed_c does. */
    xrun_context *context = NULL;
    if (xrun_init(&(xrun_config){sizeof(xrun_config), .log = xrun_log_to_stderr}, &context) != XRUN_OK) {
        fprintf(stderr, "%s\n", xrun_last_error()->message);
        return EXIT_FAILURE;
    }
    bool succeeded = run_script(context, argv[1]);
    xrun_destroy(context);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
