/* Work outside the store: claims and effects. */
#include "shop.h"
#include <poll.h>

static cf_code reserve(cf_tx *tx, void *context)
{
    (void)context;
    return cf_put(tx, "stock", cf_key_text("bolt"), cf_json("-1"));
}

static cf_code unreserve(cf_tx *tx, void *context)
{
    (void)context;
    return cf_remove(tx, "stock", cf_key_text("bolt"));
}

/* Gives the claim if `claim` is not NULL, and otherwise lets go of it. */
static cf_code begin(const char *key, cf_handler handler, cf_claim **claim)
{
    cf_operation work = operation(key, "1");
    work.detail = cf_json("\"door 4\"");
    cf_claim *held;
    cf_reply *reply;
    cf_code code = cf_begin(store, &work, 3600000, handler, "1", &held, &reply);
    CHECK((held != NULL) + (reply != NULL) == (code == CF_OK));
    cf_free(reply);
    claim ? (void)(*claim = held) : cf_free(held);
    return code;
}

static void a_claim_is_completed_or_released_once(void)
{
    cf_claim *first, *second;
    cf_reply *reply;
    OK(begin("a", reserve, &first));
    CHECK(first->processing && first->reserved && bolts() == -1 && state("a") == CF_STATE_PROCESSING);
    FAILS(begin("a", reserve, NULL), CF_PROCESSING, "being processed");
    FAILS(cf_release(store, first, NULL, NULL), CF_INVALID, "has reserved");
    OK(cf_release(store, first, unreserve, NULL));

    OK(begin("a", NULL, &second));
    CHECK(second->token > first->token && !second->reserved && bolts() == 0);
    FAILS(cf_complete(store, first, add, "5", &reply), CF_SUPERSEDED, "superseded");
    OK(cf_renew(store, second, 0));
    FAILS(begin("a", NULL, NULL), CF_UNSETTLED, "outcome unknown");
    /* A copy of the struct does as well as the original. */
    cf_claim copy = *second;
    OK(cf_complete(store, &copy, add, "5", &reply));
    SAME(reply->result.data, "5");
    cf_free(first);
    cf_free(second);
    cf_free(reply);

    OK(begin("a", reserve, &first));
    OK(begin("decided", add, &second));
    CHECK(!first && !second && runs == 2 && bolts() == 6);
}

static cf_code settle(cf_tx *tx, const cf_claim *claim, void *context)
{
    (void)context;
    SAME(claim->detail.data, "\"door 4\"");
    switch (claim->key[0]) {
    case 'd':
        return add(tx, "1");
    case 'n':
        return cf_nothing_happened(tx);
    case 'e':
        return cf_expire(tx);
    default:
        return claim->key[0] == 'f' ? 77 : CF_OK;
    }
}

static cf_code settle_if_left(const cf_claim *claim, void *count)
{
    cf_reply *reply;
    ++*(int *)count;
    FAILS(cf_complete(store, claim, add, "1", &reply), CF_INVALID, "can only be settled");
    return claim->key[0] == 'l' ? cf_settle_nothing_happened(store, claim, NULL, NULL) : CF_OK;
}

static void claims_that_a_restart_has_left_are_settled(void)
{
    const char *keys[] = {"done", "nothing", "expired", "failing", "left"};
    for (size_t at = 0; at < COUNT(keys); at++) {
        OK(begin(keys[at], NULL, NULL));
    }
    reopen(NULL);
    cf_health *health;
    OK(cf_get_health(store, &health));
    CHECK(health->unknown_outcomes == 5 && health->concern_count == 1);
    SAME(health->concerns[0].name, "unknown-outcomes");
    cf_free(health);

    FAILS(cf_settle_all(store, settle, NULL), CF_NOT_SETTLED, "\"failing\"");
    CHECK(state("done") == CF_STATE_RECORDED && state("nothing") == CF_STATE_NOT_SEEN);
    CHECK(state("expired") == CF_STATE_EXPIRED && state("left") == CF_STATE_OUTCOME_UNKNOWN);
    int count = 0;
    OK(cf_claims(store, settle_if_left, &count));
    cf_status *status;
    cf_reply *reply;
    OK(cf_get_status(store, "shop", "failing", &status));
    OK(cf_settle(store, status->claim, add, "1", &reply));
    CHECK(count == 2 && state("left") == CF_STATE_NOT_SEEN && reply->revision == 2 && bolts() == 2);
    cf_free(status);
    cf_free(reply);
}

