#include <errno.h>

#include "redis/fleet/fleet.h"

#define FLEET_RECORD_TAG STORE_TAGS_FROM
#define SHARD_TAG (COPY_TAG + 1) /* the key's high word is the shard */

static struct fleet *fleet_of(struct state_extension *extension)
{
	return CONTAINER_OF(extension, struct fleet, file.extension);
}

static uint64_t key_space_hash(const struct key_space *space)
{
	return (uint64_t)wire_get(ps_digest_values(space, penstock_text(space->prefix)).bytes, sizeof(uint64_t));
}

static struct saved_key fleet_words(const struct saved_fleet *saved)
{
	return (struct saved_key){ GLOBAL_KEY, FLEET_RECORD_TAG, sizeof *saved / sizeof(uint64_t), &saved->key_space };
}

static struct saved_key shard_words(const struct saved_shard *saved, unsigned shard)
{
	return (struct saved_key){ { 1, shard }, SHARD_TAG, sizeof *saved / sizeof(uint64_t), &saved->reported };
}

/* ---- Noting changes ---- */

/* Returns: whether that changes anything. */
static bool replace(struct recovery_file *file, void *kept, const void *current, size_t size)
{
	if (!file->is_resumed || memcmp(kept, current, size) == 0)
		return false;
	pthread_mutex_lock(&file->lock);
	memcpy(kept, current, size);
	pthread_mutex_unlock(&file->lock);
	return true;
}

void ps_recovery_file_note_fleet(struct fleet *fleet)
{
	const struct membership *membership = &fleet->membership;
	struct saved_fleet current = { fleet->file.key_space, membership->holder, .holders = membership->holders.most };
	if (membership->secret_version)
		memcpy(current.record, membership->record, sizeof current.record);
	const struct saved_key words = fleet_words(&current);
	if (replace(&fleet->file, &fleet->file.fleet, &current, sizeof current))
		ps_copies_journal(&fleet->copies, 0, &words);
}

void ps_recovery_file_note_shard(struct fleet *fleet, unsigned shard)
{
	const struct shard_recovery *status = &fleet->recovery.shards[shard];
	const struct saved_shard current = { status->reported, status->written };
	const struct saved_key words = shard_words(&current, shard);
	if (replace(&fleet->file, &fleet->file.shards[shard], &current, sizeof current))
		ps_copies_journal(&fleet->copies, shard, &words);
}

/* ---- Saving ---- */

static void export_fleet(struct recovery_file *file, struct key_export *export)
{
	pthread_mutex_lock(&file->lock);
	struct saved_key words = fleet_words(&file->fleet);
	export->take(export, &words);
	for (unsigned shard = 0; shard < SHARDS; shard++) {
		words = shard_words(&file->shards[shard], shard);
		if (file->shards[shard].reported || file->shards[shard].written)
			export->take(export, &words);
	}
	pthread_mutex_unlock(&file->lock);
	file->is_saved = true;
}

static bool export_copy(void *context, struct copy *copy)
{
	struct key_export *export = context;
	const struct saved_key words = ps_copy_export(copy, export->words);
	export->take(export, &words);
	return true;
}

static bool export_list(struct state_extension *extension, size_t list, struct key_export *export)
{
	struct fleet *fleet = fleet_of(extension);
	if (list)
		return ps_copies_walk(&fleet->copies, (unsigned)list - 1, &export->done_up_to, export_copy, export);
	export_fleet(&fleet->file, export);
	return false;
}

static uint64_t activity_of(struct state_extension *extension)
{
	uint64_t sum = 0;
	for (unsigned shard = 0; shard < SHARDS; shard++)
		sum += atomic_load_explicit(&fleet_of(extension)->copies.shards[shard].revision, memory_order_relaxed);
	return sum;
}

static void use_journal(struct state_extension *extension, struct journal *journal)
{
	ps_copies_use_journal(&fleet_of(extension)->copies, journal);
}

/* ---- Loading ---- */

static int import_key(struct state_extension *extension, const struct saved_key *saved, size_t list_length)
{
	struct fleet *fleet = fleet_of(extension);
	struct recovery_file *file = &fleet->file;
	const size_t bytes = saved->word_count * sizeof *saved->words;
	(void)list_length;
	if (saved->limit_index == FLEET_RECORD_TAG && bytes == sizeof file->fleet) {
		if ((file->is_loaded = saved->words[0] == file->key_space))
			memcpy(&file->fleet, saved->words, bytes);
		return 0;
	}
	if (saved->limit_index == SHARD_TAG && bytes == sizeof *file->shards && saved->key.high < SHARDS) {
		if (file->is_loaded)
			memcpy(&file->shards[saved->key.high], saved->words, bytes);
		return 0;
	}
	if (saved->limit_index != COPY_TAG)
		return -EINVAL;
	return file->is_loaded
	               ? ps_copies_import(&fleet->copies, saved, fleet_now(fleet).unix_ns / PENSTOCK_MILLISECOND)
	               : 0;
}

void ps_recovery_file_resume(struct fleet *fleet)
{
	struct recovery_file *file = &fleet->file;
	if (file->is_loaded) {
		ps_membership_resume(&fleet->membership, file->fleet.holder, (uint32_t)file->fleet.holders,
		                     *file->fleet.record ? file->fleet.record : NULL);
		fleet->recovery.has_secret = *file->fleet.record;
		fleet->recovery.secret = ps_membership_secret(&fleet->membership);
	}
	for (unsigned shard = 0; file->is_loaded && shard < SHARDS; shard++)
		ps_recovery_resume(fleet, shard, file->shards[shard].reported, file->shards[shard].written);
	file->is_loading = false;
	file->is_resumed = true;
	ps_recovery_file_note_fleet(fleet);
	for (unsigned shard = 0; shard < SHARDS; shard++)
		ps_recovery_file_note_shard(fleet, shard);
}

void ps_recovery_file_init(struct fleet *fleet)
{
	struct recovery_file *file = &fleet->file;
	pthread_mutex_init(&file->lock, NULL);
	file->key_space = file->fleet.key_space = key_space_hash(&fleet->keys);
	file->extension = (struct state_extension){ 1 + SHARDS,
		                                    export_list,
		                                    import_key,
		                                    .is_store = true,
		                                    .activity = activity_of,
		                                    .use_journal = use_journal };
}
