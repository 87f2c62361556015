#include "protect.h"

#include "watchdog.h"

#include <lauxlib.h>

#define RAISE_KEY "xrun.host.raise_interrupted"

static lua_State *_Atomic running;

static void raise_interrupted(lua_State *L, lua_Debug *event)
{
    (void)event;
    bool insist = false;
    bool wanted = xr_watchdog_wants_error(&insist);
    if (!insist)
        lua_sethook(L, NULL, 0, 0);
    if (wanted) {
        lua_getfield(L, LUA_REGISTRYINDEX, RAISE_KEY);
        lua_call(L, 0, 0);
    }
}

void xr_protect_nudge(void)
{
    if (running)
        lua_sethook(running, raise_interrupted, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

/* In C, because a handler written in Lua could be interrupted in turn. */
static int keep_traceback(lua_State *L)
{
    xr_watchdog_leave_script();
    luaL_traceback(L, L, NULL, 1);
    lua_setfield(L, lua_upvalueindex(1), "traceback");
    lua_settop(L, 1);
    return 1;
}

static void set_flag(lua_State *L, int table, const char *name, bool value)
{
    lua_pushboolean(L, value);
    lua_setfield(L, table, name);
}

int xr_protect_call(lua_State *L)
{
    enum { FUNCTION = 1, RAISE, OUTCOME, HANDLER };
    luaL_checktype(L, RAISE, LUA_TFUNCTION);
    lua_settop(L, RAISE);
    lua_pushvalue(L, RAISE);
    lua_setfield(L, LUA_REGISTRYINDEX, RAISE_KEY);
    lua_newtable(L);
    lua_pushvalue(L, OUTCOME);
    lua_pushcclosure(L, keep_traceback, 1);
    lua_pushvalue(L, FUNCTION);

    running = L;
    xr_watchdog_enter_script();
    int status = lua_pcall(L, 0, 1, HANDLER);
    xr_cancellation cancellation = xr_watchdog_leave_script();

    lua_setfield(L, OUTCOME, "value");
    set_flag(L, OUTCOME, "ok", status == 0);
    set_flag(L, OUTCOME, "cancelled", cancellation.cancelled);
    set_flag(L, OUTCOME, "job_interrupted", cancellation.job_interrupted);
    lua_settop(L, OUTCOME);
    return 1;
}
