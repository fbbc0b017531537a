/* A caller's mistakes. Each gives an error, stores nothing, and leaves the store working. */
#define _POSIX_C_SOURCE 200809L
#include "shop.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS_NULL(call) FAILS(call, CF_INVALID, "NULL")

static void every_call_refuses_null(void)
{
    cf_operation work = operation("a", "1");
    cf_store *opened;
    cf_reply *reply;
    cf_claim *claim;
    cf_answers *answers;
    cf_snapshot *snapshot;
    cf_row *row;
    cf_status *status;
    cf_health *health;
    cf_relay *relay;
    cf_effect *effect;
    char key[CF_KEY_SIZE] = "old";
    uint64_t count;

    IS_NULL(cf_open(NULL, NULL, &opened));
    IS_NULL(cf_open("other.db", NULL, NULL));
    IS_NULL(cf_open("other.db", &(cf_options){.table_count = 1}, &opened));
    IS_NULL(cf_open("other.db", &(cf_options){.policy = &(cf_policy){.rule_count = 1}}, &opened));
    IS_NULL(cf_close(NULL));
    IS_NULL(cf_generate_key(NULL, key));
    IS_NULL(cf_generate_key(store, NULL));
    IS_NULL(cf_vouch_for_date(NULL));
    IS_NULL(cf_accept_loss(NULL));
    IS_NULL(cf_backup(store, NULL, false));
    IS_NULL(cf_execute(NULL, &work, add, "1", &reply));
    IS_NULL(cf_execute(store, NULL, add, "1", &reply));
    IS_NULL(cf_execute(store, &work, NULL, "1", &reply));
    IS_NULL(cf_execute(store, &work, add, "1", NULL));
    IS_NULL(cf_execute(store, &(cf_operation){0}, add, "1", &reply));
    IS_NULL(run(operation("a", NULL), add, "1"));
    IS_NULL(cf_execute_batch(store, &work, 1, NULL, NULL, &answers));
    IS_NULL(cf_write(store, NULL, NULL));
    IS_NULL(cf_replace_table(store, "stock", NULL, NULL));
    IS_NULL(cf_begin(store, NULL, 1, NULL, NULL, &claim, &reply));
    IS_NULL(cf_begin(store, &work, 1, NULL, NULL, NULL, &reply));
    IS_NULL(cf_begin(store, &work, 1, NULL, NULL, &claim, NULL));
    IS_NULL(cf_renew(store, NULL, 1));
    IS_NULL(cf_renew(store, &(cf_claim){0}, 1));
    IS_NULL(cf_complete(store, NULL, add, "1", &reply));
    IS_NULL(cf_release(store, NULL, NULL, NULL));
    IS_NULL(cf_settle(store, NULL, add, "1", &reply));
    IS_NULL(cf_settle_nothing_happened(store, NULL, NULL, NULL));
    IS_NULL(cf_settle_all(store, NULL, NULL));
    IS_NULL(cf_claims(store, NULL, NULL));
    IS_NULL(cf_get_status(store, "shop", NULL, &status));
    IS_NULL(cf_get_health(NULL, &health));
    IS_NULL(cf_take_snapshot(NULL, &snapshot));
    IS_NULL(cf_snapshot_get(NULL, "stock", cf_key_int(1), &row));
    IS_NULL(cf_snapshot_scan(NULL, "stock", NULL, NULL, NULL));
    IS_NULL(cf_relay_start(NULL, NULL, &relay));
    IS_NULL(cf_relay_take(NULL, &effect));
    IS_NULL(cf_relay_stop(NULL));
    IS_NULL(cf_effect_delivered(NULL));
    IS_NULL(cf_effect_failed(NULL, CF_FAILURE_LATER, "why", 0));
    IS_NULL(cf_effect_count(NULL, &count));
    IS_NULL(cf_effect_count(store, NULL));
    IS_NULL(cf_parked_effects(store, NULL, NULL));
    IS_NULL(cf_retry_effect(store, NULL));
    IS_NULL(cf_drop_effect(store, NULL));
    FAILS(cf_accept(NULL, cf_json("1")), CF_INVALID, "transaction");
    cf_free(NULL);
    CHECK(cf_relay_fd(NULL) == -1 && !key[0] && runs == 0 && access("other.db", F_OK) != 0);
    OK(run(work, add, "1"));
}

