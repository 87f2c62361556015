/* Starts LuaJIT with the embedded modules and hands the command line to xrun.cli.main. */
#include "embedded.h"
#include "host.h"
#include "output.h"
#include "process.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <unistd.h>

static int load_embedded(lua_State *L)
{
    const xr_embedded_module *module = &xr_embedded_modules[lua_tointeger(L, lua_upvalueindex(1))];
    if (luaL_loadbuffer(L, (const char *)module->bytecode, module->size, module->name) != 0)
        return lua_error(L);
    lua_pushstring(L, module->name);
    lua_call(L, 1, 1);
    return 1;
}

static void preload_modules(lua_State *L)
{
    lua_getglobal(L, "package");
    lua_getfield(L, -1, "preload");
    for (int i = 0; xr_embedded_modules[i].name; i++) {
        lua_pushinteger(L, i);
        lua_pushcclosure(L, load_embedded, 1);
        lua_setfield(L, -2, xr_embedded_modules[i].name);
    }
    lua_pushcfunction(L, xr_host_open);
    lua_setfield(L, -2, "xrun.host");
    lua_pop(L, 2);
}

static int run(lua_State *L)
{
    char **argv = lua_touserdata(L, 1);
    luaL_openlibs(L);
    preload_modules(L);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "xrun.cli.main");
    lua_call(L, 1, 1);
    lua_newtable(L);
    for (int i = 0; argv[i]; i++) {
        lua_pushstring(L, argv[i]);
        lua_rawseti(L, -2, i);
    }
    lua_call(L, 1, 0);
    return 0;
}

/* Until the launcher or a watchdog takes over, there is nothing to clean up. */
static void exit_on_signal(int number)
{
    _exit(XR_SIGNAL_STATUS(number));
}

/* xrun.cli.main ends the process itself, so coming back here means that it failed. */
int main(int argc, char **argv)
{
    (void)argc;
    xr_handle_ending_signals(exit_on_signal, 0);
    xr_handle_signal(SIGCHLD, SIG_DFL, 0);
    xr_output_install();
    lua_State *L = luaL_newstate();
    const char *reason = L && lua_cpcall(L, run, argv) != 0 ? lua_tostring(L, -1) : NULL;
    fprintf(stderr, "xrun: %s\n", reason ? reason : "cannot start Lua");
    return 1;
}
