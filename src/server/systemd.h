/* Tells a service manager such as systemd how the server is doing, if $NOTIFY_SOCKET names one. See sd_notify(3). */
#pragma once

#include <stdbool.h>

/* `message` is such as "READY=1". */
void systemd_notify(const char *message);
/* Call it before a reload, and again after it however it ends. */
void systemd_notify_reload(bool is_done);
