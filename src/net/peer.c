#include "net/peer.h"

#include "util/log.h"

bool ps_is_trusted_proxy(const struct client_settings *settings, const struct ip *ip)
{
	for (size_t i = 0; i < settings->trusted_count; i++)
		if (ps_ip_in_range(ip, &settings->trusted[i]))
			return true;
	return false;
}

void ps_peer_init(struct peer *peer, const struct client_settings *settings, const union address *address)
{
	peer->text_length = ps_address_format_ip(address, peer->text);
	ps_peer_update_trust(peer, settings);
}

void ps_peer_update_trust(struct peer *peer, const struct client_settings *settings)
{
	struct ip ip;
	peer->trusted =
	        settings->trusted_count && ps_parse_ip(peer_address(peer), &ip) && ps_is_trusted_proxy(settings, &ip);
}

bool ps_peer_acquire_quota(struct peer *peer, const struct client_settings *settings)
{
	if (!settings->connections_max)
		return true;
	const struct ip client = ps_client_prefix(peer_address(peer));
	const char *problem =
	        ps_descriptor_quota_acquire(&peer->quota, peer->trusted ? NULL : &client, settings->connections_max);
	if (problem)
		LOG_WARNING("closed a new connection from %s, which has %u: %s", peer->text,
		            descriptor_quota_used(&peer->quota), problem);
	return !problem;
}
