/* Stands in for libFuzzer under any compiler: runs a fuzzer once on each file that is named. */
#include <glib.h>
#include <stdio.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
	REQUIRE(argc > 1);
	for (int i = 1; i < argc; i++) {
		char *bytes;
		size_t length;
		fprintf(stderr, "%s\n", argv[i]);
		REQUIRE(g_file_get_contents(argv[i], &bytes, &length, NULL));
		char *exact = fuzz_copy((struct penstock_text){ bytes, length });
		LLVMFuzzerTestOneInput((const uint8_t *)exact, length);
		free(exact);
		g_free(bytes);
	}
	return 0;
}
