#include "rules/match/patterns.h"

struct branch {
	struct penstock_text label; /* the bytes that lead here; empty after a wildcard */
	uint64_t label_word, label_mask;
	char *initials; /* the first byte of each child's label, padded to whole blocks */
	struct branch **children;
	size_t child_count;
	struct branch *after_star, *after_name;
	uint32_t term;        /* of the pattern that ends here */
	uint32_t folder_term; /* of the path pattern that ends in a slash and a star after this */
	uint32_t star_number; /* for a branch after an inner star: its index in star_visits */
	bool ends_early;      /* after a {NAME}: some pattern goes on within the segment */
};

static void set_label(struct branch *branch, struct penstock_text label)
{
	branch->label = label;
	branch->label_word = first_word(label);
	branch->label_mask = label.length < WORD_BYTES ? (UINT64_C(1) << 8 * label.length) - 1 : UINT64_MAX;
}

static struct branch *new_branch(struct arena *arena, struct penstock_text label)
{
	struct branch *branch = ps_arena_take(arena, sizeof(*branch));
	if (!branch)
		return NULL;
	*branch = (struct branch){ .term = MAP_NONE, .folder_term = MAP_NONE, .star_number = MAP_NONE };
	set_label(branch, label);
	return branch;
}

static struct branch **child_for(const struct branch *branch, char initial)
{
	for (size_t at = 0; at < branch->child_count; at += BLOCK_BYTES) {
		const byte_block initials = text_block((struct penstock_text){ branch->initials + at, BLOCK_BYTES }, 0);
		const unsigned found = block_bits(initials == (signed char)initial);
		if (found)
			return at + first_bit(found) < branch->child_count ? &branch->children[at + first_bit(found)]
			                                                   : NULL;
	}
	return NULL;
}

static struct branch *add_child(struct arena *arena, struct branch *parent, struct branch *child)
{
	const size_t index = parent->child_count;
	size_t blocks = index / BLOCK_BYTES;
	if (!child || (index % BLOCK_BYTES == 0 && !ps_arena_append(arena, &parent->initials, &blocks, BLOCK_BYTES)) ||
	    !ARENA_APPEND(arena, parent->children, parent->child_count))
		return NULL;
	parent->initials[index] = child->label.bytes[0];
	return parent->children[index] = child;
}

/* Put a new branch in the middle of the label that leads to *link. */
static bool split(struct arena *arena, struct branch **link, size_t length)
{
	struct branch *lower = *link, *upper = new_branch(arena, text_head(lower->label, length));
	set_label(lower, text_from(lower->label, length));
	*link = upper;
	return upper && add_child(arena, upper, lower);
}

static struct branch *follow_bytes(struct arena *arena, struct branch *branch, struct penstock_text bytes)
{
	while (bytes.length) {
		struct branch **link = child_for(branch, bytes.bytes[0]);
		if (!link)
			return add_child(arena, branch, new_branch(arena, bytes));
		const struct penstock_text label = (*link)->label;
		size_t common = 1;
		while (common < label.length && common < bytes.length && label.bytes[common] == bytes.bytes[common])
			common++;
		if (common < label.length && !split(arena, link, common))
			return NULL;
		branch = *link;
		bytes = text_from(bytes, common);
	}
	return branch;
}

static struct branch *follow_link(struct arena *arena, struct branch **link)
{
	if (!*link)
		*link = new_branch(arena, (struct penstock_text){ 0 });
	return *link;
}

/* Follow the wildcard, or the run of plain bytes, that *pattern starts with. */
static struct branch *follow_piece(struct patterns *patterns, struct arena *arena, struct branch *branch,
                                   struct penstock_text *pattern, bool is_path)
{
	if (text_take(pattern, '*')) {
		while (text_take(pattern, '*'))
			;
		branch = follow_link(arena, &branch->after_star);
		if (branch && pattern->length && branch->star_number == MAP_NONE)
			branch->star_number = patterns->inner_stars++;
		return branch;
	}
	if (is_path && text_take(pattern, '{')) {
		text_cut(pattern, '}');
		branch = follow_link(arena, &branch->after_name);
		if (branch && pattern->length && pattern->bytes[0] != '/')
			branch->ends_early = true;
		return branch;
	}
	struct penstock_text bytes = text_head(*pattern, text_find(*pattern, '*'));
	if (is_path)
		bytes.length = text_find(bytes, '{');
	*pattern = text_from(*pattern, bytes.length);
	return follow_bytes(arena, branch, bytes);
}

