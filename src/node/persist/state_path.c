#include "node/persist/state_path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <sodium.h>
#include <stdio.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/arithmetic.h"
#include "util/text.h"

bool ps_state_settings_read(struct state_settings *settings, const struct yaml_node *root, struct penstock_error *error)
{
	const struct yaml_node *given = ps_yaml_get(root, "state_file");
	const char *text = "";
	*settings = (struct state_settings){ .is_default = !given,
		                             .rule_file = ps_document_path(root->document),
		                             .address = "" };
	if (!given)
		return true;
	if (!ps_yaml_text(given, &text, error))
		return false;
	if (text_is_one_of(penstock_text(text), NAMES("", "off", "on", "false", "true", "no", "yes")))
		return ps_yaml_fail(given, error, "state_file takes a file's name, or `none`");
	return !strcasecmp(text, "none") || ps_yaml_path(given, settings->path, PATH_MAX, error);
}

/* Returns: whether it fits. */
__attribute__((format(printf, 2, 3))) static bool format_path(char path[PATH_MAX], const char *format, ...)
{
	va_list values;
	va_start(values, format);
	const int length = vsnprintf(path, PATH_MAX, format, values);
	va_end(values);
	return length < PATH_MAX;
}

static bool ends_with(const char *text, const char *suffix)
{
	return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

/* $STATE_DIRECTORY is systemd's, and may list several folders with colons between them. */
static bool default_folder(char folder[PATH_MAX])
{
	const char *given = getenv("STATE_DIRECTORY"), *state_home = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
	if (given && *given)
		return format_path(folder, "%.*s", (int)strcspn(given, ":"), given);
	if (state_home && *state_home)
		return format_path(folder, "%s/penstock", state_home);
	struct passwd entry, *user = NULL;
	char strings[4096];
	if (!home) {
		getpwuid_r(getuid(), &entry, strings, sizeof(strings), &user);
		home = user ? user->pw_dir : "/";
	}
	return format_path(folder, "%s%s.local/state/penstock", home, !*home || ends_with(home, "/") ? "" : "/");
}

/* Resolves . and .. but follows no links, since a deployment often points a link at each new release.
 * Returns: 0 or -errno. */
static int absolute_path(const char *path, char absolute[PATH_MAX])
{
	char *folder = *path == '/' ? NULL : get_current_dir_name(), joined[PATH_MAX];
	if (*path != '/' && !folder)
		return -errno;
	const bool fits = format_path(joined, "%s/%s", folder ? folder : "", path);
	free(folder);
	char *end = absolute;
	for (struct penstock_text rest = penstock_text(joined); rest.length;) {
		const struct penstock_text name = text_cut(&rest, '/');
		if (text_equal(name, TEXT("..")))
			end = end > absolute ? memrchr(absolute, '/', (size_t)(end - absolute)) : end;
		else if (name.length && !text_equal(name, TEXT(".")))
			end = mempcpy(mempcpy(end, "/", 1), name.bytes, name.length);
	}
	*end = '\0';
	return fits ? 0 : -ENAMETOOLONG;
}

int ps_state_path(const struct state_settings *settings, char path[PATH_MAX])
{
	memcpy(path, settings->path, PATH_MAX);
	char rule_file[PATH_MAX], folder[PATH_MAX], hex[13];
	const int code = settings->is_default ? absolute_path(settings->rule_file, rule_file) : 0;
	if (code || !settings->is_default)
		return code;
	crypto_hash_sha256_state hash;
	unsigned char digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256_init(&hash);
	for (const char *const *part = NAMES(rule_file, "\n", settings->address); *part; part++)
		crypto_hash_sha256_update(&hash, (const unsigned char *)*part, strlen(*part));
	crypto_hash_sha256_final(&hash, digest);
	sodium_bin2hex(hex, sizeof(hex), digest, sizeof(hex) / 2);
	return default_folder(folder) && format_path(path, "%s/%.100s-%s.state", folder, basename(rule_file), hex)
	               ? 0
	               : -ENAMETOOLONG;
}

/* ---- Rule files that move ---- */

/* Three lines: the address, the version, and the rule file's path. */
void ps_state_record_owner(int lock_file, const struct state_settings *settings, const char *version)
{
	char rule_file[PATH_MAX];
	if (settings->is_default && !absolute_path(settings->rule_file, rule_file) && !ftruncate(lock_file, 0) &&
	    !lseek(lock_file, 0, SEEK_SET))
		dprintf(lock_file, "%s\n%s\n%s", settings->address, version, rule_file);
}

static bool had_same_owner(const char *state_path, const char *address, const char *version)
{
	char path[PATH_MAX], bytes[2 * PATH_MAX];
	const int file = format_path(path, "%s.lock", state_path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	if (file < 0)
		return false;
	struct penstock_text rest = { bytes, (size_t)later(read(file, bytes, sizeof(bytes)), 0) };
	close(file);
	const bool same_address = text_equal(text_cut(&rest, '\n'), penstock_text(address));
	const bool same_version = text_equal(text_cut(&rest, '\n'), penstock_text(version));
	const bool has_rule_file = rest.length && format_path(path, "%.*s", (int)rest.length, rest.bytes);
	const bool address_identifies = *address && !ends_with(address, ":0");
	return same_address && has_rule_file && (address_identifies || (same_version && access(path, F_OK)));
}

/* Returns: whether there is one. */
static bool find_latest_state(const char *address, const char *version, char latest[PATH_MAX])
{
	char folder[PATH_MAX], path[PATH_MAX];
	DIR *files = default_folder(folder) ? opendir(folder) : NULL;
	if (!files)
		return false;
	time_t latest_s = 0;
	*latest = '\0';
	for (const struct dirent *file; (file = readdir(files));) {
		struct stat status;
		if (!ends_with(file->d_name, ".state") || !format_path(path, "%s/%s", folder, file->d_name) ||
		    !had_same_owner(path, address, version) || stat(path, &status) || status.st_mtime < latest_s)
			continue;
		memcpy(latest, path, PATH_MAX);
		latest_s = status.st_mtime;
	}
	closedir(files);
	return *latest;
}

static void move_companion(const char *old, const char *path, const char *suffix)
{
	char from[PATH_MAX], to[PATH_MAX];
	if (format_path(from, "%s%s", old, suffix) && format_path(to, "%s%s", path, suffix))
		rename(from, to);
}

/* The state file moves last, so that after a crash in between the next start finishes the move. */
void ps_state_adopt(const char *path, const struct state_settings *settings, const char *version, struct logger *logger)
{
	char old[PATH_MAX], old_lock[PATH_MAX];
	if (!settings->is_default || !access(path, F_OK) || !find_latest_state(settings->address, version, old) ||
	    !format_path(old_lock, "%s.lock", old))
		return;
	const int lock_file = open(old_lock, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	if (lock_file < 0)
		return;
	if (!flock(lock_file, LOCK_EX | LOCK_NB)) {
		move_companion(old, path, ".journal");
		move_companion(old, path, ".overrides");
		if (!rename(old, path))
			LOG_INFO_TO(logger, "the rule file has moved, so its state has too, from %s", old);
	}
	close(lock_file);
}
