#include "node/persist/state_path.h"

#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/log.h"

static const char *first_address(const struct yaml_node *root)
{
	for (const char *const *name = NAMES("gateway", "api", "resp", "envoy"); *name; name++) {
		const struct yaml_node *listen = ps_yaml_get(ps_yaml_get(root, *name), "listen");
		if (listen && listen->kind == YAML_TEXT)
			return listen->text;
	}
	return "";
}

/* systemd lists several folders with colons between them. */
static char *default_folder(void)
{
	const char *given = g_getenv("STATE_DIRECTORY");
	return given && *given ? g_strndup(given, strcspn(given, ":"))
	                       : g_build_filename(g_get_user_state_dir(), "penstock", NULL);
}

/* Links in the rule file's path are not followed, since a deployment often points one at each new release. */
static void default_path(const struct yaml_node *root, char path[PATH_MAX])
{
	g_autofree char *rule_file = g_canonicalize_filename(ps_document_path(root->document), NULL);
	g_autofree char *identity = g_strconcat(rule_file, "\n", first_address(root), NULL);
	g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identity, -1);
	g_autofree char *name = g_path_get_basename(rule_file), *folder = default_folder();
	g_snprintf(path, PATH_MAX, "%s/%.100s-%.12s.state", folder, name, digest);
}

bool state_path_read(const struct penstock_rules *rules, char path[PATH_MAX], struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(rules), *node = ps_yaml_get(root, "state_file");
	const char *text = "";
	*path = '\0';
	if (!node) {
		default_path(root, path);
		return true;
	}
	if (!ps_yaml_text(node, &text, error))
		return false;
	for (const char *const *word = NAMES("", "off", "on", "false", "true", "no", "yes"); *word; word++)
		if (!strcasecmp(text, *word))
			return ps_yaml_fail(node, error, "state_file takes a file's name, or `none`");
	return !strcasecmp(text, "none") || ps_yaml_path(node, path, PATH_MAX, error);
}

/* ---- Rule files that move ---- */

/* Three lines: the address, the version, and the rule file's path. */
void state_path_note_owner(int lock_file, const struct penstock_rules *rules, const char *version)
{
	const struct yaml_node *root = ps_rules_root(rules);
	g_autofree char *rule_file = g_canonicalize_filename(ps_document_path(root->document), NULL);
	if (!ps_yaml_get(root, "state_file") && !ftruncate(lock_file, 0) && !lseek(lock_file, 0, SEEK_SET))
		dprintf(lock_file, "%s\n%s\n%s", first_address(root), version, rule_file);
}

static bool was_this_server(const char *lock_path, const char *address, const char *version)
{
	g_autofree char *text = NULL;
	g_auto(GStrv) lines = g_file_get_contents(lock_path, &text, NULL, NULL) ? g_strsplit(text, "\n", 3) : NULL;
	if (!lines || g_strv_length(lines) != 3 || strcmp(lines[0], address) != 0)
		return false;
	return !g_str_has_suffix(address, ":0") || (!strcmp(lines[1], version) && access(lines[2], F_OK));
}

/* Returns: NULL if there is none. */
static char *latest_state_of(const char *folder, const char *address, const char *version)
{
	g_autoptr(GDir) files = g_dir_open(folder, 0, NULL);
	char *latest = NULL;
	time_t latest_s = 0;
	for (const char *name; files && (name = g_dir_read_name(files));) {
		g_autofree char *path = g_build_filename(folder, name, NULL),
		                *lock_path = g_strconcat(path, ".lock", NULL);
		struct stat status;
		if (!g_str_has_suffix(name, ".state") || !was_this_server(lock_path, address, version) ||
		    stat(path, &status) || status.st_mtime < latest_s)
			continue;
		g_free(latest);
		latest = g_steal_pointer(&path);
		latest_s = status.st_mtime;
	}
	return latest;
}

/* The journal goes first: without its state file it is passed over, and so can go again. */
void state_path_adopt(const char *path, const struct penstock_rules *rules, const char *version)
{
	const struct yaml_node *root = ps_rules_root(rules);
	if (ps_yaml_get(root, "state_file") || !access(path, F_OK))
		return;
	g_autofree char *folder = default_folder(), *old = latest_state_of(folder, first_address(root), version);
	g_autofree char *old_lock = old ? g_strconcat(old, ".lock", NULL) : NULL;
	const int lock_file = old ? open(old_lock, O_RDWR | O_NOFOLLOW | O_CLOEXEC) : -1;
	if (lock_file < 0)
		return;
	if (!flock(lock_file, LOCK_EX | LOCK_NB)) {
		g_autofree char *old_journal = g_strconcat(old, ".journal", NULL),
		                *journal = g_strconcat(path, ".journal", NULL);
		rename(old_journal, journal);
		if (!rename(old, path))
			LOG_INFO("the rule file has moved, so its state has too, from %s", old);
	}
	close(lock_file);
}
