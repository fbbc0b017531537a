/*
 * The job of run.py, in C. Its first argument says whether its values are "json", which it makes with snprintf while it
 * is timed, or "bytes", which are its own structs.
 */
#define _POSIX_C_SOURCE 200809L
#include "../c/tests/check.h"
#include <time.h>

struct sale {
    char key[CF_KEY_SIZE];
    struct {
        char item[16];
        int64_t count;
    } intent;
};

static bool is_json;

/* A count as bytes, or as JSON after this many characters. */
static int64_t count_in(cf_value value, size_t skipped)
{
    int64_t count;
    return is_json ? atoll(value.data + skipped) : *(int64_t *)memcpy(&count, value.data, sizeof count);
}

static cf_code sell(cf_tx *tx, void *context)
{
    const struct sale *sale = context;
    cf_key item = cf_key_text(sale->intent.item);
    cf_row *row;
    cf_get(tx, "sold", item, &row);
    int64_t sold = (row ? count_in(row->value, 0) : 0) + sale->intent.count;
    cf_free(row);
    if (!is_json) {
        cf_put(tx, "sold", item, cf_bytes(&sold, sizeof sold));
        return cf_accept(tx, cf_bytes(&sold, sizeof sold));
    }
    char result[32];
    int size = snprintf(result, sizeof result, "{\"sold\":%lld}", (long long)sold);
    /* The row's value is the number within the result. */
    cf_put(tx, "sold", item, (cf_value){CF_JSON, result + 8, (size_t)size - 9});
    return cf_accept(tx, cf_json(result));
}

static cf_value payload(const struct sale *sale, char text[static 64])
{
    if (is_json) {
        snprintf(text, 64, "{\"item\":\"%s\",\"count\":%d}", sale->intent.item, (int)sale->intent.count);
    }
    return is_json ? cf_json(text) : cf_bytes(&sale->intent, sizeof sale->intent);
}

static cf_code sell_one_of(cf_tx *tx, size_t index, void *sales)
{
    return sell(tx, (struct sale *)sales + index);
}

static long sold(const cf_reply *reply)
{
    CHECK(reply && reply->outcome == CF_ACCEPTED);
    return (long)count_in(reply->result, 8);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    static struct sale sales[1000000];
    static cf_operation operations[1024];
    static char payloads[1024][64];
    cf_store *store;
    CHECK(argc == 5 && freopen(argv[3], "r", stdin));
    is_json = strcmp(argv[1], "json") == 0;
    size_t count = 0, size = (size_t)atol(argv[4]);
    while (count < COUNT(sales) && scanf("%36s %15s", sales[count].key, sales[count].intent.item) == 2) {
        sales[count++].intent.count = 1;
    }
    CHECK(size <= COUNT(operations));
    OK(cf_open(argv[2], NULL, &store));

    double started = now();
    long sum = 0;
    for (struct sale *batch = sales; batch < sales + count; batch += size) {
        size_t left = (size_t)(sales + count - batch), taken = left < size ? left : size;
        for (size_t at = 0; at < taken; at++) {
            cf_value intent = payload(&batch[at], payloads[at]);
            operations[at] = (cf_operation){.scope = "shop", .key = batch[at].key, .kind = "sale", .payload = intent};
        }
        if (size == 1) {
            cf_reply *reply;
            OK(cf_execute(store, operations, sell, batch, &reply));
            sum += sold(reply);
            cf_free(reply);
        } else {
            cf_answers *answers;
            OK(cf_execute_batch(store, operations, taken, sell_one_of, batch, &answers));
            for (size_t at = 0; at < taken; at++) {
                sum += sold(answers->answers[at].reply);
            }
            cf_free(answers);
        }
    }
    printf("%f %ld\n", now() - started, sum);
    OK(cf_close(store));
    cf_free(store);
    return 0;
}
