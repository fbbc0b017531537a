/* The daemon that test_kills.py kills. It does what daemon.py does, with its relay in an event loop. */
#define _POSIX_C_SOURCE 200809L
#include "../c/tests/check.h"
#include <poll.h>
#include <pthread.h>

enum { THREADS = 4 };

static cf_store *store;
static FILE *work;
static long first, end;
static int finished;
static pthread_mutex_t finished_lock = PTHREAD_MUTEX_INITIALIZER;

static cf_code count(cf_tx *tx, const char *key, char text[static 24])
{
    cf_row *row;
    cf_get(tx, "counts", cf_key_text(key), &row);
    snprintf(text, 24, "%ld", (row ? atol(row->value.data) : 0) + 1);
    cf_free(row);
    return cf_put(tx, "counts", cf_key_text(key), cf_json(text));
}

static cf_code apply(cf_tx *tx, void *key)
{
    char text[24];
    snprintf(text, sizeof text, "lane-%ld", atol(key) % 3);
    cf_emit(tx, text, key, strlen(key));
    count(tx, key, text);
    count(tx, "total", text);
    return cf_accept(tx, cf_json(text));
}

static cf_code settle(cf_tx *tx, const cf_claim *claim, void *context)
{
    char key[24];
    (void)context;
    rewind(work);
    while (fscanf(work, "%23s", key) == 1) {
        if (strcmp(key, claim->key) == 0) {
            return apply(tx, key);
        }
    }
    return cf_nothing_happened(tx);
}

static cf_reply *attempt(char *key)
{
    bool is_work = atol(key) % 8 == 0;
    cf_operation operation = {.scope = "shop", .key = key, .kind = is_work ? "work" : "count", .payload = cf_json(key)};
    cf_claim *claim = NULL;
    cf_reply *reply;
    cf_code code;
    do {
        code = is_work ? cf_begin(store, &operation, 3600000, NULL, NULL, &claim, &reply)
                       : cf_execute(store, &operation, apply, key, &reply);
    } while (code == CF_PROCESSING && sched_yield() == 0);
    OK(code);
    if (claim) {
        CHECK(dprintf(fileno(work), "%s\n", key) > 0);
        OK(cf_complete(store, claim, apply, key, &reply));
    }
    cf_free(claim);
    return reply;
}

static int add_finished(int threads)
{
    pthread_mutex_lock(&finished_lock);
    int sum = finished += threads;
    pthread_mutex_unlock(&finished_lock);
    return sum;
}

static void *send_all(void *context)
{
    for (long number = first; number < end; number++) {
        char key[24];
        snprintf(key, sizeof key, "%ld", number);
        cf_reply *reply = attempt(key);
        dprintf(1, "answer %s %s\n", key, reply->result.data);
        cf_free(reply);
    }
    add_finished(1);
    return context;
}

static bool is_done(void)
{
    uint64_t effects = 1;
    if (add_finished(0) == THREADS) {
        OK(cf_effect_count(store, &effects));
    }
    return effects == 0;
}

int main(int argc, char **argv)
{
    CHECK(argc == 5 && (work = fopen(argv[2], "a+")));
    first = atol(argv[3]);
    end = atol(argv[4]);
    cf_relay *relay;
    OK(cf_open(argv[1], NULL, &store));
    OK(cf_settle_all(store, settle, NULL));
    OK(cf_relay_start(store, NULL, &relay));
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++) {
        CHECK(pthread_create(&threads[at], NULL, send_all, NULL) == 0);
    }
    while (!is_done()) {
        cf_effect *effect;
        poll(&(struct pollfd){.fd = cf_relay_fd(relay), .events = POLLIN}, 1, 10);
        OK(cf_relay_take(relay, &effect));
        if (effect) {
            dprintf(1, "effect %s %s\n", effect->body, effect->id);
            OK(cf_effect_delivered(effect));
        }
        cf_free(effect);
    }
    for (int at = 0; at < THREADS; at++) {
        pthread_join(threads[at], NULL);
    }
    cf_free(relay);
    cf_free(store);
    return fclose(work);
}
