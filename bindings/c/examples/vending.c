/*
 * A vending machine. It sells a few items under fixed keys, so a second run replays every sale.
 *
 *     cc vending.c $(pkg-config --cflags --libs counterfoil) -o vending
 *     ./vending machine.db
 *
 * A sale reserves an item, turns the motor under a claim, and reports itself with an effect.
 */
#include <counterfoil.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static const char MACHINE[] = "machine-7";

/* In a real machine the key comes with the payment, and every retry of that payment has the same one. */
static const struct sale {
    const char *key;
    int slot;
} SALES[] = {{"payment-1", 1}, {"payment-2", 2}, {"payment-3", 1}, {"payment-4", 2}};

static void check(cf_code code)
{
    if (code != CF_OK) {
        fprintf(stderr, "vending: %s\n", cf_error_message());
        exit(EXIT_FAILURE);
    }
}

static cf_value number(char text[static 16], int value)
{
    snprintf(text, 16, "%d", value);
    return cf_json(text);
}

/* A call on `tx` that fails makes the whole operation fail, so these two need not check for that. */

static int stock(cf_tx *tx, int slot)
{
    cf_row *row;
    cf_get(tx, "stock", cf_key_int(slot), &row);
    int count = row ? atoi(row->value.data) : 0;
    cf_free(row);
    return count;
}

static cf_code add_stock(cf_tx *tx, int slot, int count)
{
    char text[16];
    return cf_put(tx, "stock", cf_key_int(slot), number(text, stock(tx, slot) + count));
}

static cf_code fill(cf_tx *tx, void *context)
{
    (void)context;
    add_stock(tx, 1, 5);
    add_stock(tx, 2, 1);
    return cf_accept(tx, cf_json("null"));
}

/* Runs as the claim begins. It rejects the sale, or takes the item that the motor will drop. */
static cf_code reserve(cf_tx *tx, void *context)
{
    int slot = *(int *)context;
    char text[16];
    return stock(tx, slot) > 0 ? add_stock(tx, slot, -1) : cf_reject(tx, "sold-out", number(text, slot));
}

static cf_code unreserve(cf_tx *tx, void *context)
{
    return add_stock(tx, *(int *)context, 1);
}

static cf_code record_sale(cf_tx *tx, void *context)
{
    int slot = *(int *)context;
    char text[48];
    int size = snprintf(text, sizeof text, "{\"slot\":%d,\"left\":%d}", slot, stock(tx, slot));
    cf_emit(tx, "sales", text, (size_t)size);
    return cf_accept(tx, cf_json(text));
}

/* Returns false only if the motor has surely not turned. */
static bool turn_motor(int slot)
{
    printf("motor: slot %d turns\n", slot);
    return true;
}

static void sell(cf_store *store, struct sale sale)
{
    char text[16];
    cf_value slot = number(text, sale.slot);
    cf_operation operation = {.scope = MACHINE, .key = sale.key, .kind = "vend", .payload = slot, .detail = slot};
    cf_claim *claim;
    cf_reply *reply;
    check(cf_begin(store, &operation, 30000, reserve, &sale.slot, &claim, &reply));
    if (claim) {
        check(turn_motor(sale.slot) ? cf_complete(store, claim, record_sale, &sale.slot, &reply)
                                    : cf_release(store, claim, unreserve, &sale.slot));
    }
    if (reply) {
        bool is_sold = reply->outcome == CF_ACCEPTED;
        printf("%s: %s %s%s\n", sale.key, is_sold ? "sold" : "rejected", is_sold ? reply->result.data : reply->rule,
               reply->replayed ? " (replayed)" : "");
    }
    cf_free(claim);
    cf_free(reply);
}

/*
 * The power failed while a motor may have been turning. This machine has no sensor to ask, so it counts the item
 * as gone, and has a person decide about a refund. The motor is never turned again for that payment.
 */
static cf_code settle(cf_tx *tx, const cf_claim *claim, void *context)
{
    (void)context;
    return cf_reject(tx, "ask-for-a-refund", claim->detail);
}

/* A daemon would add the descriptor to its own event loop, and go on for ever. */
static void report_sales(cf_store *store)
{
    uint64_t waiting;
    cf_relay *relay;
    check(cf_effect_count(store, &waiting));
    check(cf_relay_start(store, NULL, &relay));
    struct pollfd effects = {.fd = cf_relay_fd(relay), .events = POLLIN};
    while (waiting > 0 && poll(&effects, 1, 5000) > 0) {
        cf_effect *effect;
        check(cf_relay_take(relay, &effect));
        if (effect) {
            printf("uplink: %s %s\n", effect->id, effect->body);
            check(fflush(stdout) == 0 ? cf_effect_delivered(effect)
                                      : cf_effect_failed(effect, CF_FAILURE_UNREACHABLE, "cannot write", 0));
            waiting--;
        }
        cf_free(effect);
    }
    check(cf_relay_stop(relay));
    cf_free(relay);
}

int main(int argc, char **argv)
{
    if (argc != 2 || argv[1][0] == '-') {
        fprintf(stderr, "usage: vending STORE\n");
        return 2;
    }
    cf_store *store;
    check(cf_open(argv[1], NULL, &store));
    check(cf_settle_all(store, settle, NULL));

    cf_operation refill = {.scope = MACHINE, .key = "refill-1", .kind = "refill"};
    cf_reply *reply;
    check(cf_execute(store, &refill, fill, NULL, &reply));
    cf_free(reply);

    for (size_t at = 0; at < sizeof SALES / sizeof *SALES; at++) {
        sell(store, SALES[at]);
    }
    report_sales(store);

    check(cf_close(store));
    cf_free(store);
    return EXIT_SUCCESS;
}
