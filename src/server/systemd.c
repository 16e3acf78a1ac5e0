#include "server/systemd.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/address.h"
#include "util/clock.h"
#include "util/log.h"

void systemd_notify(const char *message)
{
	const char *path = getenv("NOTIFY_SOCKET");
	union address address;
	if (!path || !*path || !ps_address_from_path(&address, path))
		return;
	if (*path == '@') /* an abstract name */
		address.local.sun_path[0] = '\0';
	const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path));
	const int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (sender < 0 || sendto(sender, message, strlen(message), MSG_NOSIGNAL, &address.any, size) < 0)
		LOG_WARNING("cannot write to NOTIFY_SOCKET: %s", strerror(errno));
	if (sender >= 0)
		close(sender);
}

void systemd_notify_reload(bool is_done)
{
	char reloading[64];
	snprintf(reloading, sizeof(reloading), "RELOADING=1\nMONOTONIC_USEC=%" PRId64, system_monotonic_ns() / 1000);
	systemd_notify(is_done ? "READY=1" : reloading);
}
