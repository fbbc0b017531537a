/* The store that each test starts with, and the operation that most of them use. */
#include "check.h"

static cf_store *store;
/* How often a handler of `add` has run. */
static int runs;

static inline void reopen(const cf_options *options)
{
    cf_free(store);
    OK(cf_open("shop.db", options, &store));
}

static inline cf_operation operation(const char *key, const char *json)
{
    return (cf_operation){.scope = "shop", .key = key, .kind = "add", .payload = cf_json(json)};
}

/* Adds the number in its context, which is text, to the bolts, and answers with their count. */
static inline cf_code add(cf_tx *tx, void *amount)
{
    cf_row *row;
    runs++;
    OK(cf_get(tx, "stock", cf_key_text("bolt"), &row));
    char count[16];
    snprintf(count, sizeof count, "%d", (row ? atoi(row->value.data) : 0) + atoi(amount));
    cf_free(row);
    cf_put(tx, "stock", cf_key_text("bolt"), cf_json(count));
    return cf_accept(tx, cf_json(count));
}

/* Executes an operation whose reply does not matter. */
static inline cf_code run(cf_operation operation, cf_handler handler, void *context)
{
    cf_reply *reply = (cf_reply *)&reply;
    cf_code code = cf_execute(store, &operation, handler, context, &reply);
    CHECK((code == CF_OK) == (reply != NULL));
    cf_free(reply);
    return code;
}

static inline int bolts(void)
{
    cf_snapshot *snapshot;
    cf_row *row;
    OK(cf_take_snapshot(store, &snapshot));
    OK(cf_snapshot_get(snapshot, "stock", cf_key_text("bolt"), &row));
    cf_free(snapshot);
    int count = row ? atoi(row->value.data) : 0;
    cf_free(row);
    return count;
}

static inline cf_state state(const char *key)
{
    cf_status *status;
    OK(cf_get_status(store, "shop", key, &status));
    cf_state state = status->state;
    cf_free(status);
    return state;
}

/* Runs each test on a new store in the working directory. */
static inline int run_tests(void (*const tests[])(void), size_t count)
{
    /* A small journal spares the time that valgrind takes to write a large one. */
    cf_options small = {.journal_bytes = 64 << 10};
    for (size_t at = 0; at < count; at++) {
        reopen(&small);
        runs = 0;
        tests[at]();
        cf_free(store);
        store = NULL;
        CHECK(remove("shop.db") == 0);
    }
    printf("%zu passed\n", count);
    return 0;
}
