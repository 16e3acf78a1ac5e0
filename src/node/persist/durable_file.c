#include "node/persist/durable_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/arithmetic.h"

int ps_file_map(const char *path, struct penstock_text *bytes)
{
	const int file = open(path, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return -errno;
	const size_t length = (size_t)later(lseek(file, 0, SEEK_END), 0);
	const char *start = length ? mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
	const int code = start == MAP_FAILED ? -errno : 0;
	close(file);
	if (!code)
		*bytes = (struct penstock_text){ start, length };
	return code;
}

void ps_file_unmap(struct penstock_text bytes)
{
	if (bytes.bytes)
		munmap((char *)bytes.bytes, bytes.length);
}

static int flush_folder(const char *path)
{
	const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	const int code = folder < 0 || (fsync(folder) && errno != EINVAL) ? -errno : 0;
	if (folder >= 0)
		close(folder);
	return code;
}

int ps_file_replace(const char *path, int (*write)(void *context, int descriptor), void *context)
{
	char draft[PATH_MAX];
	if (snprintf(draft, sizeof(draft), "%s.new", path) >= PATH_MAX)
		return -ENAMETOOLONG;
	unlink(draft);
	const int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0)
		return -errno;
	int code = write(context, file);
	if (!code && fsync(file))
		code = -errno;
	if (close(file) && !code)
		code = -errno;
	if (!code && !rename(draft, path))
		return flush_folder(dirname(draft));
	code = code ? code : -errno;
	unlink(draft);
	return code;
}
