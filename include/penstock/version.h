#ifndef PENSTOCK_VERSION_H
#define PENSTOCK_VERSION_H

#ifdef __cplusplus
extern "C" {
#endif

/* The release that a program is compiled against. */
#define PENSTOCK_VERSION "0.2.0"

/* Returns: the release of the library that the program has loaded, in the same form. The string is static. */
const char *penstock_version(void);

#ifdef __cplusplus
}
#endif

#endif
