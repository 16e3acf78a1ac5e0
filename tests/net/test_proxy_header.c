#include "test.h"

#include <stdlib.h>

#include "net/proxy_protocol.h"

#define BINARY "\r\n\r\n\0\r\nQUIT\n"
#define IPV4_BLOCK                                                                                                     \
	"\xc0\x00\x02\x07"                                                                                             \
	"\x0a\x00\x00\x01"                                                                                             \
	"\x13\x88\x00\x50"
#define IPV6 "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x07"

/* From memory of the exact size, so that a sanitizer sees any read past it. */
static int parse(struct penstock_text bytes, union address *source)
{
	char *exact = memcpy(malloc(bytes.length), bytes.bytes, bytes.length);
	const int length = ps_proxy_header_parse((struct penstock_text){ exact, bytes.length }, source);
	free(exact);
	return length;
}

static void expect(struct penstock_text header, const char *ip)
{
	union address source = { 0 };
	char text[INET6_ADDRSTRLEN], more[256] = "";
	for (size_t length = 1; length < header.length; length++)
		assert_int_equal(parse((struct penstock_text){ header.bytes, length }, &source), 0);
	memcpy(more, header.bytes, header.length);
	assert_int_equal(parse((struct penstock_text){ more, sizeof(more) }, &source), header.length);
	ps_address_format_ip(&source, text);
	assert_string_equal(text, ip);
}

TEST(both_versions_are_read_once_they_are_whole)
{
	expect(TEXT("PROXY TCP4 192.0.2.7 10.0.0.1 5000 80\r\n"), "192.0.2.7");
	expect(TEXT("PROXY TCP6 2001:db8::7 ::1 65535 0\r\n"), "2001:db8::7");
	expect(TEXT(BINARY "\x21\x11\x00\x0c" IPV4_BLOCK), "192.0.2.7");
	expect(TEXT(BINARY "\x21\x21\x00\x28" IPV6 IPV6 "\0\1\0\2"
	                   "\x04\x00\x01x"),
	       "2001:db8::7");
}

TEST(a_proxy_may_speak_for_itself)
{
	expect(TEXT("PROXY UNKNOWN\r\n"), "");
	expect(TEXT("PROXY UNKNOWN 192.0.2.7 anything\r\n"), "");
	expect(TEXT(BINARY "\x20\x11\x00\x0c" IPV4_BLOCK), "");
	expect(TEXT(BINARY "\x21\x00\x00\x00"), "");
}

TEST(anything_else_is_refused)
{
	const struct penstock_text bad[] = {
		TEXT("G"),
		TEXT("PROXY \n"),
		TEXT("PROXY TCP4 192.0.2.7 10.0.0.1 5000 80\n"),
		TEXT("PROXY TCP4 192.0.2.7 10.0.0.1 5000\r\n"),
		TEXT("PROXY TCP4 192.0.2.7 10.0.0.1 5000 80 x\r\n"),
		TEXT("PROXY TCP4 192.0.2.7 10.0.0.1 65536 80\r\n"),
		TEXT("PROXY TCP4 192.0.2.07 10.0.0.1 5000 80\r\n"),
		TEXT("PROXY TCP6 192.0.2.7 10.0.0.1 5000 80\r\n"),
		TEXT("PROXY UDP6 ::1 ::1 5000 80\r\n"),
		TEXT("PROXY UNKNOWN 123456789 123456789 123456789 123456789 123456789 123456789 123456789 123456789 "
		     "123456789 123456789"),
		TEXT(BINARY "\x11\x11\x00\x0c"),
		TEXT(BINARY "\x22\x11\x00\x0c"),
		TEXT(BINARY "\x21\x41\x00\x0c"),
		TEXT(BINARY "\x21\x21\x00\x0c"),
		TEXT(BINARY "\x21\x11\xff\xff"),
	};
	union address source;
	for (size_t i = 0; i < LENGTH_OF(bad); i++)
		assert_int_equal(parse(bad[i], &source), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_versions_are_read_once_they_are_whole),
		cmocka_unit_test(a_proxy_may_speak_for_itself),
		cmocka_unit_test(anything_else_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
