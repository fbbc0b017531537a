/* The job of run.py, in C. Making and reading its JSON is part of what is timed. */
#define _POSIX_C_SOURCE 200809L
#include "../c/tests/check.h"
#include <time.h>

struct sale {
    char key[CF_KEY_SIZE], item[16];
};

static cf_code sell(cf_tx *tx, void *context)
{
    cf_key item = cf_key_text(((struct sale *)context)->item);
    cf_row *row;
    cf_get(tx, "sold", item, &row);
    char result[32];
    int size = snprintf(result, sizeof result, "{\"sold\":%ld}", (row ? atol(row->value.data) : 0) + 1);
    cf_free(row);
    /* The row's value is the number within the result. */
    cf_put(tx, "sold", item, (cf_value){CF_JSON, result + 8, (size_t)size - 9});
    return cf_accept(tx, cf_json(result));
}

static cf_code sell_one_of(cf_tx *tx, size_t index, void *sales)
{
    return sell(tx, (struct sale *)sales + index);
}

static long sold(const cf_reply *reply)
{
    CHECK(reply && reply->outcome == CF_ACCEPTED);
    return atol(reply->result.data + 8);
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
    static char payloads[1024][48];
    cf_store *store;
    CHECK(argc == 4 && freopen(argv[2], "r", stdin));
    size_t count = 0, size = (size_t)atol(argv[3]);
    while (count < COUNT(sales) && scanf("%36s %15s", sales[count].key, sales[count].item) == 2) {
        count++;
    }
    CHECK(size <= COUNT(operations));
    OK(cf_open(argv[1], NULL, &store));

    double started = now();
    long sum = 0;
    for (struct sale *batch = sales; batch < sales + count; batch += size) {
        size_t left = (size_t)(sales + count - batch), taken = left < size ? left : size;
        for (size_t at = 0; at < taken; at++) {
            snprintf(payloads[at], sizeof *payloads, "{\"item\":\"%s\",\"count\":%d}", batch[at].item, 1);
            operations[at] =
                (cf_operation){.scope = "shop", .key = batch[at].key, .kind = "sale", .payload = cf_json(payloads[at])};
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