/* Emits each character of its context in the lane of its letter, so that "aA" is two effects in one lane. */
static cf_code emit(cf_tx *tx, void *bodies)
{
    for (const char *body = bodies; *body; body++) {
        OK(cf_emit(tx, (char[]){(char)(*body | 0x20), 0}, body, 1));
    }
    return cf_accept(tx, cf_json("null"));
}

static bool is_readable(cf_relay *relay, int timeout)
{
    return poll(&(struct pollfd){.fd = cf_relay_fd(relay), .events = POLLIN}, 1, timeout) == 1;
}

static cf_effect *next(cf_relay *relay, const char *body)
{
    cf_effect *effect;
    do {
        CHECK(is_readable(relay, 60000));
        OK(cf_relay_take(relay, &effect));
    } while (!effect);
    SAME(effect->body, body);
    return effect;
}

static void deliver(cf_effect *effect)
{
    OK(cf_effect_delivered(effect));
    FAILS(cf_effect_delivered(effect), CF_INVALID, "answered for already");
    cf_free(effect);
}

static void effects_come_in_order_until_they_are_delivered(void)
{
    cf_relay *relay, *second;
    cf_effect *none;
    OK(cf_relay_start(store, &(cf_relay_options){.first_wait_ms = 1, .longest_wait_ms = 2}, &relay));
    FAILS(cf_relay_start(store, NULL, &second), CF_INVALID, "running already");
    CHECK(!is_readable(relay, 0));
    OK(run(operation("1", "1"), emit, "aA"));
    cf_effect *first = next(relay, "a");
    OK(cf_relay_take(relay, &none));
    CHECK(!none && !is_readable(relay, 0));

    /* Another lane goes on while that one is out. */
    OK(run(operation("2", "2"), emit, "b"));
    deliver(next(relay, "b"));
    OK(cf_effect_failed(first, CF_FAILURE_LATER, "busy \xff", 0));
    cf_effect *again = next(relay, "a");
    CHECK(again->attempts == 1 && strstr(again->last_error, "busy"));
    SAME(again->id, first->id);
    cf_free(first);
    cf_free(again);
    deliver(next(relay, "a"));

    /* One that is out when the relay stops comes again, and those that were delivered do not. */
    cf_effect *out = next(relay, "A");
    OK(cf_relay_stop(relay));
    CHECK(is_readable(relay, 0));
    FAILS(cf_relay_take(relay, &none), CF_CLOSED, "closed");
    cf_free(relay);
    deliver(out);
    OK(cf_relay_start(store, NULL, &relay));
    deliver(next(relay, "A"));
    cf_free(relay);
    uint64_t count;
    OK(cf_effect_count(store, &count));
    CHECK(count == 0);
}

static cf_code keep_id(const cf_effect *effect, void *id)
{
    SAME(effect->last_error, "no");
    FAILS(cf_effect_delivered(effect), CF_INVALID, "not from cf_relay_take");
    strcpy(id, effect->id);
    return CF_OK;
}

static void a_refused_effect_waits_to_be_retried_or_dropped(void)
{
    char id[CF_KEY_SIZE];
    cf_relay *relay;
    OK(run(operation("1", "1"), emit, "aA"));
    for (int round = 0; round < 2; round++) {
        OK(cf_relay_start(store, NULL, &relay));
        cf_effect *effect = next(relay, "a");
        OK(cf_effect_failed(effect, CF_FAILURE_REFUSED, "no", 0));
        cf_free(effect);
        cf_free(relay);
        id[0] = 0;
        OK(cf_parked_effects(store, keep_id, id));
        OK(round == 0 ? cf_retry_effect(store, id) : cf_drop_effect(store, id));
    }
    FAILS(cf_drop_effect(store, id), CF_INVALID, "not in the outbox");
    OK(cf_relay_start(store, NULL, &relay));
    deliver(next(relay, "A"));

    /* The relay ends with its store, and says so through its descriptor. */
    cf_effect *none;
    OK(cf_close(store));
    CHECK(is_readable(relay, 60000));
    FAILS(cf_relay_take(relay, &none), CF_CLOSED, "closed");
    cf_free(relay);
}

int main(void)
{
    void (*const tests[])(void) = {
        a_claim_is_completed_or_released_once,
        claims_that_a_restart_has_left_are_settled,
        effects_come_in_order_until_they_are_delivered,
        a_refused_effect_waits_to_be_retried_or_dropped,
    };
    return run_tests(tests, COUNT(tests));
}
