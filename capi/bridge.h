/* What the Go side needs beyond the public header. */
#pragma once

#include <stdlib.h>

#include "midplane.h"

/*
 * cgo cannot write const. With these names its declarations match the public
 * header's, so the compiler checks that the two agree.
 */
typedef const char const_char;
typedef const struct iovec const_iovec;
typedef struct iovec mutable_iovec;
typedef const midplane_options const_options;
typedef const void *const_bytes;

#define LAST_ERROR_SIZE 2048

/* The calling thread's buffer. */
char *last_error_buffer(void);
