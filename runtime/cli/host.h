/* The Lua module xrun.host, through which Lua reaches the program. lua/xrun/cli/host.lua documents it. */
#ifndef XR_CLI_HOST_H
#define XR_CLI_HOST_H

#include <lua.h>

int xr_host_open(lua_State *L);

#endif
