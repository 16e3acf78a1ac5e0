#include "core/limiter/limit_list.h"

const struct limit *ps_limit_list_vary(const struct limit_list *list, uint32_t index, struct own_limit *own)
{
	const struct limit *usual = &list->limits[index];
	struct penstock_limit wanted = ps_limit_with_count(&limit_list_sources(list)[index], own->count);
	wanted.calendar = own->calendar;
	if ((limit_is_bucket(usual) && !list->stores_counts) || ps_limit_prepare(&wanted, &own->prepared))
		return usual;
	own->prepared.ring_size = usual->ring_size;
	own->prepared.rings = usual->rings;
	return &own->prepared;
}
