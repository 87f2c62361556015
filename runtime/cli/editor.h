/* The prompt's line editor: libedit, loaded only when a prompt opens on a terminal. */
#ifndef XR_CLI_EDITOR_H
#define XR_CLI_EDITOR_H

#include <lua.h>

/* xrun.host.open_editor and xrun.host.edit_line */
int xr_editor_open(lua_State *L);
int xr_editor_read(lua_State *L);

#endif
