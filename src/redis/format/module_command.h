/* How a node finds the server module and calls it: PENSTOCK.DECIDE VERSION [key ...] PROGRAM.
 * The keys, the program and the reply are those of lua/limits.lua, so a call can go either way. For those of
 * lua/fenced.lua, a colon and the fence's argument follow the version, and the fence is the first key. */
#pragma once

#define MODULE_NAME "penstock"
#define MODULE_COMMAND "penstock.decide"
#define MODULE_FENCE_SEPARATOR ':'
#define MODULE_ERROR "ERR " MODULE_COMMAND ": "

/* Raise it whenever a program is laid out, or acted on, differently. Nodes use only a module of their own version. */
#ifndef MODULE_VERSION
#define MODULE_VERSION 2
#endif
