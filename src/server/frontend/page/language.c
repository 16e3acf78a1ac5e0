#include "server/frontend/page/language.h"

#include <errno.h>
#include <limits.h>

#include "http/html.h"

#define QUALITY_MAX 1000
#define RANGES_MAX 16 /* in Accept-Language; browsers send a handful */
#define TAG_BYTES_MAX 35

extern const char pages_en_yaml[], pages_zh_yaml[];

#define STATE_NAMES(end)                                                                                               \
	"waiting" end, "early" end, "full" end, "paused" end, "delayed" end, "turn" end, "ready" end,                  \
	        "no_cookies" end, "closed" end, "sold_out" end, "needs_pass" end, "refused" end, "unavailable" end,    \
	        "never" end, "used_up" end, "invalid" end, "failed" end, "sorry" end

static const char *const phrase_names[] = { "keep_open",
	                                    "keep_open_early",
	                                    "keeps_trying",
	                                    "needs_cookies",
	                                    "reloads_in",
	                                    "try_in",
	                                    "try_later",
	                                    "form_unsent",
	                                    "form_resent",
	                                    "form_keep_open",
	                                    "form_send",
	                                    "form_send_in",
	                                    "place",
	                                    "expected_wait",
	                                    "opens_in",
	                                    "try_to_send",
	                                    "send",
	                                    "send_again",
	                                    "go_to_door",
	                                    "seconds",
	                                    "minutes",
	                                    "hours",
	                                    "day",
	                                    "days",
	                                    STATE_NAMES("_title"),
	                                    STATE_NAMES("_lead"),
	                                    NULL };

_Static_assert(LENGTH_OF(phrase_names) == PHRASE_COUNT + 1, "each phrase has a name");

static const char *placeholder_of(enum phrase_id id)
{
	if (id >= SAY_SECONDS && id <= SAY_DAYS)
		return "{count}";
	return id == SAY_RELOADS_IN || id == SAY_TRY_IN || id == SAY_FORM_SEND_IN ? "{wait}" : NULL;
}

static bool read_phrase(struct phrase *phrase, const char *placeholder, const struct yaml_node *node,
                        struct arena *arena, struct penstock_error *error)
{
	const char *text = "";
	if (!ps_yaml_text(node, &text, error))
		return false;
	if (strpbrk(text, "\r\n")) /* it may go into a header */
		return ps_yaml_fail(node, error, "a phrase cannot hold a line break");
	struct buffer escaped = { 0 };
	html_append_text(&escaped, penstock_text(text));
	text = escaped.failed ? NULL : ps_arena_copy(arena, buffer_text(&escaped));
	ps_buffer_free(&escaped);
	if (!text)
		return ps_out_of_memory(error);
	*phrase = (struct phrase){ .before = penstock_text(text) };
	if (!placeholder)
		return true;
	const char *found = strstr(text, placeholder);
	if (!found)
		return ps_yaml_fail(node, error, "`%s` must have %s in it", node->name, placeholder);
	*phrase = (struct phrase){ text_between(text, found), penstock_text(found + strlen(placeholder)) };
	return true;
}

/* Returns: the language of that tag, or else of the longest start of it, as zh is of zh-CN; or NULL. */
static struct language *look_up(const struct languages *languages, struct penstock_text tag)
{
	while (tag.length && tag.length <= TAG_BYTES_MAX) {
		for (size_t i = 0; i < languages->count; i++)
			if (text_equal_any_case(tag, languages->items[i].tag))
				return &languages->items[i];
		const char *dash = memrchr(tag.bytes, '-', tag.length);
		tag.length = dash ? (size_t)(dash - tag.bytes) : 0;
	}
	return NULL;
}

/* A file may leave phrases out. They are those of the language that its tag would have had, or else English. */
static struct language *add_language(struct languages *languages, struct penstock_text tag, struct arena *arena)
{
	struct language *nearest = look_up(languages, tag);
	if (nearest && nearest->tag.length == tag.length)
		return nearest;
	struct language *language = &languages->items[languages->count++];
	*language = nearest ? *nearest : languages->items[0];
	language->tag = (struct penstock_text){ ps_arena_copy(arena, tag), tag.length };
	return language->tag.bytes ? language : NULL;
}

