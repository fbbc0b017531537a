/* Assertions that say what the library has said. */
#include <counterfoil.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == CF_OK)
#define SAME(a, b) CHECK(strcmp((a), (b)) == 0)
/* The call must fail with this code, and with these words in its message. */
#define FAILS(call, code, words) CHECK((call) == (code) && strstr(cf_error_message(), (words)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void check(bool holds, const char *condition, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: %s\n  the last error: %s\n", file, line, condition, cf_error_message());
        abort();
    }
}
