#include <midplane.h>
#include <stdio.h>
#include <stdlib.h>

enum { PATIENCE = 60000 };

#define EXPECT(expression, want) expect(expression, want, #expression, __LINE__)
#define OK(call) EXPECT(call, MIDPLANE_OK)
#define TRUE(condition) EXPECT(!!(condition), 1)

static void expect(long got, long want, const char *expression, int line)
{
	if (got == want)
		return;
	fprintf(stderr, "line %d: %s is %ld, want %ld; the last error is: %s\n", line, expression, got, want, midplane_last_error());
	exit(1);
}