static void a_bad_operation_is_refused_by_name(void)
{
    FAILS(run(operation("caf\xe9", "1"), add, "1"), CF_INVALID, "invalid key: byte 3 is not UTF-8");
    FAILS(run(operation(" ", "1"), add, "1"), CF_INVALID, "blank");
    FAILS(run(operation("a", "\"\xc3\""), add, "1"), CF_INVALID, "invalid payload: byte 1 is not UTF-8");
    FAILS(run(operation("a", "{\"a\":1,}"), add, "1"), CF_INVALID, "at byte 7 of the JSON text");
    FAILS(run(operation("a", ""), add, "1"), CF_INVALID, "expected a value");
    cf_operation work = operation("a", "1");
    work.payload = cf_bytes("x", (size_t)-1);
    FAILS(run(work, add, "1"), CF_INVALID, "no array has");
    work.payload = (cf_value){9, "x", 1};
    FAILS(run(work, add, "1"), CF_INVALID, "9 is no cf_form");
    reopen(&(cf_options){.max_payload_bytes = 4});
    FAILS(run(operation("a", "12345"), add, "1"), CF_TOO_LARGE, "limit of 4 bytes");
    OK(run(operation("a", "1"), add, "1"));
    CHECK(runs == 1);
}

/* Adds a bolt, makes the mistake whose number is in its context, and returns CF_OK all the same. */
static cf_code careless(cf_tx *tx, void *mistake)
{
    cf_key bolt = cf_key_text("bolt"), nested = cf_key_tuple(&nested, 1);
    cf_row *row;
    char deep[301] = "";
    add(tx, "1");
    switch (*(size_t *)mistake) {
    case 0: cf_put(tx, "stock", bolt, cf_json("{\"a\":1,\"a\":2}")); break;
    case 1: cf_put(tx, "stock", bolt, cf_json("1,5")); break;
    case 2: cf_put(tx, "stock", bolt, cf_json("3.141592653589793238462")); break;
    case 3: cf_put(tx, "stock", bolt, cf_json(memset(deep, '[', 300))); break;
    case 4: cf_put(tx, "stock", bolt, (cf_value){CF_CBOR, "\x82\x01", 2}); break;
    case 5: cf_put(tx, "counterfoil.x", bolt, cf_json("1")); break;
    case 6: cf_put(NULL, "stock", bolt, cf_json("1")); break;
    case 7: cf_get(tx, "stock", cf_key_int(1), &row); break;
    case 8: cf_get(tx, "stock", cf_key_text("\xff"), &row); break;
    case 9: cf_get(tx, "stock", cf_key_text(NULL), &row); break;
    case 10: cf_get(tx, "stock", nested, &row); break;
    case 11: cf_get(tx, "stock", bolt, NULL); break;
    case 12: cf_scan(tx, "stock", NULL, NULL, NULL); break;
    case 13: cf_remove_range(tx, "stock", NULL); break;
    case 14: cf_emit(tx, "lane", NULL, 1); break;
    case 15: cf_reject(tx, "second-thoughts", cf_json("1")); break;
    }
    return CF_OK;
}

static cf_code undecided(cf_tx *tx, void *context)
{
    return context ? cf_nothing_happened(tx) : cf_put(tx, "stock", cf_key_text("bolt"), cf_json("9"));
}

static void a_failed_call_fails_its_operation_even_if_the_handler_goes_on(void)
{
    static const char *const WORDS[] = {
        "duplicate member name \"a\"", "expected the end", "store it as a string", "256 levels", "well-formed",
        "the library's own", "transaction: it is NULL", "are (string)", "not UTF-8", "key: it is NULL",
        "a part must be", "the place for it is NULL", "visitor: it is NULL", "range: it is NULL", "body: it is NULL",
        "decided twice",
    };
    for (size_t at = 0; at < COUNT(WORDS); at++) {
        FAILS(run(operation("a", "1"), careless, &at), at == 3 ? CF_TOO_LARGE : CF_INVALID, WORDS[at]);
    }
    FAILS(run(operation("a", "1"), undecided, NULL), CF_INVALID, "none of cf_accept");
    FAILS(run(operation("a", "1"), undecided, ""), CF_INVALID, "only cf_settle_all");
    FAILS(cf_write(store, add, "1"), CF_INVALID, "no operation to decide");
    CHECK(bolts() == 0 && state("a") == CF_STATE_NOT_SEEN);
    OK(run(operation("a", "1"), add, "1"));
    CHECK(bolts() == 1);
}

