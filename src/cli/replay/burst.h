/* Measures the largest cost admitted for any one key within one period, exactly and independently of any algorithm. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* It holds the admissions of about the last period. */
struct burst_meter {
	int64_t period_ns;
	uint64_t worst;
	GHashTable *keys;
	guint prune_at;
};

void burst_meter_init(struct burst_meter *meter, int64_t period_ns);
void burst_meter_destroy(struct burst_meter *meter);

/* Records a request that arrived at now_ns and goes ahead at due_ns. Neither may be earlier than the key's last. */
void burst_meter_add(struct burst_meter *meter, uint64_t key, uint64_t cost, int64_t now_ns, int64_t due_ns);
