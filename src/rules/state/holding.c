#include "rules/state/holding.h"

#include <stdlib.h>

bool ps_hold(struct holding **holding, void *object, void (*free_object)(void *object))
{
	if (*holding || !object)
		return *holding;
	if ((*holding = malloc(sizeof(**holding))))
		**holding = (struct holding){ .references = 1, .object = object, .free_object = free_object };
	else
		free_object(object);
	return *holding;
}

struct holding *ps_holding_share(struct holding *holding)
{
	if (holding)
		holding->references++;
	return holding;
}

void ps_holding_release(struct holding *holding)
{
	if (!holding || atomic_fetch_sub(&holding->references, 1) > 1)
		return;
	holding->free_object(holding->object);
	free(holding);
}