static cf_code call_back(cf_tx *tx, void *relay)
{
    cf_snapshot *snapshot;
    cf_health *health;
    FAILS(run(operation("inner", "1"), add, "1"), CF_REENTRANT, "may not call its own store");
    FAILS(cf_take_snapshot(store, &snapshot), CF_REENTRANT, "own store");
    FAILS(cf_get_health(store, &health), CF_REENTRANT, "own store");
    FAILS(cf_close(store), CF_REENTRANT, "own store");
    FAILS(cf_relay_stop(relay), CF_REENTRANT, "own store");
    char key[CF_KEY_SIZE];
    OK(cf_generate_key(store, key));
    return add(tx, "1");
}

static cf_code free_the_store(cf_tx *tx, void *context)
{
    cf_free(store);
    store = NULL;
    return add(tx, context);
}

static cf_code free_the_relay(cf_tx *tx, void *relay)
{
    cf_free(relay);
    return add(tx, "1");
}

static void a_handler_cannot_deadlock_its_store_or_free_it_from_under_itself(void)
{
    cf_relay *relay;
    OK(run(operation("a", "1"), free_the_store, "1"));
    reopen(NULL);
    OK(cf_relay_start(store, NULL, &relay));
    OK(run(operation("b", "1"), call_back, relay));
    OK(run(operation("c", "1"), free_the_relay, relay));
    /* That relay ends by itself, and then another can start. */
    while (cf_relay_start(store, NULL, &relay) != CF_OK) {
        CHECK(strstr(cf_error_message(), "running already"));
        sched_yield();
    }
    cf_free(relay);
    CHECK(runs == 3 && bolts() == 3);
    OK(cf_close(store));
}

static cf_tx *kept;

static void *use_kept(void *context)
{
    FAILS(cf_put(kept, "stock", cf_key_text("bolt"), cf_json("9")), CF_INVALID, "not running on this thread");
    return context;
}

static cf_code keep(cf_tx *tx, void *context)
{
    if (kept) {
        use_kept(NULL);
    }
    kept = tx;
    return add(tx, context);
}

static cf_code use_on_a_thread(cf_tx *tx, void *context)
{
    pthread_t thread;
    kept = tx;
    CHECK(pthread_create(&thread, NULL, use_kept, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return add(tx, context);
}

static void a_transaction_works_only_in_its_own_handler(void)
{
    OK(run(operation("a", "1"), keep, "1"));
    use_kept(NULL);
    FAILS(run(operation("b", "1"), keep, "1"), CF_INVALID, "not running on this thread");
    FAILS(run(operation("b", "1"), use_on_a_thread, "1"), CF_INVALID, "another thread");
    OK(run(operation("b", "1"), add, "1"));
    CHECK(bolts() == 2);
}

static void a_signal_that_is_blocked_after_the_open_waits_for_the_program(void)
{
    cf_relay *relay;
    sigset_t term, before;
    int taken;
    OK(cf_relay_start(store, NULL, &relay));
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    CHECK(pthread_sigmask(SIG_BLOCK, &term, &before) == 0 && !sigismember(&before, SIGTERM));
    CHECK(kill(getpid(), SIGTERM) == 0 && sigwait(&term, &taken) == 0 && taken == SIGTERM);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    cf_free(relay);
}

static void the_child_of_a_fork_is_refused_and_harms_nothing(void)
{
    cf_relay *relay;
    cf_snapshot *snapshot;
    OK(cf_relay_start(store, NULL, &relay));
    OK(cf_take_snapshot(store, &snapshot));
    pid_t child = fork();
    if (child == 0) {
        cf_effect *effect;
        cf_row *row;
        FAILS(run(operation("a", "1"), add, "1"), CF_FORKED, "after the fork");
        FAILS(cf_relay_take(relay, &effect), CF_FORKED, "after the fork");
        FAILS(cf_snapshot_get(snapshot, "stock", cf_key_text("bolt"), &row), CF_FORKED, "after the fork");
        cf_free(relay);
        cf_free(snapshot);
        cf_free(store);
        /* What the parent's threads own cannot be freed here, and is no leak to report. */
        execlp("true", "true", (char *)NULL);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    cf_free(relay);
    cf_free(snapshot);
    OK(run(operation("a", "1"), add, "1"));
}

int main(void)
{
    void (*const tests[])(void) = {
        every_call_refuses_null,
        a_bad_operation_is_refused_by_name,
        a_failed_call_fails_its_operation_even_if_the_handler_goes_on,
        a_handler_cannot_deadlock_its_store_or_free_it_from_under_itself,
        a_transaction_works_only_in_its_own_handler,
        a_signal_that_is_blocked_after_the_open_waits_for_the_program,
        the_child_of_a_fork_is_refused_and_harms_nothing,
    };
    return run_tests(tests, COUNT(tests));
}