/* Frees the document. */
static bool read_language(struct languages *languages, struct penstock_text tag, struct yaml_document *document,
                          struct arena *arena, struct penstock_error *error)
{
	const struct yaml_node *root = ps_document_root(document);
	struct language *language = add_language(languages, tag, arena);
	bool is_read = language ? ps_yaml_names(root, phrase_names, error) : ps_out_of_memory(error);
	for (enum phrase_id id = 0; language && is_read && id < PHRASE_COUNT; id++) {
		const struct yaml_node *node = ps_yaml_get(root, phrase_names[id]);
		is_read = !node || read_phrase(&language->phrases[id], placeholder_of(id), node, arena, error);
	}
	ps_document_free(document);
	return is_read;
}

static bool read_built_in(struct languages *languages, const char *tag, const char *yaml, struct arena *arena,
                          struct penstock_error *error)
{
	struct yaml_document *document;
	return !ps_document_parse(penstock_text(yaml), tag, &document, error) &&
	       read_language(languages, penstock_text(tag), document, arena, error);
}

static bool read_file(struct languages *languages, const struct yaml_node *node, struct arena *arena,
                      struct penstock_error *error)
{
	char path[PATH_MAX];
	struct yaml_document *document;
	if (!ps_yaml_path(node, path, sizeof(path), error))
		return false;
	const char *slash = strrchr(path, '/');
	struct penstock_text name = penstock_text(slash ? slash + 1 : path);
	const struct penstock_text tag = text_cut(&name, '.');
	const size_t primary = text_find(tag, '-');
	if (!is_plain_word(tag, "-") || tag.length > TAG_BYTES_MAX || primary < 2 || primary > 3)
		return ps_yaml_check(node, "must be named by its language's tag, such as fr.yaml or pt-BR.yaml", error);
	const int status = ps_document_load(path, &document, error);
	if (status && status != -EINVAL && status != -ENOMEM)
		return ps_yaml_fail(node, error, "cannot read %.300s: %s", path, strerror(-status));
	return !status && read_language(languages, tag, document, arena, error);
}

bool languages_read(struct languages *languages, const struct yaml_node *files, struct arena *arena,
                    struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(files, &count);
	*languages = (struct languages){ .items = ps_arena_zeroed(arena, count + 2, sizeof(struct language)) };
	if (!languages->items)
		return ps_out_of_memory(error);
	bool is_read = read_built_in(languages, "en", pages_en_yaml, arena, error) &&
	               read_built_in(languages, "zh", pages_zh_yaml, arena, error);
	for (size_t i = 0; is_read && i < count; i++)
		is_read = read_file(languages, &items[i], arena, error);
	return is_read;
}

/* Returns: the weight of a range such as "zh;q=0.8", in thousandths. */
static unsigned quality_of(struct penstock_text parameter)
{
	parameter = text_trim_blanks(parameter);
	if (!text_starts(parameter, "q=0"))
		return QUALITY_MAX;
	unsigned quality = 0;
	for (size_t at = strlen("q=0."), unit = QUALITY_MAX / 10;
	     unit && at < parameter.length && is_digit(parameter.bytes[at]); at++, unit /= 10)
		quality += (unsigned)unit * (unsigned)(parameter.bytes[at] - '0');
	return quality;
}

const struct language *languages_choose(const struct languages *languages, struct penstock_text accepted)
{
	const struct language *best = languages->items;
	unsigned best_quality = 0;
	for (unsigned i = 0; i < RANGES_MAX && accepted.length && best_quality < QUALITY_MAX; i++) {
		struct penstock_text range = text_cut(&accepted, ',');
		const struct language *language = look_up(languages, text_trim_blanks(text_cut(&range, ';')));
		if (language && quality_of(range) > best_quality) {
			best = language;
			best_quality = quality_of(range);
		}
	}
	return best;
}
