/* Runs Lua code so that the watchdog can stop it with an error. */
#ifndef XR_CLI_PROTECT_H
#define XR_CLI_PROTECT_H

#include <lua.h>

/* The watchdog's nudge. Async-signal-safe. */
void xr_protect_nudge(void);

/* xrun.host.protect */
int xr_protect_call(lua_State *L);

#endif
