/* Tells a service manager such as systemd how the server is doing, if $NOTIFY_SOCKET names one. See sd_notify(3). */
#pragma once

void notify_ready(void);
/* notify_ready() must follow, however the reload ends. */
void notify_reloading(void);
void notify_stopping(void);