static struct branch *follow(struct patterns *patterns, struct arena *arena, struct penstock_text pattern, bool is_path)
{
	struct branch *branch = follow_link(arena, &patterns->root);
	while (branch && pattern.length)
		branch = follow_piece(patterns, arena, branch, &pattern, is_path);
	return branch;
}

uint32_t ps_patterns_add(struct patterns *patterns, struct arena *arena, struct penstock_text pattern, bool is_path,
                         uint32_t term)
{
	struct branch *end = follow(patterns, arena, pattern, is_path);
	if (!end)
		return MAP_NONE;
	if (end->term == MAP_NONE)
		end->term = term;
	size_t stars = 0;
	while (stars < pattern.length && pattern.bytes[pattern.length - 1 - stars] == '*')
		stars++;
	if (is_path && stars && stars < pattern.length && pattern.bytes[pattern.length - 1 - stars] == '/') {
		struct branch *folder = follow(patterns, arena, text_head(pattern, pattern.length - 1 - stars), true);
		if (!folder)
			return MAP_NONE;
		folder->folder_term = end->term;
	}
	return end->term;
}

/* Report the patterns below `branch` that match the text from offset `at` on. */
static void walk(const struct branch *branch, struct penstock_text text, size_t at, struct pattern_search *search,
                 term_callback *found);

static void report(const struct branch *branch, struct pattern_search *search, term_callback *found)
{
	if (branch->term != MAP_NONE)
		found(search, branch->term);
	if (branch->folder_term != MAP_NONE)
		found(search, branch->folder_term);
}

/* Returns: the first place from `at` on where a star might end, or the text's length. */
static size_t next_start(const struct branch *branch, struct penstock_text text, size_t at)
{
	if (branch->child_count == 1)
		return text_find_from(text, at, (signed char)branch->initials[0]);
	while (at < text.length && !child_for(branch, text.bytes[at]))
		at++;
	return at;
}

/* The search first reaches a star at the earliest possible offset, so a later visit could find nothing more. Each star
 * is therefore tried once, and no text can make the search backtrack exponentially. */
NOINLINE static void walk_inner_star(const struct branch *branch, struct penstock_text text, size_t at,
                                     struct pattern_search *search, term_callback *found)
{
	if (search->star_visits[branch->star_number] == search->visit)
		return;
	search->star_visits[branch->star_number] = search->visit;
	for (; (at = next_start(branch, text, at)) < text.length; at++)
		walk(branch, text, at, search, found);
	report(branch, search, found);
}

static void walk_star(const struct branch *branch, struct penstock_text text, size_t at, struct pattern_search *search,
                      term_callback *found)
{
	if (branch->star_number == MAP_NONE)
		report(branch, search, found);
	else
		walk_inner_star(branch, text, at, search, found);
}

/* Returns: the child whose label comes next in the text, or NULL. */
static const struct branch *next_child(const struct branch *branch, struct penstock_text text, size_t at)
{
	struct branch *const *link = branch->child_count == 1 ? branch->children : child_for(branch, text.bytes[at]);
	if (!link)
		return NULL;
	const struct branch *child = *link;
	const struct penstock_text label = child->label;
	if ((text_word(text, at) & child->label_mask) != child->label_word || label.length > text.length - at)
		return NULL;
	return label.length <= WORD_BYTES || !memcmp(label.bytes, text.bytes + at, label.length) ? child : NULL;
}

/* It recurses only where the text matches more than one branch. */
__attribute__((flatten)) static void walk(const struct branch *branch, struct penstock_text text, size_t at,
                                          struct pattern_search *search, term_callback *found)
{
	for (;;) {
		if (branch->after_star)
			walk_star(branch->after_star, text, at, search, found);
		if (at == text.length) {
			report(branch, search, found);
			return;
		}
		const struct branch *child = next_child(branch, text, at), *name = branch->after_name;
		const size_t name_end = name ? text_find_from(text, at, '/') : at;
		if (name_end > at) {
			for (size_t end = at + 1; name->ends_early && end < name_end; end++)
				walk(name, text, end, search, found);
			if (child)
				walk(child, text, at + child->label.length, search, found);
			branch = name;
			at = name_end;
		} else if (child) {
			branch = child;
			at += child->label.length;
		} else {
			return;
		}
	}
}

void ps_patterns_search(const struct patterns *patterns, struct penstock_text text, struct pattern_search *search,
                        term_callback *found)
{
	search->visit++;
	if (patterns->root)
		walk(patterns->root, text, 0, search, found);
}
